/* What weft gives the NIC, as the interposer sees it. */
#include "rig/lab.h"

RIG_TEST(posting, small_writes_and_messages_go_inline)
{
	struct lab_word word = lab_word(rig, 0);
	struct interposer_counts before, after;
	const uint64_t value = 42;
	uint32_t narrow;

	lab_borrow(word);
	before = interposer_peer_counts();
	lab_post_write(word, &value, sizeof(value), FI_TRANSMIT_COMPLETE);
	rig_done(&rig->ep, &value);
	lab_post_add_one32(lab_word(rig, 8), &narrow);
	rig_done(&rig->ep, &narrow);
	after = interposer_peer_counts();
	rig_equal(after.writes - before.writes, 1);
	rig_true(after.sends > before.sends);
	rig_true(after.inlined - before.inlined >= 1 + after.sends - before.sends);
	rig_equal(lab_read(word), value);
}

RIG_TEST(posting, a_stream_of_injects_signals_few_requests)
{
	enum {
		WRITES = 2048
	};
	const struct rig_remote *to = rig->remote;
	struct interposer_counts before, after;
	uint64_t *values = rig_alloc(WRITES * sizeof(*values));

	lab_borrow(lab_word(rig, 0));
	before = interposer_peer_counts();
	for (uint64_t i = 0; i < WRITES; i++) {
		values[i] = i + 1;
		rig_post(&rig->ep,
			 fi_inject_write(rig->ep.fid, &values[i], sizeof(*values), to->addr,
					 to->base + i * sizeof(*values), to->key));
	}
	rig_while(lab_read(lab_word(rig, (WRITES - 1) * sizeof(*values))) != WRITES)
		before.signalled++;
	after = interposer_peer_counts();
	rig_equal(after.writes - before.writes, WRITES);
	rig_true(after.signalled - before.signalled <= WRITES / 4);
	rig_expect(rig, to, 0, values, WRITES * sizeof(*values));
	free(values);
}

RIG_TEST(posting, a_delivery_complete_write_waits_for_a_read_behind_it)
{
	static const size_t sizes[] = { 1, 8, 4096, 256 << 10 };
	struct lab_word word = lab_word(rig, 0);
	char *bytes = rig_alloc(256 << 10);

	lab_borrow(word);
	for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
		uint64_t writes = interposer_peer_counts().writes;
		struct interposer_counts counts;

		rig_note("%zu bytes", sizes[i]);
		rig_fill(bytes, sizes[i], i);
		lab_post_write(word, bytes, sizes[i], FI_DELIVERY_COMPLETE);
		rig_done(&rig->ep, bytes);
		counts = interposer_peer_counts();
		rig_true(counts.writes > writes);
		rig_equal(counts.writes_delivered, counts.writes);
		rig_expect(rig, rig->remote, 0, bytes, sizes[i]);
	}
	free(bytes);
}

enum {
	STREAM = 64
};

static void post_delivered_writes(struct rig *rig, uint64_t *values, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		values[i] = i + 1;
		lab_post_write(lab_word(rig, 8 * (i + 1)), &values[i], 8, FI_DELIVERY_COMPLETE);
	}
}

RIG_TEST(posting, one_read_vouches_for_the_writes_before_it)
{
	struct interposer_counts before, after;
	uint64_t values[STREAM], fetched;

	lab_borrow(lab_word(rig, 0));
	before = interposer_peer_counts();
	interposer_hold_completions(true);
	post_delivered_writes(rig, values, 1);
	rig_equal(interposer_peer_counts().reads - before.reads, 1);
	post_delivered_writes(rig, values, STREAM - 1);
	lab_post_add_one(lab_word(rig, 0), &fetched);
	interposer_hold_completions(false);
	for (uint64_t done = 1; done <= STREAM; done++) {
		rig_done(&rig->ep, &values[done > 1 ? done - 2 : 0]);
		rig_true(interposer_peer_counts().writes_delivered - before.writes_delivered >=
			 done);
	}
	rig_done(&rig->ep, &fetched);
	after = interposer_peer_counts();
	rig_equal(after.writes - before.writes, STREAM);
	rig_true(after.reads - before.reads <= STREAM / 8);
	rig_expect(rig, rig->remote, 8, values, 8 * (STREAM - 1));
}

