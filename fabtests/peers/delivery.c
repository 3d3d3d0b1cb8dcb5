/* A send that has completed arrives, or its sender is told. */
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include "rig/peers.h"
#include "rig/stall.h"

#define IMPATIENT .env = SHORT_TIMEOUT, .ep.caps = DIRECTED_CAPS
#define MAY_BE_LOST "may not have arrived"
/* Longer than a close waits for what has not completed. */
#define LONG_STOP_SECONDS 6

/* Injects whose first word is their number. */
struct series {
	size_t count, size;
};

/* More than any link holds for a peer that does not read. */
static const struct series backlog = { 1000, 256 };

static void inject_series(struct rig_ep *ep, fi_addr_t to, struct series series)
{
	uint64_t words[32] = { 0 };

	for (; words[0] < series.count; words[0]++)
		rig_post(ep, fi_tinject(ep->fid, words, series.size, to, 0));
}

static void receive_series(struct rig_ep *ep, struct series series)
{
	uint64_t words[32];

	for (size_t i = 0; i < series.count; i++) {
		post_receive(ep, words, series.size, FI_ADDR_UNSPEC, 0);
		rig_done(ep, words);
		rig_equal(words[0], i);
	}
}

static void receive_there(struct rig *rig, void *series)
{
	receive_series(&rig->ep, *(struct series *)series);
}

static void post_word(struct rig_ep *ep, fi_addr_t to, uint64_t *word)
{
	rig_post(ep, fi_tsend(ep->fid, word, WORD, NULL, to, 0, word));
}

static void open_both(struct rig *rig, struct rig_ep *sender, struct rig_ep *receiver)
{
	rig_ep_open(sender, &rig->options.ep);
	rig->options.ep.domain++;
	rig_ep_open(receiver, &rig->options.ep);
	sender->peer[0].addr = rig_insert(sender, receiver->name);
}

/* Afterwards the sender has credit, and its link is warm. */
static void greet(struct rig *rig)
{
	uint64_t word = 0;

	post_word(&rig->ep, rig->remote->addr, &word);
	rig_done(&rig->ep, &word);
	op_works(&rig->ep, rig->remote);
	rig_call(rig, rig->target, receive_there, &(struct series){ 1, WORD },
		 sizeof(struct series));
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 1);
}

RIG_TEST(delivery, is_doubted_aloud_when_the_peer_dies_without_reading, IMPATIENT, .ranks = 2)
{
	struct rig_ep *ep = &rig->ep;
	uint64_t word = 1;

	greet(rig);
	rig_stop(rig, 1);
	post_word(ep, rig->remote->addr, &word);
	rig_done(ep, &word);
	rig_kill(rig, 1);
	await_error(ep, NULL, MAY_BE_LOST);
	rig_equal(rig_counter(ep, "gaps"), 1);
}

static void await_receipt(struct rig *rig, void *unused)
{
	rig_await_asleep(rig_counter(&rig->ep, "receipts"));
}

RIG_TEST(delivery, is_not_doubted_when_the_peer_dies_after_reading, IMPATIENT, .ranks = 2)
{
	struct rig_ep *ep = &rig->ep;
	uint64_t word;

	inject_series(ep, rig->remote->addr, (struct series){ 3, WORD });
	rig_call(rig, 1, receive_there, &(struct series){ 3, WORD }, sizeof(struct series));
	/* Sockets and rings show by themselves what has been read. */
	if (rig_on_verbs(rig->link)) {
		rig_call(rig, 1, await_receipt, NULL, 0);
		expect_silence(ep, 0.5);
	}
	rig_kill(rig, 1);
	post_receive(ep, &word, WORD, rig->remote->addr, 0);
	await_error(ep, &word, "peer ");
	rig_equal(rig_counter(ep, "gaps"), 0);
}

RIG_TEST(delivery, is_not_doubted_when_the_peer_closes_after_reading, IMPATIENT, ALONE)
{
	struct rig_ep sender, receiver;

	open_both(rig, &sender, &receiver);
	pass_message(&sender, sender.peer[0].addr, &receiver, FI_ADDR_UNSPEC);
	rig_ep_close(&receiver);
	rig_while(!rig_counter(&sender, "peers_lost"))
		expect_silence(&sender, 0.02);
	rig_equal(rig_counter(&sender, "gaps"), 0);
	rig_ep_close(&sender);
}

