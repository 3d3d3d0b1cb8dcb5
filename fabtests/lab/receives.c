/*
 * Credits, the receives that back them, and fragments. Soft-RoCE counts refused sends for a whole
 * device, so no other test may run beside these.
 */
#include <stdio.h>
#include "rig/lab.h"

enum {
	SENDERS = 8,
	MESSAGES = 400,
	/* Every so many messages, one has two fragments. */
	LARGE_EVERY = 50,
	LARGE = 20000,
	WHOLE = 32 << 10,
};

#define CAPS (FI_TAGGED | FI_RMA | FI_ATOMIC | FI_FENCE)

static char pattern[WHOLE + MESSAGES];

/* By both devices. Linux keeps a reading for 10 ms. */
static uint64_t refused_sends(void)
{
	uint64_t sum = 0;

	usleep(30000);
	for (int device = 0; device < 2; device++) {
		char path[96], text[32];
		FILE *file;

		snprintf(path, sizeof(path),
			 "/sys/class/infiniband/rxe%d/ports/1/hw_counters/send_rnr_err", device);
		file = fopen(path, "r");
		rig_true(file && fgets(text, sizeof(text), file));
		fclose(file);
		sum += strtoull(text, NULL, 10);
	}
	return sum;
}

static void prepare(struct rig *rig)
{
	setenv("WEFT_LAB_RNR", "fatal", 1);
	rig->options.ep.caps = CAPS;
	rig->options.ep.window_size = 4096;
	rig_fill(pattern, sizeof(pattern), 1);
}

static void limit_target(struct rig *rig)
{
	prepare(rig);
	if (rig->rank == rig->target)
		lab_limit_locked_memory(8 * MIB);
}

static size_t size_of(size_t message)
{
	return message % LARGE_EVERY ? WORD : LARGE;
}

/* Each sender has a tag, and each message starts at its own place in the pattern. */
static void send_all(struct rig *rig)
{
	struct rig_ep senders[SENDERS];
	fi_addr_t to[SENDERS];

	for (int i = 0; i < SENDERS; i++) {
		rig_ep_open(&senders[i], &rig->options.ep);
		to[i] = rig_insert_rank(&senders[i], rig->target).addr;
		rig_post(&senders[i],
			 fi_tsend(senders[i].fid, NULL, 0, NULL, to[i], SENDERS, NULL));
		rig_drain(&senders[i], 1);
	}
	rig_barrier(rig);
	for (size_t message = 0; message < MESSAGES; message++) {
		for (int i = 0; i < SENDERS; i++)
			rig_post(&senders[i], fi_tsend(senders[i].fid, pattern + message,
						       size_of(message), NULL, to[i], i, NULL));
	}
	for (int i = 0; i < SENDERS; i++)
		rig_drain(&senders[i], MESSAGES);
	rig_barrier(rig);
	for (int i = 0; i < SENDERS; i++)
		rig_ep_close(&senders[i]);
}

static void receive_rarely(struct rig *rig)
{
	static char *buffers[SENDERS][MESSAGES];
	struct fi_cq_err_entry entry;
	size_t left = (size_t)SENDERS * MESSAGES;

	for (size_t message = 0; message < MESSAGES; message++) {
		for (int i = 0; i < SENDERS; i++) {
			buffers[i][message] = rig_alloc(size_of(message));
			rig_ok(fi_trecv(rig->ep.fid, buffers[i][message], size_of(message), NULL,
					FI_ADDR_UNSPEC, i, 0, NULL));
		}
	}
	rig_barrier(rig);
	rig_while(left) {
		usleep(100000);
		for (; rig_poll(&rig->ep, &entry); left--)
			rig_equal(entry.err, 0);
	}
	for (size_t message = 0; message < MESSAGES; message++) {
		for (int i = 0; i < SENDERS; i++) {
			rig_same(buffers[i][message], pattern + message, size_of(message));
			free(buffers[i][message]);
		}
	}
	rig_barrier(rig);
}

static void gather(struct rig *rig)
{
	uint64_t refused = refused_sends();

	if (rig->rank != rig->target) {
		send_all(rig);
		return;
	}
	receive_rarely(rig);
	rig_equal(refused_sends(), refused);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), SENDERS);
	rig_equal(rig_counter(&rig->ep, "receives_added") > 0, rig->options.prepare == prepare);
}

RIG_TEST_CASE(receives, grow_with_the_senders_of_a_gather, gather, .prepare = prepare)
RIG_TEST_CASE(receives, back_every_credit_under_a_memlock_limit, gather, .prepare = limit_target)
RIG_TEST_CASE(receives, grow_without_a_shared_queue, gather, .prepare = prepare,
	      .env = "WEFT_LAB_DRIVER=irdma")