/* A repeat could undo a newer store, and an error would hit the innocent. */
RIG_TEST(posting, writes_that_wait_for_their_read_outlive_a_refusal,
	 .ep.progress = FI_PROGRESS_MANUAL)
{
	struct rig_remote closed =
		rig_remote_open(rig, rig->target, (struct rig_region_options){ .size = 4096 });
	struct lab_word stale = { &rig->ep, &closed, 0 };
	uint64_t values[4], refused = 0, by_message;

	lab_borrow(lab_word(rig, 0));
	lab_borrow(stale);
	by_message = rig_counter(&rig->ep, "rma_message");
	interposer_hold_completions(true);
	rig_remote_close(rig, &closed);
	post_delivered_writes(rig, values, RIG_COUNT(values));
	lab_post_write(stale, &refused, sizeof(refused), FI_TRANSMIT_COMPLETE);
	interposer_hold_completions(false);
	for (size_t i = 0; i < RIG_COUNT(values); i++)
		rig_done(&rig->ep, &values[i]);
	rig_failed(&rig->ep, &refused, FI_EKEYREJECTED);
	rig_equal(rig_counter(&rig->ep, "nic_refusals"), 1);
	rig_true(rig_counter(&rig->ep, "rma_message") - by_message <= 1);
	rig_expect(rig, rig->remote, 8, values, sizeof(values));
}

/* Both arrive, and no read follows the second yet. Completions are held from here on. */
static void leave_a_write_unflushed(struct rig *rig, uint64_t values[2])
{
	lab_borrow(lab_word(rig, 0));
	interposer_hold_completions(true);
	post_delivered_writes(rig, values, 2);
	rig_while(peek_word(rig, rig->remote, 16) != values[1])
		;
}

RIG_TEST(posting, a_write_whose_read_fails_is_delivered_once_the_target_has_stopped,
	 .ep.progress = FI_PROGRESS_MANUAL)
{
	uint64_t values[2];

	leave_a_write_unflushed(rig, values);
	rig_equal(interposer_break_peers(), 1);
	interposer_hold_completions(false);
	rig_done(&rig->ep, &values[0]);
	rig_done(&rig->ep, &values[1]);
	rig_true(rig_counter(&rig->ep, "nic_confirmed") >= 1);
	rig_equal(rig_counter(&rig->ep, "nic_resent"), 0);
}

/* A NIC acknowledges a write before its host can see it. */
RIG_TEST(posting, a_write_that_no_read_has_followed_fails_if_the_target_is_lost,
	 .ep.progress = FI_PROGRESS_MANUAL)
{
	uint64_t before, succeeded = 0, values[2];

	leave_a_write_unflushed(rig, values);
	before = interposer_peer_counts().writes - RIG_COUNT(values);
	rig_kill(rig, rig->target);
	interposer_break_peers();
	interposer_hold_completions(false);
	for (size_t i = 0; i < RIG_COUNT(values); i++)
		succeeded += !rig_next(&rig->ep).err;
	rig_true(before + succeeded <= interposer_peer_counts().writes_delivered);
	rig_await(rig_counter(&rig->ep, "peers_lost") == 1);
}

/* Returns how many of four small requests went by the extended calls. */
static uint64_t post_each_small_request(struct rig *rig)
{
	struct lab_word word = lab_word(rig, 0);
	const uint64_t value = 42;
	uint64_t before;
	uint32_t narrow;

	lab_borrow(word);
	before = interposer_peer_counts().extended;
	lab_post_write(word, &value, sizeof(value), FI_TRANSMIT_COMPLETE);
	rig_done(&rig->ep, &value);
	rig_equal(lab_fetch(word, FI_SUM, 1), value);
	rig_equal(lab_swap(word, value + 1, 7), value + 1);
	lab_post_add_one32(lab_word(rig, 8), &narrow);
	rig_done(&rig->ep, &narrow);
	rig_equal(lab_read(word), 7);
	return interposer_peer_counts().extended - before;
}

