/*
 * Requests that share a system call or a doorbell. The service thread may cut a batch short, and a
 * stall may break a burst, so a test repeats its round until one has gone undisturbed.
 */
#include "rig/rig.h"

enum {
	SERIES = 12,
	STREAM = 64,
};

struct tally {
	uint64_t batched, late;
};

/* Where there is no doorbell, there is nothing to hold back. */
static bool holds_batches(const struct rig *rig)
{
	return rig->link == RIG_TCP || rig_on_verbs(rig->link);
}

static struct tally tally_since(struct rig *rig, struct tally before)
{
	struct tally tally = { rig_counter(&rig->ep, "batched") - before.batched,
			       rig_counter(&rig->ep, "batches_late") - before.late };

	rig_note("batched grew by %d, and batches_late by %d", (int)tally.batched, (int)tally.late);
	return tally;
}

/* Leaves nothing under way, and the region's rkey known. */
static struct tally begin_round(struct rig *rig)
{
	op_flush(&rig->ep, rig->remote);
	return tally_since(rig, (struct tally){ 0 });
}

static struct tally end_round(struct rig *rig, struct tally before)
{
	op_flush(&rig->ep, rig->remote);
	return tally_since(rig, before);
}

/* From one buffer, which a held request must not read again. */
static void inject(struct rig *rig, size_t index, uint64_t value, uint64_t flags)
{
	static struct word_op write;

	op_word(&write, OP_WRITE, rig->remote, index * WORD, value);
	write.op.form = flags ? FORM_MSG : FORM_INJECT;
	write.op.flags = flags;
	rig_ok(op_call(&rig->ep, &write.op));
	write.source = 0;
}

/* Without a call into libfabric. */
static void await_words(struct rig *rig, size_t count, uint64_t first)
{
	for (size_t i = 0; i < count; i++) {
		rig_wait_for("a write to arrive without a further call",
			     peek_word(rig, rig->remote, i * WORD) != first + i)
			usleep(100);
	}
}

static struct tally send_series(struct rig *rig, uint64_t first, uint64_t last_flags)
{
	struct tally before = begin_round(rig);

	for (size_t i = 0; i < SERIES; i++)
		inject(rig, i, first + i, FI_INJECT | (i + 1 < SERIES ? FI_MORE : last_flags));
	await_words(rig, SERIES, first);
	return end_round(rig, before);
}

RIG_TEST(batching, a_lone_request_leaves_in_its_call)
{
	struct tally before, tally;

	op_works(&rig->ep, rig->remote);
	before = begin_round(rig);
	for (uint64_t value = 1; value <= SERIES; value++) {
		inject(rig, 0, value, 0);
		await_words(rig, 1, value);
		op_flush(&rig->ep, rig->remote);
	}
	tally = tally_since(rig, before);
	rig_equal(tally.late, 0);
}

RIG_TEST(batching, a_series_with_fi_more_leaves_together_in_its_last_call, .ep.selective = true)
{
	uint64_t first = 1;
	struct tally tally = send_series(rig, first, 0);

	if (!holds_batches(rig)) {
		rig_equal(tally.batched, 0);
		return;
	}
	rig_wait_for("a series that is batched and leaves in its last call",
		     tally.late || tally.batched < SERIES / 2)
		tally = send_series(rig, first += SERIES, 0);
}

RIG_TEST(batching, a_series_leaves_although_its_last_call_never_comes, .ep.selective = true)
{
	uint64_t first = 1;

	/* The second time, the service thread has stopped looking in. */
	for (int i = 0; i < 2; i++) {
		struct tally tally = send_series(rig, first += SERIES, FI_MORE);

		rig_true(holds_batches(rig) || !tally.late);
		rig_wait_for("a series that the service thread sends",
			     holds_batches(rig) && !tally.late)
			tally = send_series(rig, first += SERIES, FI_MORE);
		usleep(40000);
	}
}

static struct tally send_burst(struct rig *rig, uint64_t first)
{
	struct tally before = begin_round(rig);

	for (size_t i = 0; i < STREAM; i++)
		inject(rig, i, first + i, 0);
	await_words(rig, rig->link == RIG_TCP ? STREAM : 1, first);
	return end_round(rig, before);
}

RIG_TEST(batching, a_burst_on_tcp_is_batched_and_leaves_without_a_further_call)
{
	uint64_t first = 1;
	struct tally tally = send_burst(rig, first);

	rig_true(rig->link == RIG_TCP || !tally.late);
	rig_wait_for("a burst that is batched, and whose end the service thread sends",
		     rig->link == RIG_TCP && (!tally.late || tally.batched < STREAM / 2))
		tally = send_burst(rig, first += STREAM);
	await_words(rig, STREAM, first);
}

/* Returns how many of the requests were batched, and how many of their replies. */
static uint64_t fetch_stream(struct rig *rig, uint64_t added, uint64_t *replies)
{
	struct tally before = begin_round(rig);
	uint64_t olds = 0, earlier = rig_remote_counter(rig, rig->target, "batched");
	struct word_op adds[STREAM];

	for (size_t i = 0; i < STREAM; i++)
		op_post(&rig->ep, op_word(&adds[i], OP_FETCH, rig->remote, 0, 1));
	rig_drain(&rig->ep, STREAM);
	for (size_t i = 0; i < STREAM; i++) {
		rig_true(adds[i].result - added < STREAM);
		olds |= UINT64_C(1) << (adds[i].result - added);
	}
	rig_equal(olds, UINT64_MAX);
	*replies = rig_remote_counter(rig, rig->target, "batched") - earlier;
	return tally_since(rig, before).batched;
}

RIG_TEST(batching, a_stream_of_fetches_and_its_replies_are_batched)
{
	bool batches = rig->link == RIG_TCP || rig_lends(rig->link);
	uint64_t replies, added = 0;

	op_works(&rig->ep, rig->remote);
	rig_wait_for("a stream of which half is batched",
		     fetch_stream(rig, added, &replies) < STREAM / 2 && batches)
		added += STREAM;
	rig_true(rig->link != RIG_TCP || replies);
}
