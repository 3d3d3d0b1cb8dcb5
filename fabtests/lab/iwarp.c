/* The rules that only iWARP has. These need RXE_VM_DRIVER=siw, and share the cable. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include "rig/lab.h"
#include "rig/network.h"

#define CUT                                                                             \
	"for i in 0 1; do read -r mac </sys/class/net/cable$i/address;"                 \
	"echo neigh replace 10.77.0.$((i + 1)) lladdr $mac dev cable$((1 - i)); done |" \
	"ip -batch - && tc qdisc add dev cable0 root netem loss 100%%"
#define JOIN "tc qdisc del dev cable0 root"

enum {
	LONG = 300 * KIB,
	ADDS = 8,
	KEY = 7,
};

static void insist_on_siw(void)
{
	cr_assert(rig_on_iwarp(), "run this in rxe-vm with RXE_VM_DRIVER=siw");
}

static void restore(void)
{
	if (rig_on_iwarp())
		/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
		cr_expect(!system(JOIN " 2>/dev/null; true"));
}

TestSuite(iwarp, .init = insist_on_siw, .fini = restore);

/* Gets the rkey, and checks that the NIC uses it. */
static void reach(struct lab_word word)
{
	uint64_t before;

	lab_read(word);
	before = rig_counter(word.ep, "rma_nic");
	lab_read(word);
	rig_equal(rig_counter(word.ep, "rma_nic"), before + 1);
}

static void read_and_check(struct rig *rig, void *buffer, void *desc, size_t size)
{
	struct op op = { OP_READ,      FORM_SINGLE,	 rig->remote,
			 .size = size, .result = buffer, .desc = desc };
	char *expected = rig_alloc(size);

	rig_fill(expected, size, size);
	rig_poke(rig, rig->remote, 0, expected, size);
	op_run(&rig->ep, &op);
	rig_same(buffer, expected, size);
	free(expected);
}

/* Linux takes no verbs call from a process whose rights have changed since it opened the device. */
static void obey_the_memlock_limit(struct rig *rig)
{
	lab_limit_locked_memory(256 << 20);
}

/* The interposer refuses a sink without remote write rights, so each read must have brought its own. */
RIG_TEST(iwarp, a_read_opens_its_buffer_to_the_peer_only_while_it_lasts,
	 .env = "WEFT_LAB_DRIVER=cxgb4", .prepare = obey_the_memlock_limit)
{
	struct rig_ep *ep = &rig->ep;
	struct rig_region local;
	long registrations;

	reach(lab_word(rig, 0));
	rig_region_open(&local, ep, (struct rig_region_options){ .access = FI_READ });
	registrations = interposer_alive(INTERPOSER_MRS);
	for (size_t size = 1; size <= 16 * KIB; size *= 4)
		read_and_check(rig, local.memory, fi_mr_desc(local.mr), size);
	rig_equal(rig_counter(ep, "sinks_pinned"), 0);
	read_and_check(rig, local.memory + 1, fi_mr_desc(local.mr), LONG);
	rig_equal(rig_counter(ep, "sinks_pinned"), 1);
	rig_equal(interposer_alive(INTERPOSER_MRS), registrations);
	rig_equal(rig_counter(ep, "rma_message"), 1);

	rig_note("a read that gets no sink");
	set_limit(RLIMIT_MEMLOCK, 0);
	read_and_check(rig, local.memory, fi_mr_desc(local.mr), LONG + 1);
	rig_equal(rig_counter(ep, "rma_message"), 2);
	rig_equal(rig_counter(ep, "reconnects"), 0);
	rig_region_close(&local);
}

/* The read goes by messages in the end, and the second could have gone by the NIC long before. */
RIG_TEST(iwarp, a_read_that_gets_no_sink_is_not_passed, .prepare = obey_the_memlock_limit,
	 .ep.order = FI_ORDER_RMA_RAR)
{
	struct op first = { OP_READ, FORM_SINGLE, rig->remote, .size = LONG };
	struct rig_region local;
	uint64_t word;

	reach(lab_word(rig, 0));
	rig_region_open(&local, &rig->ep, (struct rig_region_options){ .access = FI_READ });
	set_limit(RLIMIT_MEMLOCK, 0);
	first.result = local.memory;
	first.desc = fi_mr_desc(local.mr);
	op_post(&rig->ep, &first);
	lab_post_read(lab_word(rig, 0), &word, WORD);
	rig_true(rig_next(&rig->ep).op_context == &first);
	rig_drain(&rig->ep, 1);
	rig_equal(rig_counter(&rig->ep, "sinks_pinned"), 0);
	rig_true(rig_counter(&rig->ep, "rma_message") >= 2);
	rig_region_close(&local);
}