RIG_TEST(delivery, that_was_asked_for_fails_under_selective_completion, IMPATIENT, .ranks = 2,
	 .ep.selective = true)
{
	struct rig_ep *ep = &rig->ep;
	uint64_t word = 1;
	struct iovec iov = { &word, WORD };
	struct fi_msg_tagged msg = { &iov, NULL, 1, rig->remote->addr, 0, 0, &word, 0 };

	rig_post(ep, fi_tsendmsg(ep->fid, &msg, FI_DELIVERY_COMPLETE | FI_COMPLETION));
	rig_done(ep, &word);
	rig_stop(rig, 1);
	rig_post(ep, fi_tsendmsg(ep->fid, &msg, FI_DELIVERY_COMPLETE));
	rig_kill(rig, 1);
	await_error(ep, &word, "peer ");
}

/* The first send is lost, unless the death was noticed in time. */
RIG_TEST(delivery, to_a_restarted_peer_happens_or_fails_and_is_not_passed, IMPATIENT, .ranks = 2,
	 .ep.addr_format = FI_SOCKADDR_IN)
{
	struct rig_ep *ep = &rig->ep, successor;
	uint64_t words[3] = { 1, 2, 3 }, received = 0;
	struct fi_cq_err_entry entry;

	greet(rig);
	rig_stop(rig, 1);
	post_word(ep, rig->remote->addr, &words[0]);
	rig_done(ep, &words[0]);
	restart_peer(rig, &successor);
	post_receive(&successor, &received, WORD, FI_ADDR_UNSPEC, 0);
	rig_await(rig_counter(ep, "gaps"));

	post_word(ep, rig->remote->addr, &words[1]);
	await_error(ep, NULL, MAY_BE_LOST);
	await_error(ep, &words[1], "would have passed");
	rig_true(!rig_poll(&successor, &entry));
	post_word(ep, rig->remote->addr, &words[2]);
	rig_done(ep, &words[2]);
	rig_done(&successor, &received);
	rig_equal(received, 3);
	rig_ep_close(&successor);
}

RIG_TEST_ALL(delivery, is_waited_for_by_a_close_while_the_peer_is_stopped, .ranks = 3,
	     .env = SHORT_TIMEOUT, .ep.caps = DIRECTED_CAPS)
{
	if (rig->rank == 0) {
		greet(rig);
		narrow_sockets();
		rig_stop(rig, rig->target);
		inject_series(&rig->ep, rig->remote->addr, backlog);
		rig->board[0] = 1;
		rig_ep_close(&rig->ep);
		rig_call(rig, rig->target, receive_there,
			 &(struct series){ backlog.count, backlog.size }, sizeof(backlog));
	} else if (rig->rank == 1) {
		rig_await_asleep(rig->board[0]);
		sleep(LONG_STOP_SECONDS);
		rig_resume(rig, rig->target);
	}
}

static void inject_and_exit(void *arg)
{
	struct rig *rig = arg;
	static struct rig_ep ep;

	rig->options.ep.domain++;
	rig_ep_open(&ep, &rig->options.ep);
	inject_series(&ep, rig_insert(&ep, rig->ep.name), *(const struct series *)rig->options.arg);
	exit(EXIT_SUCCESS);
}

/* The receiver does not poll until the sender has gone. */
static void check_exit(struct rig *rig)
{
	const char *trouble;

	rig_ep_open(&rig->ep, &rig->options.ep);
	trouble = rig_try(inject_and_exit, rig);
	rig_check(!trouble, "the sender %s", trouble);
	receive_series(&rig->ep, *(const struct series *)rig->options.arg);
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 1);
}

RIG_TEST(delivery, of_a_first_inject_is_waited_for_by_an_exit, IMPATIENT, ALONE,
	 .arg = &(struct series){ 1, WORD })
{
	check_exit(rig);
}

RIG_TEST(delivery, of_a_backlog_is_waited_for_by_an_exit, IMPATIENT, ALONE, .arg = &backlog)
{
	check_exit(rig);
}