/* The first request after a keepalive round takes the general path, to start the next. */
RIG_TEST(posting, the_extended_calls_and_relaxed_ordering_are_used, .env = "WEFT_LAB_ORDER=yes")
{
	rig_while(post_each_small_request(rig) < 3)
		;
	rig_true(interposer_totals().lockless_completions > 0);
	rig_true(interposer_totals().relaxed_registrations > 0);
}

RIG_TEST(posting, the_classic_calls_do_where_there_are_no_others, .env = "WEFT_LAB_EXTENDED=no")
{
	rig_equal(post_each_small_request(rig), 0);
	rig_equal(interposer_totals().lockless_completions, 0);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 1);
}

/* As on bnxt_re, where the first size that is not refused is 55. */
RIG_TEST(posting, all_the_inline_data_that_was_granted_is_used, .env = "WEFT_LAB_MAX_INLINE=96")
{
	static const char bytes[96];
	uint64_t before;

	lab_borrow(lab_word(rig, 0));
	before = interposer_peer_counts().inlined;
	lab_post_write(lab_word(rig, 8), bytes, sizeof(bytes), FI_TRANSMIT_COMPLETE);
	rig_true(interposer_peer_counts().inlined > before);
	rig_done(&rig->ep, bytes);
}

RIG_TEST_ALL(posting, a_flood_in_both_directions_overruns_no_queue)
{
	enum {
		ADDS = 1500
	};
	struct lab_word wide = { &rig->ep, &rig->ep.peer[1 - rig->rank], 0 };
	struct lab_word narrow = { wide.ep, wide.region, 8 };
	uint64_t *fetched = rig_alloc(ADDS * sizeof(*fetched));
	uint32_t *narrow_fetched = rig_alloc(ADDS * sizeof(*narrow_fetched));
	struct fi_cq_err_entry entry;
	size_t pending = 0;

	lab_borrow(wide);
	for (int i = 0; i < 2 * ADDS; i++) {
		if (i < ADDS)
			lab_post_add_one(wide, &fetched[i]);
		else
			lab_post_add_one32(narrow, &narrow_fetched[i - ADDS]);
		/* Unread entries may hold back new operations. */
		if (++pending < rig->ep.info->tx_attr->size)
			continue;
		entry = rig_next(&rig->ep);
		rig_equal(entry.err, 0);
		pending--;
	}
	rig_drain(&rig->ep, pending);
	lab_expect_each_once(fetched, ADDS, 0);
	rig_equal(lab_read(narrow), ADDS);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 1 + ADDS);
	free(fetched);
	free(narrow_fetched);
}

#define DEMAND_FENCES .env = "WEFT_LAB_ORDER=yes"

RIG_TEST(posting, order_bits_fence_what_follows_a_read_or_atomic, DEMAND_FENCES,
	 .ep.order = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
{
	static const uint64_t written = 100, compare = 102, swapped = 200, last = 300;
	static const uint64_t expected[] = { 0, 100, 100, 101, 102, 102, 200, 201 };
	uint64_t seen[RIG_COUNT(expected)];
	struct lab_word word = lab_word(rig, 0);

	lab_borrow(word);
	/* Nothing finishes meanwhile, as far as weft can know. */
	interposer_hold_completions(true);
	lab_post_read(word, &seen[0], 8);
	lab_post_write(word, &written, 8, FI_TRANSMIT_COMPLETE);
	lab_post_read(word, &seen[1], 8);
	lab_post_add_one(word, &seen[2]);
	lab_post_add_one(word, &seen[3]);
	lab_post_read(word, &seen[4], 8);
	lab_post_swap(word, &compare, &swapped, &seen[5]);
	lab_post_add_one(word, &seen[6]);
	lab_post_read(word, &seen[7], 8);
	lab_post_write(word, &last, 8, FI_DELIVERY_COMPLETE);
	interposer_hold_completions(false);
	rig_drain(&rig->ep, RIG_COUNT(seen) + 2);
	rig_same(seen, expected, sizeof(seen));
	rig_expect(rig, rig->remote, 0, &last, sizeof(last));
	rig_equal(rig_counter(&rig->ep, "rma_nic"), 1 + 6);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 1 + 4);
	rig_true(interposer_peer_counts().fenced > 0);
}