/* The interposer refuses a fenced write, since cxgb4 would ignore the fence. */
RIG_TEST(iwarp, a_write_that_must_follow_a_read_waits_for_it, .env = "WEFT_LAB_DRIVER=cxgb4",
	 .ep.order = FI_ORDER_RMA_WAR)
{
	const uint64_t value = 5;
	char *old = rig_alloc(LONG), *zeros = calloc(1, LONG);

	reach(lab_word(rig, 0));
	memset(old, 1, LONG);
	lab_post_read(lab_word(rig, 0), old, LONG);
	lab_post_write(lab_word(rig, LONG - WORD), &value, WORD, 0);
	rig_drain(&rig->ep, 2);
	rig_same(old, zeros, LONG);
	rig_equal(peek_word(rig, rig->remote, LONG - WORD), value);
	rig_equal(rig_counter(&rig->ep, "rma_message"), 1);
	free(old);
	free(zeros);
}

/* This side's TCP takes all of it, and the peer gets none. */
RIG_TEST(iwarp, what_tcp_has_taken_is_not_done_and_messages_are_sent_again)
{
	const uint64_t value = 5;
	struct rig_ep *ep = &rig->ep;
	struct fi_cq_err_entry entry;
	uint64_t fetched[ADDS], confirming;

	reach(lab_word(rig, 0));
	confirming = rig_counter(ep, "confirming_reads");
	shell(CUT);
	lab_post_write(lab_word(rig, WORD), &value, WORD, FI_TRANSMIT_COMPLETE);
	rig_await(rig_counter(ep, "confirming_reads") > confirming);
	for (int i = 0; i < ADDS; i++)
		lab_post_add_one(lab_word(rig, 0), &fetched[i]);
	for (int i = 0; i < 50; i++, rig_nap())
		rig_true(!rig_poll(ep, &entry));
	rig_equal(interposer_break_peers(), 1);
	rig_failed(ep, &value, FI_EIO);
	shell(JOIN);
	rig_drain(ep, ADDS);
	lab_expect_each_once(fetched, ADDS, 0);
	rig_equal(peek_word(rig, rig->remote, 0), ADDS);
	rig_true(rig_counter(ep, "retransmits") >= ADDS);
	rig_equal(rig_counter(ep, "peers_lost"), 0);
}

/* TCP alone would retry for minutes. */
RIG_TEST(iwarp, a_silent_cable_ends_a_write_in_time, .env = SHORT_TIMEOUT)
{
	const uint64_t value = 5;

	reach(lab_word(rig, 0));
	shell(CUT);
	lab_post_write(lab_word(rig, 0), &value, WORD, 0);
	rig_failed(&rig->ep, &value, FI_EIO);
	shell(JOIN);
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, "reconnects"), 1);
}

/* The port of the target's rdma_cm listener, or 0. It is listed under whichever thread opened it. */
static unsigned int listening_port(void)
{
	char line[256];
	unsigned int port = 0;
	FILE *output;

	/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
	output = popen("rdma resource show cm_id link siw1/1 state LISTEN", "r");
	while (fgets(line, sizeof(line), output)) {
		const char *address = strstr(line, "src-addr ");

		if (address)
			port = (unsigned int)strtoul(strchr(address, ':') + 1, NULL, 10);
	}
	pclose(output);
	return port;
}