/* Its second endpoint holds up the exit, by a first inject to the stopped rank. */
static void inject_twice_and_exit(struct rig *rig)
{
	static struct rig_ep first, second;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	rig->options.ep.progress = FI_PROGRESS_AUTO;
	rig->options.ep.domain++;
	rig_ep_open(&first, &rig->options.ep);
	rig->options.ep.domain++;
	rig_ep_open(&second, &rig->options.ep);
	inject_series(&second, rig_insert(&second, rig_name(1)), (struct series){ 1, WORD });
	inject_series(&first, rig_insert(&first, rig->ep.name), (struct series){ 1, WORD });
	exit(EXIT_SUCCESS);
}

/* A peer that reads the notice of an exit hangs up, and acknowledges nothing more. */
RIG_TEST(delivery, is_not_doubted_by_an_exit_whose_peer_hangs_up, .ranks = 2,
	 .ep.caps = DIRECTED_CAPS)
{
	pid_t child;

	keep_stderr();
	rig_stop(rig, 1);
	child = fork();
	if (!child)
		inject_twice_and_exit(rig);
	receive_series(&rig->ep, (struct series){ 1, WORD });
	/* On other links, the peer may notice nothing until the process has ended. */
	rig_await(rig->link != RIG_TCP || rig_counter(&rig->ep, "peers_lost"));
	expect_silence(&rig->ep, 0.2);
	rig_resume(rig, 1);
	rig_call(rig, 1, receive_there, &(struct series){ 1, WORD }, sizeof(struct series));
	await_child(child);
	rig_equal(times_said(MAY_BE_LOST), 0);
}

static void end_beside_peer(struct rig *rig, unsigned int round)
{
	static struct rig_ep ep;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	rig->options.ep.progress = round & 1 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
	rig->options.ep.domain++;
	rig_ep_open(&ep, &rig->options.ep);
	inject_series(&ep, rig_insert(&ep, rig->ep.name), (struct series){ 3, WORD });
	rig_while(round & 4 && rig->board[0] <= round)
		fi_cq_read(ep.cq, NULL, 0);
	if (round & 2)
		rig_ep_close(&ep);
	exit(EXIT_SUCCESS);
}

/* The bits of a round choose the sender's progress, whether it closes, and whether it waits. */
RIG_TEST(delivery, is_not_doubted_when_both_sides_end_at_once, ALONE, .ep.caps = DIRECTED_CAPS,
	 .timeout = 500)
{
	keep_stderr();
	for (unsigned int round = 0; round < (in_full() ? 2000 : 8); round++) {
		pid_t child;

		rig_note("round %u", round);
		rig_ep_open(&rig->ep, &rig->options.ep);
		child = fork();
		if (!child)
			end_beside_peer(rig, round);
		receive_series(&rig->ep, (struct series){ 3, WORD });
		rig->board[0] = round + 1;
		rig_ep_close(&rig->ep);
		await_child(child);
		rig_equal(times_said(MAY_BE_LOST), 0);
	}
}

static _Atomic bool is_inside;

/* Meanwhile the main thread comes to wait for the endpoint, in exit(). */
static void stop_inside_a_call(void)
{
	is_inside = true;
	usleep(100000);
	kill(getpid(), SIGSTOP);
	usleep(100000);
}

static void *inject_stalled(void *arg)
{
	struct rig_ep *ep = arg;
	void *page = aligned_alloc(getpagesize(), getpagesize());

	set_trap(memset(page, 0, WORD), PROT_NONE, stop_inside_a_call);
	rig_ok(fi_tinject(ep->fid, page, WORD, ep->peer[0].addr, 0));
	pause();
	return NULL;
}

RIG_TEST(delivery, is_waited_for_by_an_exit_that_is_stopped_behind_another_thread, IMPATIENT, ALONE)
{
	static struct rig_ep sender;
	pthread_t thread;
	pid_t child;
	int status;

	rig_ep_open(&rig->ep, &rig->options.ep);
	child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		rig->options.ep.domain++;
		rig_ep_open(&sender, &rig->options.ep);
		sender.peer[0].addr = rig_insert(&sender, rig->ep.name);
		rig_ok(pthread_create(&thread, NULL, inject_stalled, &sender));
		rig_await_asleep(is_inside);
		exit(EXIT_SUCCESS);
	}
	rig_true(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	sleep(LONG_STOP_SECONDS);
	rig_ok(kill(child, SIGCONT));
	rig_true(waitpid(child, &status, 0) == child && !status);
	receive_series(&rig->ep, (struct series){ 1, WORD });
}