/* The write is posted while the add is unfinished. Returns how many requests were fenced. */
static uint64_t write_behind_an_add(struct rig *rig, size_t offset, uint64_t flags)
{
	static const uint64_t value = 9;
	uint64_t fetched;

	lab_borrow(lab_word(rig, 0));
	interposer_hold_completions(true);
	lab_post_add_one(lab_word(rig, 0), &fetched);
	lab_post_write(lab_word(rig, offset), &value, sizeof(value), flags | FI_DELIVERY_COMPLETE);
	interposer_hold_completions(false);
	rig_drain(&rig->ep, 2);
	rig_equal(fetched, 0);
	rig_equal(rig_counter(&rig->ep, "rma_nic"), 2);
	rig_expect(rig, rig->remote, offset, &value, sizeof(value));
	return interposer_peer_counts().fenced;
}

RIG_TEST(posting, a_fenced_write_never_overtakes_an_atomic, DEMAND_FENCES,
	 .ep.caps = FI_RMA | FI_ATOMIC | FI_FENCE)
{
	write_behind_an_add(rig, 0, FI_FENCE);
}

RIG_TEST(posting, nothing_is_fenced_unless_order_is_asked_for)
{
	rig_equal(write_behind_an_add(rig, 8, 0), 0);
}

static const uint64_t nine = 9;

/* Of the words at 8 and 16, while the read is unfinished. Returns how many were fenced. */
static uint64_t modify_behind_a_read(struct rig *rig, struct lab_word read, size_t size,
				     uint64_t *seen, uint64_t *fetched)
{
	uint64_t before = interposer_peer_counts().fenced;

	lab_post_read(read, seen, size);
	lab_post_write(lab_word(rig, 8), &nine, sizeof(nine), FI_TRANSMIT_COMPLETE);
	lab_post_add_one(lab_word(rig, 16), fetched);
	return interposer_peer_counts().fenced - before;
}

static uint64_t fences_behind_a_read(struct rig *rig, struct lab_word read, size_t size)
{
	uint64_t seen[4], fetched, fences, on_nic = rig_counter(&rig->ep, "rma_nic");

	interposer_hold_completions(true);
	fences = modify_behind_a_read(rig, read, size, seen, &fetched);
	interposer_hold_completions(false);
	rig_drain(&rig->ep, 3);
	rig_equal(rig_counter(&rig->ep, "rma_nic") - on_nic, 2);
	return fences;
}

RIG_TEST(posting, a_read_fences_nothing_unless_order_is_asked_for)
{
	lab_borrow(lab_word(rig, 0));
	rig_equal(fences_behind_a_read(rig, lab_word(rig, 0), 32), 0);
}

RIG_TEST(posting, an_ordered_read_fences_writes_to_any_bytes, .ep.order = FI_ORDER_WAR)
{
	lab_borrow(lab_word(rig, 0));
	rig_equal(fences_behind_a_read(rig, lab_word(rig, 0), 8), 2);
	rig_equal(fences_behind_a_read(rig, lab_word(rig, 0), 32), 2);
}