/* A shared queue of two would crash the first driver, and be emptied by the second. */
static void outlive_breaks(struct rig *rig)
{
	struct rig_ep from, to;
	struct rig_remote window;
	uint32_t fetched;

	lab_open(&from, 0);
	lab_open(&to, 1);
	window = rig_insert_ep(&from, &to);
	for (uint32_t round = 0; round < 4; round++) {
		if (round)
			rig_equal(interposer_break_peers(), 2);
		lab_post_add_one32((struct lab_word){ &from, &window, 0 }, &fetched);
		rig_done(&from, &fetched);
		rig_equal(fetched, round);
	}
	rig_equal(rig_counter(&from, "peers_rc"), 1);
	rig_true(rig_counter(&from, "reconnects") >= 3);
	rig_ep_close(&from);
	rig_ep_close(&to);
}

RIG_TEST_CASE(receives, spare_a_driver_that_crashes_on_a_shared_queue, outlive_breaks, ALONE,
	      .prepare = prepare, .env = "WEFT_LAB_DRIVER=bnxt_re WEFT_LAB_MAX_SRQ_WR=2")
RIG_TEST_CASE(receives, spare_a_driver_that_loses_shared_ones, outlive_breaks, ALONE,
	      .prepare = prepare, .env = "WEFT_LAB_DRIVER=bnxt_re-64 WEFT_LAB_MAX_SRQ_WR=2")

/* The hub has receives for one peer. Returns the hub's window, as the second sees it. */
static struct rig_remote open_hub_and_two(struct rig_ep *hub, struct rig_ep peers[2])
{
	struct rig_remote window;

	lab_open(hub, 1);
	for (int i = 0; i < 2; i++) {
		lab_open(&peers[i], 0);
		window = rig_insert_ep(&peers[i], hub);
		if (!i)
			op_works(peers, &window);
	}
	return window;
}

RIG_TEST(receives, leave_further_peers_to_the_next_link, ALONE, .prepare = prepare,
	 .env = "WEFT_LAB_MAX_SRQ_WR=2 FI_WEFT_LINKS=rc,tcp")
{
	struct rig_ep hub, peers[2];
	struct rig_remote window = open_hub_and_two(&hub, peers);

	op_works(&peers[1], &window);
	rig_equal(rig_counter(&hub, "peers_rc"), 1);
	rig_equal(rig_counter(&hub, "peers_tcp"), 1);
	rig_ep_close(&peers[0]);
	rig_ep_close(&peers[1]);
	rig_ep_close(&hub);
}

RIG_TEST(receives, fail_a_further_peer_that_has_no_other_link, ALONE, .prepare = prepare,
	 .env = "WEFT_LAB_MAX_SRQ_WR=2 FI_WEFT_LINKS=rc")
{
	struct rig_ep hub, peers[2];
	struct rig_remote window = open_hub_and_two(&hub, peers);
	uint32_t fetched;

	lab_post_add_one32((struct lab_word){ &peers[1], &window, 0 }, &fetched);
	rig_failed(&peers[1], &fetched, FI_EHOSTUNREACH);
	rig_equal(rig_counter(&hub, "peers_declined"), 1);
	rig_ep_close(&peers[0]);
	rig_await(rig_counter(&hub, "peers_lost") == 2);
	op_works(&peers[1], &window);
	rig_equal(rig_counter(&peers[1], "peers_rc"), 1);
	rig_ep_close(&peers[1]);
	rig_ep_close(&hub);
}

/* Adds, which go as messages, and more at once than any window holds. */
static void burst(struct rig *rig, void *unused)
{
	static const uint32_t one = 1;
	const struct rig_remote *to = rig->remote;

	for (int i = 0; i < 200; i++)
		rig_post(&rig->ep, fi_atomic(rig->ep.fid, &one, 1, NULL, to->addr, to->base,
					     to->key, FI_UINT32, FI_SUM, NULL));
	rig_drain(&rig->ep, 200);
}

static void burst_until(struct rig *rig, const char *counter, uint64_t least)
{
	rig_while(rig_remote_counter(rig, rig->target, counter) < least)
		burst(rig, NULL);
}

RIG_TEST(receives, go_from_an_idle_or_stopped_peer_to_a_busy_one, .ranks = 3,
	 .prepare = limit_target)
{
	uint64_t refused = refused_sends();

	rig_call(rig, 1, burst, NULL, 0);
	burst_until(rig, "credits_reclaimed", 20);
	rig_equal(rig_remote_counter(rig, rig->target, "receives_added"), 0);
	rig_equal(refused_sends(), refused);

	rig_call(rig, 1, burst, NULL, 0);
	rig_stop(rig, 1);
	burst_until(rig, "credits_expired",
		    rig_remote_counter(rig, rig->target, "credits_expired") + 1);
	rig_resume(rig, 1);
	rig_call(rig, 1, burst, NULL, 0);
	rig_equal(rig_remote_counter(rig, rig->target, "peers_lost"), 0);
}

/* The target's windows are of one credit, and its fragments of 4 KiB. */
static void starve_target(struct rig *rig)
{
	prepare(rig);
	if (rig->rank == rig->target)
		setenv("WEFT_LAB_MAX_SRQ_WR", "2", 1);
}