#define KEEP_LITTLE .env = "FI_WEFT_UNEXPECTED_LIMIT=16K"

static void check_hand_over(struct rig *rig)
{
	struct rig_ep sender, receiver;
	struct fid_cntr *sends;

	open_both(rig, &sender, &receiver);
	sends = cntr_open(&sender, FI_WAIT_NONE);
	rig_ok(fi_ep_bind(sender.fid, &sends->fid, FI_SEND));
	inject_series(&sender, sender.peer[0].addr, backlog);
	rig_close(sender.fid);
	close_fid(sends);
	rig_true(rig_counter(&sender, "sends_held") > backlog.count / 2);
	rig_equal(rig_counter(&sender, "sends_handed_over"), rig_counter(&sender, "sends_held"));
	receive_series(&receiver, backlog);
	rig_equal(rig_counter(&receiver, "unexpected_bytes"), 0);
	rig_ep_close(&sender);
	rig_ep_close(&receiver);
}

RIG_TEST(delivery, of_what_had_no_room_needs_no_receive_before_the_close, ALONE, KEEP_LITTLE,
	 .ep.caps = DIRECTED_CAPS)
{
	check_hand_over(rig);
}

RIG_TEST(delivery, of_injects_with_a_completion_level_needs_none_either, ALONE, KEEP_LITTLE,
	 .ep.caps = DIRECTED_CAPS, .ep.op_flags = FI_TRANSMIT_COMPLETE)
{
	check_hand_over(rig);
}

/* A close begins by dropping the messages that wait for a receive. */
static void *announce_close(void *arg)
{
	struct rig *rig = arg;

	rig_await_asleep(!rig_counter(&rig->ep, "unexpected_bytes"));
	rig->board[0] = 2;
	return NULL;
}

/* Rank 1 closes, and waits for rank 2. Meanwhile it drops a message, and answers a read. */
RIG_TEST_ALL(delivery, to_a_peer_that_is_closing_is_doubted_though_it_answers, .ranks = 3,
	     .ep.caps = DIRECTED_CAPS)
{
	struct rig_ep *ep = &rig->ep;
	uint64_t word = 1;

	if (rig->rank == 0) {
		inject_series(ep, ep->peer[1].addr, (struct series){ 1, WORD });
		op_works(ep, &ep->peer[1]);
		rig->board[0] = 1;
		rig_await(rig->board[0] >= 2);
		post_word(ep, ep->peer[1].addr, &word);
		rig_done(ep, &word);
		rig_post(ep, fi_read(ep->fid, &word, WORD, NULL, ep->peer[1].addr, ep->peer[1].base,
				     ep->peer[1].key, ep));
		rig_done(ep, ep);
		rig_resume(rig, 2);
		await_error(ep, NULL, MAY_BE_LOST);
	} else if (rig->rank == 1) {
		pthread_t watcher;

		rig_while(!rig->board[0] || !rig_counter(ep, "unexpected_bytes"))
			rig_idle();
		rig_stop(rig, 2);
		inject_series(ep, ep->peer[2].addr, (struct series){ 1, WORD });
		rig_ok(pthread_create(&watcher, NULL, announce_close, rig));
		rig_close(ep->fid);
		pthread_join(watcher, NULL);
	}
}

RIG_TEST(delivery, of_a_fenced_inject_outlasts_a_send_that_is_never_matched, ALONE,
	 .ep.caps = DIRECTED_CAPS)
{
	struct rig_ep sender, receiver;
	uint64_t word = 0;
	struct iovec iov = { &word, WORD };
	struct fi_msg_tagged msg = { &iov, NULL, 1, .tag = 1 };

	open_both(rig, &sender, &receiver);
	msg.addr = sender.peer[0].addr;
	rig_ok(fi_tsendmsg(sender.fid, &msg, FI_MATCH_COMPLETE));
	msg.tag = 0;
	rig_ok(fi_tsendmsg(sender.fid, &msg, FI_INJECT | FI_FENCE));
	rig_ep_close(&sender);
	receive_series(&receiver, (struct series){ 1, WORD });
	rig_equal(rig_counter(&receiver, "unexpected") > 0, true);
	rig_ep_close(&receiver);
}