RIG_TEST(posting, what_follows_a_read_that_was_refused_at_once_is_done_once,
	 .ep.progress = FI_PROGRESS_MANUAL)
{
	struct rig_remote closed =
		rig_remote_open(rig, rig->target, (struct rig_region_options){ .size = 4096 });
	struct lab_word stale = { &rig->ep, &closed, 0 };
	uint64_t seen, fetched;

	lab_borrow(lab_word(rig, 0));
	lab_borrow(stale);
	interposer_hold_completions(true);
	rig_remote_close(rig, &closed);
	rig_equal(modify_behind_a_read(rig, stale, sizeof(seen), &seen, &fetched), 0);
	interposer_hold_completions(false);
	rig_failed(&rig->ep, &seen, FI_EKEYREJECTED);
	rig_done(&rig->ep, &nine);
	rig_done(&rig->ep, &fetched);
	rig_equal(rig_counter(&rig->ep, "nic_refusals"), 1);
	rig_equal(fetched, 0);
	rig_equal(lab_read(lab_word(rig, 8)), nine);
	rig_equal(lab_read(lab_word(rig, 16)), 1);
}

RIG_TEST(posting, what_has_passed_a_refused_read_is_not_done_again,
	 .ep.progress = FI_PROGRESS_MANUAL)
{
	uint64_t seen, fetched;

	lab_borrow(lab_word(rig, 0));
	interposer_hold_completions(true);
	interposer_refuse_read_late();
	modify_behind_a_read(rig, lab_word(rig, 0), sizeof(seen), &seen, &fetched);
	rig_while(peek_word(rig, rig->remote, 16) != 1)
		;
	interposer_hold_completions(false);
	rig_done(&rig->ep, &nine);
	rig_failed(&rig->ep, &fetched, FI_EIO);
	rig_done(&rig->ep, &seen);
	rig_equal(lab_read(lab_word(rig, 16)), 1);
}

RIG_TEST(posting, a_stream_of_small_reads_and_atomics_shares_doorbells)
{
	uint64_t seen[STREAM / 2], fetched[STREAM / 2], values[STREAM / 2], batched;

	lab_borrow(lab_word(rig, 0));
	post_delivered_writes(rig, values, RIG_COUNT(values));
	rig_drain(&rig->ep, RIG_COUNT(values));
	batched = rig_counter(&rig->ep, "batched");
	interposer_hold_completions(true);
	for (size_t i = 0; i < RIG_COUNT(seen); i++) {
		lab_post_read(lab_word(rig, 8 * (i + 1)), &seen[i], sizeof(*seen));
		lab_post_add_one(lab_word(rig, 0), &fetched[i]);
	}
	interposer_hold_completions(false);
	rig_drain(&rig->ep, STREAM);
	rig_same(seen, values, sizeof(seen));
	lab_expect_each_once(fetched, RIG_COUNT(fetched), 0);
	rig_true(rig_counter(&rig->ep, "batched") > batched);
}

RIG_TEST(posting, a_transfer_that_one_send_buffer_holds_takes_the_fast_path)
{
	enum {
		SIZE = 16 << 10
	};
	char *bytes = rig_alloc(SIZE + 1), *seen = rig_alloc(SIZE + 1);

	lab_borrow(lab_word(rig, 0));
	for (size_t size = SIZE; size <= SIZE + 1; size++) {
		uint64_t slow = rig_counter(&rig->ep, "slow_posts");
		uint64_t on_nic = rig_counter(&rig->ep, "rma_nic");

		rig_fill(bytes, size, size);
		lab_post_write(lab_word(rig, 8), bytes, size, FI_DELIVERY_COMPLETE);
		rig_done(&rig->ep, bytes);
		lab_post_read(lab_word(rig, 8), seen, size);
		rig_done(&rig->ep, seen);
		rig_same(seen, bytes, size);
		rig_equal(rig_counter(&rig->ep, "rma_nic") - on_nic, 2);
		rig_equal(rig_counter(&rig->ep, "slow_posts") - slow, size > SIZE ? 2 : 0);
	}
	free(bytes);
	free(seen);
}