static int connect_plainly(unsigned int port)
{
	struct sockaddr_in address = {
		AF_INET, htons((uint16_t)port), { inet_addr("10.77.0.2") }, { 0 }
	};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	rig_ok(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}

/* An MPA request of revision 1, whose private data is that many bytes of a wrong secret. */
static void expect_rejection(unsigned int port, uint8_t length)
{
	uint8_t frame[20 + 8] = "MPA ID Req Frame\0\1\0\0 secret";
	const uint8_t rejected = 0x20;
	int fd = connect_plainly(port);

	frame[19] = length;
	rig_equal(write(fd, frame, 20U + length), 20 + length);
	rig_equal(recv(fd, frame, 20, MSG_WAITALL), 20);
	rig_true(frame[16] & rejected);
	close(fd);
}

/* The cut keeps the true request back, so a secret is awaited meanwhile. */
RIG_TEST(iwarp, a_request_without_the_secret_is_rejected_and_holds_nobody_up)
{
	unsigned int port;
	uint64_t fetched;
	int silent;

	shell(CUT);
	lab_post_add_one(lab_word(rig, 0), &fetched);
	rig_await(rig_remote_counter(rig, rig->target, "qp_created") && (port = listening_port()));
	silent = connect_plainly(port);
	expect_rejection(port, 0);
	expect_rejection(port, 8);
	shell(JOIN);
	rig_drain(&rig->ep, 1);
	rig_equal(rig_remote_counter(rig, rig->target, "rdma_cm_rejected"), 2);
	rig_equal(rig_remote_counter(rig, rig->target, "qp_created"), 1);
	close(silent);
}

static void await_word_and_close(struct rig *rig, void *unused)
{
	rig_await_asleep(rig_watch_word(rig->ep.window.memory));
	rig_ep_close(&rig->ep);
}

/* No read has followed the write when the FIN comes. */
RIG_TEST(iwarp, a_write_that_the_peer_saw_before_it_closed_does_not_fail)
{
	struct fi_cq_err_entry entry;
	struct word_op word;

	reach(lab_word(rig, 0));
	op_word(&word, OP_WRITE, rig->remote, 0, 1)->form = FORM_INJECT;
	op_post(&rig->ep, &word.op);
	rig_call(rig, rig->target, await_word_and_close, NULL, 0);
	rig_await(rig_counter(&rig->ep, "peers_lost"));
	rig_true(!rig_poll(&rig->ep, &entry));
}

static struct rig_remote open_region(struct rig *rig)
{
	return rig_remote_open(rig, rig->target,
			       (struct rig_region_options){ .size = 4096, .key = KEY });
}

/* The revocation stays unread, and the old rkey would end the connection. */
RIG_TEST(iwarp, a_write_under_a_reused_key_reaches_the_new_region)
{
	const uint64_t value = 9;
	struct rig_remote region = open_region(rig), reopened;

	reach((struct lab_word){ &rig->ep, &region, 0 });
	interposer_hold_completions(true);
	rig_remote_close(rig, &region);
	reopened = open_region(rig);
	lab_post_write((struct lab_word){ &rig->ep, &reopened, 0 }, &value, WORD,
		       FI_DELIVERY_COMPLETE);
	interposer_hold_completions(false);
	rig_drain(&rig->ep, 1);
	rig_equal(peek_word(rig, &reopened, 0), value);
	rig_equal(rig_counter(&rig->ep, "reconnects"), 0);
	rig_remote_close(rig, &reopened);
}

static void connect_and_close(bool finish)
{
	struct rig_remote window;
	struct rig_ep eps[2];
	uint64_t fetched;

	for (int i = 0; i < 2; i++)
		lab_open(&eps[i], i);
	window = rig_insert_ep(&eps[0], &eps[1]);
	if (finish)
		reach((struct lab_word){ &eps[0], &window, 0 });
	else
		lab_post_add_one((struct lab_word){ &eps[0], &window, 0 }, &fetched);
	rig_await(rig_counter(&eps[1], "qp_created"));
	for (int i = 0; i < 2; i++)
		rig_ep_close(&eps[i]);
}

RIG_TEST(iwarp, a_close_leaves_nothing_even_during_the_connect, ALONE)
{
	long alive[INTERPOSER_OBJECT_KINDS];
	size_t descriptors, threads;

	connect_and_close(true);
	descriptors = count_descriptors();
	threads = count_threads();
	lab_read_objects(alive);
	for (int i = 0; i < 2; i++)
		connect_and_close(i);
	lab_expect_objects(alive);
	rig_equal(count_descriptors(), descriptors);
	rig_equal(count_threads(), threads);
}

static void fork_a_sleeper(struct rig *rig, void *child)
{
	pid_t pid = fork();

	if (!pid) {
		sleep(RIG_PATIENCE);
		_exit(EXIT_SUCCESS);
	}
	memcpy(child, &pid, sizeof(pid));
}

/* With the child's copies, the dead process's NIC would go on answering. */
RIG_TEST(iwarp, a_forked_child_keeps_no_connection_open)
{
	pid_t child;

	reach(lab_word(rig, 0));
	rig_call(rig, rig->target, fork_a_sleeper, &child, sizeof(child));
	op_works(&rig->ep, rig->remote);
	rig_kill(rig, rig->target);
	rig_await(rig_counter(&rig->ep, "peers_lost"));
	rig_ok(kill(child, SIGKILL));
}