RIG_TEST_ALL(receives, let_an_urgent_message_through_to_a_sleeper, .prepare = starve_target)
{
	uint64_t refused = refused_sends();

	if (rig->rank == rig->target) {
		rig_barrier_asleep(rig);
		return;
	}
	for (size_t i = 0; i < 4; i++)
		rig_post(&rig->ep, fi_tsend(rig->ep.fid, pattern, size_of(i), NULL,
					    rig->remote->addr, 0, NULL));
	rig_drain(&rig->ep, 4);
	rig_equal(lab_read(lab_word(rig, 0)), 0);
	rig_true(rig_counter(&rig->ep, "fragments_queued") > 0);
	rig_equal(refused_sends(), refused);
	rig_barrier(rig);
}

static void starve_initiator(struct rig *rig)
{
	prepare(rig);
	/* No keepalive comes to make a pass. */
	setenv("FI_WEFT_TIMEOUT", "1h", 1);
	if (rig->rank != rig->target)
		setenv("WEFT_LAB_MAX_SRQ_WR", "2", 1);
}

/* The rkey takes the sleeper's one credit, and the reply has to wait for the next. */
RIG_TEST_ALL(receives, let_a_sleeper_answer_with_more_than_its_window, .prepare = starve_initiator)
{
	for (int i = 0; i < 4 && rig->rank != rig->target; i++) {
		struct rig_remote region = rig_remote_open(
			rig, rig->target, (struct rig_region_options){ .size = 4096 });

		rig_equal(lab_read((struct lab_word){ &rig->ep, &region, 0 }), 0);
		rig_remote_close(rig, &region);
	}
	if (rig->rank == rig->target)
		rig_barrier_asleep(rig);
	else
		rig_barrier(rig);
}

static void send_whole(struct rig_ep *from, fi_addr_t to, size_t offset)
{
	rig_post(from, fi_tsend(from->fid, pattern + offset, WHOLE, NULL, to, 0, NULL));
}

static void post_receive(struct rig_ep *ep, char *buffer)
{
	rig_ok(fi_trecv(ep->fid, memset(buffer, 0, WHOLE), WHOLE, NULL, FI_ADDR_UNSPEC, 0, 0,
			buffer));
}

static void expect_whole(struct rig_ep *ep, const char *buffer, size_t offset)
{
	rig_equal(rig_done(ep, buffer).len, WHOLE);
	rig_same(buffer, pattern + offset, WHOLE);
}

RIG_TEST(receives, take_fragments_in_place_or_reassemble_them, ALONE, .prepare = prepare)
{
	struct rig_ep from, to;
	static char buffer[WHOLE];
	uint64_t sends;
	fi_addr_t addr;

	rig_ep_open(&from, &rig->options.ep);
	rig_ep_open(&to, &(struct rig_ep_options){ .caps = CAPS, .domain = 1 });
	addr = rig_insert_ep(&from, &to).addr;

	send_whole(&from, addr, 0);
	rig_await(rig_counter(&to, "unexpected"));
	post_receive(&to, buffer);
	expect_whole(&to, buffer, 0);
	rig_drain(&from, 1);
	rig_equal(rig_counter(&to, "bytes_in_place"), 0);

	post_receive(&to, buffer);
	sends = interposer_peer_counts().sends;
	send_whole(&from, addr, 1);
	rig_equal(interposer_peer_counts().sends - sends, 2);
	expect_whole(&to, buffer, 1);
	rig_drain(&from, 1);
	rig_equal(rig_counter(&to, "bytes_in_place"), WHOLE);
	rig_equal(rig_counter(&from, "fragments_queued"), 0);
	rig_ep_close(&from);
	rig_ep_close(&to);
}

/* With one credit, the second fragment cannot leave before the receiver has taken the first. */
RIG_TEST(receives, finish_a_message_whose_queue_pair_broke_half_way, ALONE, .prepare = prepare,
	 .env = "WEFT_LAB_MAX_SRQ_WR=2")
{
	struct rig_ep from, to;
	static char buffer[WHOLE];
	fi_addr_t addr;

	rig_ep_open(&from, &rig->options.ep);
	rig_ep_open(&to, &(struct rig_ep_options){ .caps = CAPS, .domain = 1 });
	addr = rig_insert_ep(&from, &to).addr;
	for (size_t round = 0; round < 2; round++) {
		post_receive(&to, buffer);
		send_whole(&from, addr, round);
		rig_await(rig_counter(&to, "bytes_in_place") > round * WHOLE);
		interposer_break_peers();
		expect_whole(&to, buffer, round);
		rig_drain(&from, 1);
	}
	rig_await(rig_counter(&from, "reconnects"));
	rig_equal(rig_counter(&from, "peers_lost"), 0);
	rig_ep_close(&from);
	rig_ep_close(&to);
}