RIG_TEST_ALL(delivery, keeps_no_two_sides_that_close_at_once_waiting, .ranks = 2, KEEP_LITTLE,
	     .ep.caps = DIRECTED_CAPS)
{
	struct rig_ep *ep = &rig->ep;

	inject_series(ep, ep->peer[!rig->rank].addr, backlog);
	rig_await(rig_counter(ep, "send_eager") + rig_counter(ep, "sends_held") >= backlog.count);
	rig_barrier(rig);
	rig_close(ep->fid);
	rig_true(rig_counter(ep, "sends_held") > backlog.count / 2);
}

static void post_large_receive(struct rig *rig, void *arg)
{
	post_receive(&rig->ep, rig->ep.window.memory, LARGE, FI_ADDR_UNSPEC, 1);
}

static void expect_cancelled(struct rig *rig, void *arg)
{
	rig_failed(&rig->ep, rig->ep.window.memory, FI_ECANCELED);
}

/* The receiver has a receive waiting, and would read the buffer after it has been reused. */
static void cancel_while_stopped(struct rig *rig, void *desc)
{
	struct rig_ep *ep = &rig->ep;

	greet(rig);
	rig_call(rig, 1, post_large_receive, NULL, 0);
	rig_stop(rig, 1);
	rig_post(ep, fi_tsend(ep->fid, ep->window.memory, LARGE, desc, rig->remote->addr, 1, ep));
	rig_await(rig_counter(ep, "send_rendezvous") == 1);
	rig_ok(fi_cancel(&ep->fid->fid, ep));
	rig_equal(await_error(ep, ep, "cancelled"), FI_ECANCELED);
	memset(ep->window.memory, 0xff, LARGE);
	rig_resume(rig, 1);
	rig_call(rig, 1, expect_cancelled, NULL, 0);
	op_works(ep, rig->remote);
	rig_equal(rig_counter(ep, "peers_lost"), 0);
}

RIG_TEST(cancel, ends_a_rendezvous_to_a_stopped_peer, .ranks = 2, .ep.caps = DIRECTED_CAPS,
	 .ep.progress = FI_PROGRESS_AUTO)
{
	cancel_while_stopped(rig, NULL);
}

RIG_TEST(cancel, ends_a_registered_rendezvous_to_a_stopped_peer, .ranks = 2,
	 .ep.caps = DIRECTED_CAPS, .ep.progress = FI_PROGRESS_AUTO)
{
	cancel_while_stopped(rig, fi_mr_desc(rig->ep.window.mr));
}

/* The receiver asks for the payload, and does not poll again for longer than a cancellation waits. */
RIG_TEST(cancel, leaves_a_send_whose_payload_is_on_its_way, ALONE, .ep.caps = DIRECTED_CAPS)
{
	struct rig_ep sender, receiver;
	struct fi_cq_err_entry sent;
	bool ended = false;

	open_both(rig, &sender, &receiver);
	pass_message(&sender, sender.peer[0].addr, &receiver, FI_ADDR_UNSPEC);
	narrow_sockets();
	rig_fill(sender.window.memory, LARGE, 1);
	rig_ok(fi_tsend(sender.fid, sender.window.memory, LARGE, NULL, sender.peer[0].addr, 0,
			&sender));
	rig_await(rig_counter(&receiver, "unexpected"));
	post_receive(&receiver, receiver.window.memory, LARGE, FI_ADDR_UNSPEC, 0);
	for (int i = 0; i < 150 && !ended; i++) {
		ended = rig_poll(&sender, &sent);
		if (i == 10)
			rig_ok(fi_cancel(&sender.fid->fid, &sender));
		usleep(10000);
	}
	if (!ended)
		sent = rig_next(&sender);
	rig_equal(sent.err, 0);
	rig_done(&receiver, receiver.window.memory);
	rig_same(receiver.window.memory, sender.window.memory, LARGE);
	rig_ep_close(&sender);
	rig_ep_close(&receiver);
}

