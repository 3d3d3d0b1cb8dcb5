/* Callers that stop inside their handshake, and crowds that never begin one. */
#include <linux/tcp.h>
#include <signal.h>
#include <sys/resource.h>
#include "rig/cm.h"

#define CALLER 1
#define STALLED \
	.ranks = 2, .env = SHORT_TIMEOUT, .ep.caps = SOURCE_CAPS, .ep.progress = FI_PROGRESS_AUTO

static fi_addr_t listener_address;
static uint64_t first_word = 1;

static void call(struct rig *rig, void *name)
{
	listener_address = rig_insert(&rig->ep, name);
	rig_post(&rig->ep,
		 fi_tsend(rig->ep.fid, &first_word, WORD, NULL, listener_address, 1, &first_word));
}

static void finish_call(struct rig *rig, void *unused)
{
	rig_done(&rig->ep, &first_word);
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 1);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

static void hear_back(struct rig *rig, void *unused)
{
	receive_word(&rig->ep, listener_address, 2);
}

/* Whether more than a greeting has crossed a socket of this process, one way or the other. */
static bool has_step(bool sent)
{
	for (int fd = 0; fd < 64; fd++) {
		struct tcp_info info = { 0 };

		getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
		if ((sent ? info.tcpi_bytes_sent : info.tcpi_bytes_received) > GREETING_SIZE)
			return true;
	}
	return false;
}

/* An endpoint holds a caller's proposal of links until it is enabled, so the caller stops with its answer unread. */
static void stall_caller(struct rig *rig)
{
	struct rig_ep *ep = &rig->ep;

	close_fid(ep->fid);
	ep->fid = endpoint_open(ep, ep->cq);
	rig_ok(fi_getname(&ep->fid->fid, ep->name, &ep->name_size));
	rig_call(rig, CALLER, call, ep->name, RIG_NAME_MAX);
	rig_await_asleep(has_step(false));
	rig_stop(rig, CALLER);
	rig_ok(fi_enable(ep->fid));
}

static void await_hang_up(void)
{
	rig_while(has_step(false))
		usleep(20000);
	rig_equal(count_sockets(), 0);
}

static void resume_caller(struct rig *rig)
{
	rig_resume(rig, CALLER);
	receive_word(&rig->ep, rig->ep.peer[CALLER].addr, 1);
	rig_call(rig, CALLER, finish_call, rig, 0);
}

RIG_TEST(stalled_callers, lose_their_socket_and_nothing_else, STALLED, .timeout = 40)
{
	stall_caller(rig);
	await_hang_up();
	resume_caller(rig);
}

RIG_TEST(stalled_callers, are_forgotten_and_call_again, STALLED, .ep.auth_key = "sesame",
	 .timeout = 40)
{
	stall_caller(rig);
	await_hang_up();
	rig_while(!rig_counter(&rig->ep, "peers_lost"))
		usleep(20000);
	rig_equal(rig_counter(&rig->ep, "qp_active"), 0);
	resume_caller(rig);
}

RIG_TEST(stalled_callers, are_waited_for_by_whoever_has_work_for_them, STALLED, .timeout = 40)
{
	uint64_t word = 2;

	stall_caller(rig);
	rig_await_asleep(has_step(true));
	rig_post(&rig->ep,
		 fi_tsend(rig->ep.fid, &word, WORD, NULL, rig->ep.peer[CALLER].addr, word, &word));
	expect_silence(&rig->ep, 2.25 * TIMEOUT_SECONDS);
	rig_resume(rig, CALLER);
	rig_done(&rig->ep, &word);
	resume_caller(rig);
	rig_call(rig, CALLER, hear_back, rig, 0);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

/* At 16 callers in a quarter of a second, these would take over twice the timeout. */
#define CROWD 800

static void limit_server(struct rig *rig)
{
	set_limit(RLIMIT_NOFILE, rig->rank == SERVER ? 64 : 1024);
}

/* Every other one says a greeting that it has heard elsewhere. */
RIG_TEST_ALL(crowds, of_strangers_let_a_request_through, CLIENT_SERVER, .prepare = limit_server,
	     .env = "FI_WEFT_TIMEOUT=5s")
{
	int fds[CROWD], count = rig->rank == CLIENT ? CROWD : 0;
	char greeting[GREETING_SIZE];

	for (int i = 0; i < count; i++) {
		fds[i] = connect_socket(rig->cm->name);
		if (!i)
			rig_equal(recv(fds[i], greeting, GREETING_SIZE, MSG_WAITALL),
				  GREETING_SIZE);
		if (i % 2)
			send(fds[i], greeting, sizeof(greeting), MSG_NOSIGNAL);
	}
	cm_disconnect(rig, cm_establish(rig));
	while (count--)
		close(fds[count]);
}
