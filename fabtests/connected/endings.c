/* Connections that are shut down, closed, broken, or whose peer dies. */
#include <signal.h>
#include "rig/cm.h"

enum {
	LAST_WORDS = 100
};

/* The entry must be there already. */
static void expect_ended(struct rig_ep *ep, const void *context, int err)
{
	struct fi_cq_err_entry entry;

	rig_true(rig_poll(ep, &entry) && entry.op_context == context);
	rig_equal(entry.err, err);
}

RIG_TEST_ALL(endings, by_shutdown_cancel_the_receives_and_tell_both_sides, CLIENT_SERVER)
{
	for (int first = CLIENT; first <= SERVER; first++) {
		struct fid_ep *ep = cm_establish(rig);
		uint64_t word;

		rig_ok(fi_trecv(ep, &word, WORD, NULL, 0, 1, 0, &word));
		rig_barrier(rig);
		if (rig->rank == first)
			rig_ok(fi_shutdown(ep, 0));
		else
			cm_expect(rig->cm, FI_SHUTDOWN, ep);
		expect_ended(&rig->ep, &word, FI_ECANCELED);
		if (rig->rank == first)
			cm_expect(rig->cm, FI_SHUTDOWN, ep);
		rig_equal(fi_inject(ep, &word, WORD, 0), -FI_ENOTCONN);
		rig_ok(fi_recv(ep, &word, WORD, NULL, 0, &word));
		expect_ended(&rig->ep, &word, FI_ECANCELED);
		rig_ok(fi_shutdown(ep, 0));
		close_fid(ep);
		rig_barrier(rig);
	}
}

static void send_last_words(struct rig *rig)
{
	struct fid_ep *ep = cm_establish(rig);
	uint64_t word;

	if (rig->rank == SERVER)
		cm_expect(rig->cm, FI_SHUTDOWN, ep);
	for (uint64_t i = 0; i < LAST_WORDS; i++) {
		if (rig->rank == CLIENT) {
			rig_post(&rig->ep, fi_inject(ep, &i, WORD, 0));
			continue;
		}
		rig_ok(fi_recv(ep, &word, WORD, NULL, 0, &word));
		rig_done(&rig->ep, &word);
		rig_equal(word, i);
	}
	close_fid(ep);
}

RIG_TEST_CASE(endings, by_closing_lose_nothing_that_was_sent, send_last_words, CLIENT_SERVER)

RIG_TEST_ALL(endings, by_closing_lose_nothing_that_had_no_room, CLIENT_SERVER,
	     .env = "FI_WEFT_UNEXPECTED_LIMIT=0")
{
	send_last_words(rig);
	rig_equal(rig_counter(&rig->ep, "sends_handed_over"), rig->rank == CLIENT ? LAST_WORDS : 0);
}

RIG_TEST_ALL(endings, end_a_send_that_nobody_has_received, CLIENT_SERVER, .env = SHORT_TIMEOUT)
{
	struct fid_ep *ep = cm_establish(rig);

	if (rig->rank == CLIENT)
		rig_post(&rig->ep, fi_send(ep, rig->ep.window.memory, LARGE, NULL, 0, ep));
	rig_while(rig->rank == SERVER && !rig_counter(&rig->ep, "unexpected"))
		rig_idle();
	if (rig->rank == SERVER)
		rig_ok(fi_shutdown(ep, 0));
	cm_expect(rig->cm, FI_SHUTDOWN, ep);
	if (rig->rank == CLIENT)
		expect_ended(&rig->ep, ep, FI_ECONNRESET);
	close_fid(ep);
}

static void outlive_peer(struct rig *rig, int victim, bool busy)
{
	struct rig_ep view = cm_view(rig->cm, cm_establish(rig));
	struct fi_cq_err_entry entry;
	struct word_op word;
	uint64_t never;
	int failed = 0;

	rig_barrier(rig);
	if (rig->rank == victim)
		for (;;)
			pause();
	rig_ok(fi_recv(view.fid, &never, WORD, NULL, 0, &never));
	rig_stop(rig, victim);
	if (busy) {
		rig_post(&view, fi_send(view.fid, view.window.memory, LARGE, NULL, 0, &view));
		op_post(&view, op_word(&word, OP_FETCH, &view.peer[victim], 0, 1));
	}
	rig_kill(rig, victim);
	cm_expect(rig->cm, FI_SHUTDOWN, view.fid);
	while (rig_poll(&view, &entry)) {
		rig_equal(entry.err, entry.op_context == &never ? FI_ECANCELED : FI_ECONNRESET);
		failed++;
	}
	rig_equal(failed, busy ? 3 : 1);
	rig_equal(rig_counter(&view, "peers_lost"), 1);
	close_fid(view.fid);
}

RIG_TEST_ALL(endings, by_a_killed_server_end_every_operation, CLIENT_SERVER, .env = SHORT_TIMEOUT)
{
	outlive_peer(rig, SERVER, true);
}

RIG_TEST_ALL(endings, by_a_killed_client_reach_a_server_that_only_sleeps, CLIENT_SERVER,
	     .env = SHORT_TIMEOUT)
{
	outlive_peer(rig, CLIENT, false);
}