RIG_TEST(delivery, can_be_cancelled_while_a_stopped_peer_is_being_called, IMPATIENT, .ranks = 2)
{
	struct rig_ep *ep = &rig->ep;
	uint64_t words[2] = { 7, 0 };
	struct word_op add;

	rig_stop(rig, 1);
	post_word(ep, rig->remote->addr, &words[0]);
	op_post(ep, op_word(&add, OP_FETCH, rig->remote, 0, 1));
	post_word(ep, rig->remote->addr, &words[1]);
	rig_ok(fi_cancel(&ep->fid->fid, &add));
	rig_ok(fi_cancel(&ep->fid->fid, &words[0]));
	rig_failed(ep, &add, FI_ECANCELED);
	rig_failed(ep, &words[0], FI_ECANCELED);
	rig_resume(rig, 1);
	rig_done(ep, &words[1]);
	rig_call(rig, 1, receive_there, &(struct series){ 1, WORD }, sizeof(struct series));
	rig_equal(peek_word(rig, rig->remote, 0), 0);
}

/* The peers do not poll meanwhile. */
RIG_TEST(delivery, goes_on_when_removed_peers_have_given_their_descriptors_back, IMPATIENT, ALONE)
{
	struct rig_ep ep, peers[3];
	fi_addr_t to[RIG_COUNT(peers)];
	size_t before = 0;

	rig_ep_open(&ep, &rig->options.ep);
	rig->options.ep.domain++;
	for (size_t i = 0; i < RIG_COUNT(peers); i++)
		rig_ep_open(&peers[i], &rig->options.ep);
	/* The first round opens the links. */
	for (uint64_t round = 1; round <= 2; round++) {
		for (size_t i = 0; i < RIG_COUNT(peers); i++) {
			to[i] = rig_insert(&ep, peers[i].name);
			inject_series(&ep, to[i], backlog);
		}
		rig_ok(fi_av_remove(ep.av, to, RIG_COUNT(to), 0));
		for (size_t i = 0; i < RIG_COUNT(peers); i++)
			receive_series(&peers[i], backlog);
		rig_while(rig_counter(&ep, "peers_removed") < round * RIG_COUNT(peers))
			expect_silence(&ep, 0.02);
		expect_silence(&ep, 0.3);
		rig_while(before &&count_descriptors() > before)
			expect_silence(&ep, 0.02);
		before = count_descriptors();
	}
	rig_while(count_sockets())
		expect_silence(&ep, 0.02);
	rig_equal(rig_counter(&ep, rig_peers_counter(rig->link)), 2 * RIG_COUNT(peers));
	rig_equal(rig_counter(&ep, "peers_lost"), 0);
	rig_equal(rig_counter(&ep, "gaps"), 0);
	for (size_t i = 0; i < RIG_COUNT(peers); i++)
		rig_ep_close(&peers[i]);
	rig_ep_close(&ep);
}

RIG_TEST(delivery, from_a_peer_that_is_removed_meanwhile_keeps_its_order, IMPATIENT, ALONE)
{
	struct rig_ep ep, peer;
	uint64_t word = 0, received;
	fi_addr_t back;

	rig_ep_open(&ep, &rig->options.ep);
	rig->options.ep.domain++;
	rig_ep_open(&peer, &rig->options.ep);
	back = rig_insert(&peer, ep.name);
	rig_while(rig_counter(&peer, "peers_removed") < 3) {
		fi_addr_t to = rig_insert(&ep, peer.name);

		rig_post(&peer, fi_tinject(peer.fid, &word, WORD, back, 0));
		rig_ok(fi_av_remove(ep.av, &to, 1, 0));
		post_receive(&ep, &received, WORD, FI_ADDR_UNSPEC, 0);
		rig_done(&ep, &received);
		rig_equal(received, word);
		expect_silence(&peer, 0.03 * (double)(word++ % 8));
	}
	rig_equal(rig_counter(&peer, "gaps"), 0);
	rig_ep_close(&peer);
	rig_ep_close(&ep);
}