static void die_in_a_request(struct rig *rig, int victim)
{
	struct fid_ep *ep = rig->rank == CLIENT ? cm_connect(rig->cm, NULL, 0) : NULL;
	struct cm_event event;

	if (rig->rank == SERVER)
		event = cm_request(rig->cm);
	rig_barrier(rig);
	if (rig->rank == victim)
		for (;;)
			pause();
	rig_stop(rig, victim);
	ep = ep ?: cm_accept(rig->cm, &event);
	rig_kill(rig, victim);
	rig_true(cm_poll(rig->cm, &event, -1) && event.fid == &ep->fid);
	rig_check(event.err == FI_ECONNRESET || event.err == FI_ECONNREFUSED, "event %u, \"%s\"",
		  event.kind, event.text);
	close_fid(ep);
}

RIG_TEST_ALL(endings, by_a_server_killed_before_it_answers_give_an_error, CLIENT_SERVER)
{
	die_in_a_request(rig, SERVER);
}

RIG_TEST_ALL(endings, by_a_client_killed_before_it_hears_the_answer_give_an_error, CLIENT_SERVER)
{
	die_in_a_request(rig, CLIENT);
}

RIG_TEST_ALL(endings, by_a_client_that_gave_up_and_is_stopped_give_an_error, CLIENT_SERVER,
	     .env = SHORT_TIMEOUT)
{
	struct fid_ep *ep = rig->rank == CLIENT ? cm_connect(rig->cm, NULL, 0) : NULL;
	struct cm_event event;

	if (rig->rank == SERVER)
		event = cm_request(rig->cm);
	rig_barrier(rig);
	if (ep)
		close_fid(ep);
	rig_barrier(rig);
	if (rig->rank == CLIENT)
		return;
	rig_stop(rig, CLIENT);
	ep = cm_accept(rig->cm, &event);
	rig_true(cm_poll(rig->cm, &event, -1) && event.err && event.fid == &ep->fid);
	rig_resume(rig, CLIENT);
	close_fid(ep);
}

/* The sender is stopped, so on tcp the payload never comes. The other links may fetch it. */
static void close_while_filling(struct rig *rig, uint64_t flags)
{
	struct iovec buffer = { rig->ep.window.memory, LARGE };
	struct fi_msg receive = { .msg_iov = &buffer, .iov_count = 1, .context = &buffer };
	uint64_t before = rig_counter(&rig->ep, "unexpected");
	struct fid_ep *ep = cm_establish(rig);
	struct fi_cq_err_entry entry;
	int messages = 0, releases = 0;

	if (rig->rank == CLIENT) {
		rig_post(&rig->ep, fi_send(ep, buffer.iov_base, LARGE, NULL, 0, ep));
		cm_expect(rig->cm, FI_SHUTDOWN, ep);
		rig_true(rig_poll(&rig->ep, &entry) && entry.op_context == ep);
		close_fid(ep);
		return;
	}
	rig_await(rig_counter(&rig->ep, "unexpected") != before);
	rig_stop(rig, CLIENT);
	rig_ok(fi_recvmsg(rig->cm->srx, &receive, flags | FI_COMPLETION));
	close_fid(ep);
	while (rig_poll(&rig->ep, &entry)) {
		rig_true(entry.op_context == &buffer);
		releases += !!(entry.flags & FI_MULTI_RECV);
		if (!(entry.flags & FI_RECV))
			continue;
		rig_true(entry.err == FI_ECANCELED || (!entry.err && rig->link != RIG_TCP));
		messages++;
	}
	rig_resume(rig, CLIENT);
	rig_equal(messages, 1);
	rig_equal(releases, !!flags);
}

RIG_TEST_ALL(endings, by_closing_give_back_a_shared_receive_that_was_being_filled, CLIENT_SERVER)
{
	if (rig->rank == SERVER)
		rig_ok(fi_srx_context(rig->ep.domain, NULL, &rig->cm->srx, NULL));
	close_while_filling(rig, 0);
	rig_barrier(rig);
	close_while_filling(rig, FI_MULTI_RECV);
}

RIG_TEST_ALL(endings, do_not_come_of_a_reset_socket, CLIENT_SERVER)
{
	struct fid_ep *ep = cm_establish(rig);
	const size_t kept = rig->link == RIG_TCP;

	for (int rank = CLIENT; rank <= SERVER; rank++) {
		/* Only tcp keeps a socket. That of a handshake may outlast its event. */
		rig_await(count_sockets() == kept);
		rig_barrier(rig);
		if (rig->rank == rank)
			rig_equal(reset_a_socket(0), kept);
		/* Or a word might pass before the reset. */
		rig_barrier(rig);
		cm_exchange_words(rig, ep);
	}
	rig_await(rig_counter(&rig->ep, "reconnects") >= 2 * kept);
	rig_equal(rig_counter(&rig->ep, "reconnects"), 2 * kept);
	cm_disconnect(rig, ep);
}

RIG_TEST_ALL(endings, leave_their_queue_pairs_to_later_connections, CLIENT_SERVER)
{
	bool rc = rig->link == RIG_RC;
	bool reuses = rc && !rig_on_iwarp();
	const uint64_t rounds = 4;

	for (uint64_t round = 0; round < rounds; round++) {
		struct fid_ep *ep = cm_establish(rig);

		cm_exchange_words(rig, ep);
		rig_equal(rig_counter(&rig->ep, "qp_active"), rc);
		cm_disconnect(rig, ep);
		/* A spare queue pair rests for a quarter of a second. */
		usleep(reuses ? 400000 : 0);
	}
	/* That of the side which closes first hears no FIN, and rests for a whole timeout. */
	if (rig->rank == SERVER)
		rig_equal(rig_counter(&rig->ep, "qp_reused") > 0, reuses);
	rig_equal(rig_counter(&rig->ep, "qp_reused") + rig_counter(&rig->ep, "qp_created"),
		  rc * rounds);
}
