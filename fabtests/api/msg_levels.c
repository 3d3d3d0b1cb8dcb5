/* When a send completes, whether it says so, and how it is ordered with RMA. */
#include "rig/group.h"

/* Long enough for a wrong completion to show itself. No right one depends on it. */
#define IDLE_POLLS 300

/* The service thread may run the receiver for a timer or a repeated packet, so the send may end. */
static void poll_sender_alone(const struct sender *sender, size_t size)
{
	for (int i = 0; i < IDLE_POLLS; i++) {
		if (fi_cq_read(sender->ep->cq, NULL, 0) != -FI_EAGAIN)
			rig_equal(receiver_count("unexpected_bytes"), size);
	}
}

RIG_TEST(msg_levels, each_frees_the_buffer, .senders = 1)
{
	const uint64_t levels[] = { 0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
				    FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };

	for (size_t i = 0; i < SIZE_CLASSES * RIG_COUNT(levels); i++) {
		size_t size = group.sizes[i % SIZE_CLASSES];
		struct msg *original = msg_new_source((struct msg){ .size = size });
		struct msg *posted = RECEIVE(.size = size);
		char *copy = msg_new_blank((struct msg){ .size = size })->bytes;

		rig_note("%zu bytes at level %zu", size, i / SIZE_CLASSES);
		msg_done(SEND(.size = size, .bytes = memcpy(copy, original->bytes, size),
			      .flags = levels[i / SIZE_CLASSES]));
		memset(copy, 0, size);
		msg_expect(posted, original);
	}
}

RIG_TEST(msg_levels, transmit_and_delivery_wait_for_the_peer_but_not_for_a_match, .senders = 2)
{
	const uint64_t levels[] = { FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE };

	for (size_t i = 0; i < 2 * RIG_COUNT(levels); i++) {
		int sender = (int)(i % 2);
		struct msg *sent = SEND(.sender = sender, .size = 100);

		/* The connection and the credit are there after this. */
		msg_expect(RECEIVE(.size = 100), sent);
		msg_done(sent);
		sent = SEND(.sender = sender, .size = 100, .flags = levels[i / 2]);
		if (group.sender[sender].ep != group.receiver)
			poll_sender_alone(&group.sender[sender], 100);
		msg_done(sent);
		rig_equal(receiver_count("unexpected_bytes"), 100);
		msg_expect(RECEIVE(.size = 100), sent);
	}
}

RIG_TEST(msg_levels, match_waits_for_a_receive, .senders = 1, .ep.op_flags = FI_MATCH_COMPLETE)
{
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		size_t size = group.sizes[i];
		struct msg *by_default = SEND(.call = CALL_PLAIN, .size = size);
		struct msg *by_flag = SEND(.size = size, .flags = FI_MATCH_COMPLETE);
		struct msg *weaker = SEND(.size = 8);

		/* A call's own flags replace the endpoint's. */
		msg_done(weaker);
		group_flush(0);
		rig_equal(by_default->entries + by_flag->entries, 0);
		msg_expect(RECEIVE(.size = size), by_default);
		msg_done(by_default);
		group_flush(0);
		rig_equal(by_flag->entries, 0);
		msg_expect(RECEIVE(.size = size), by_flag);
		msg_done(by_flag);
		msg_expect(RECEIVE(.size = 8), weaker);
	}
}

/* The first round is posted before there is a connection or credit. */
static void check_injects(void)
{
	size_t size = group.sender->ep->info->tx_attr->inject_size;
	const struct msg kinds[] = {
		{ .call = CALL_INJECT, .size = size },
		{ .call = CALL_INJECT_DATA, .size = 8, .data = 3 },
		{ .flags = FI_INJECT, .size = size },
		{ .flags = FI_INJECT | FI_MATCH_COMPLETE, .size = 20 },
		{ .flags = FI_INJECT | FI_MORE, .size = 1 },
	};

	for (int round = 0; round < 2; round++) {
		struct msg *sent[RIG_COUNT(kinds)];

		for (size_t i = 0; i < RIG_COUNT(kinds); i++) {
			struct msg spec = kinds[i];
			char *original = msg_new_source(spec)->bytes;

			spec.bytes = memcpy(msg_new_blank(spec)->bytes, original, spec.size);
			sent[i] = msg_send(spec);
			memset(spec.bytes, 0, spec.size);
			sent[i]->bytes = original;
		}
		group_flush(0);
		for (size_t i = 0; i < RIG_COUNT(kinds); i++) {
			msg_expect(RECEIVE(.size = size), sent[i]);
			if (kinds[i].flags)
				msg_done(sent[i]);
		}
	}
}

RIG_TEST(msg_inject, frees_the_buffer_at_once, .senders = 1, .ep.op_flags = FI_COMPLETION)
{
	check_injects();
}

RIG_TEST(msg_inject, frees_the_buffer_at_once_when_the_payload_is_held, .senders = 1,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=0")
{
	check_injects();
	rig_equal(sender_count("sends_held"), 10);
}

RIG_TEST(msg_selective, reports_only_what_asks_or_fails, .senders = 1, .ep.selective = true)
{
	for (size_t i = 1; i < SIZE_CLASSES; i++) {
		size_t size = group.sizes[i];
		struct msg *silent = RECEIVE(.size = size, .ended = true);
		struct msg *loud = RECEIVE(.size = size, .flags = FI_COMPLETION);
		struct msg *cut = RECEIVE(.call = CALL_PLAIN, .size = size - 1);
		struct msg *cancelled = RECEIVE(.size = size, .tag = 1);
		struct msg *first = SEND(.size = size, .flags = FI_COMPLETION | FI_MATCH_COMPLETE);

		msg_done(first);
		rig_same(silent->bytes, first->bytes, size);
		msg_expect(loud, SEND(.size = size, .flags = FI_DELIVERY_COMPLETE, .ended = true));
		msg_expect(cut, SEND(.call = CALL_PLAIN, .size = size, .ended = true));
		rig_ok(fi_cancel(&group.receiver->fid->fid, cancelled));
		msg_failed(cancelled, FI_ECANCELED);
	}
}

RIG_TEST(msg_selective, takes_the_endpoints_flags_only_where_a_call_has_none, .senders = 1,
	 .ep.selective = true, .ep.op_flags = FI_COMPLETION)
{
	uint64_t flags = FI_RECV | FI_COMPLETION;

	rig_ok(fi_control(&group.receiver->fid->fid, FI_SETOPSFLAG, &flags));
	for (enum msg_call call = 0; call < MSG_CALLS; call++) {
		bool loud = call == CALL_PLAIN || call == CALL_VECTOR || call == CALL_DATA;
		struct msg *sent = SEND(.call = call, .size = 8, .ended = !loud);

		msg_expect(RECEIVE(.call = call % 2 ? CALL_PLAIN : CALL_VECTOR, .size = 8), sent);
		if (loud)
			msg_done(sent);
	}
}

RIG_TEST(msg_selective, leaves_counters_one_count_for_each_message, .senders = 1,
	 .ep.selective = true)
{
	struct fid_cntr *sends = group_counter(group.sender->ep, FI_SEND);
	struct fid_cntr *receives = group_counter(group.receiver, FI_RECV);
	const uint64_t count = SIZE_CLASSES + 1;
	struct msg *cut;

	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		SEND(.size = group.sizes[i], .ended = true);
		RECEIVE(.size = group.sizes[i], .ended = true);
	}
	SEND(.call = CALL_INJECT, .size = 8);
	RECEIVE(.size = 8, .ended = true);
	/* Reading the counters is all that drives progress here. */
	rig_while(fi_cntr_read(sends) + fi_cntr_read(receives) < 2 * count)
		;

	cut = RECEIVE(.size = 8);
	msg_expect(cut, SEND(.size = MSG_STREAMED, .ended = true));
	group_flush(0);
	cntr_await(sends, count + 2);
	rig_equal(fi_cntr_readerr(sends), 0);
	cntr_await(receives, count + 1);
	cntr_await_errors(receives, 1);
}

RIG_TEST(msg_levels, a_small_queue_loses_no_entry, .senders = 1, .ep.cq_size = 4)
{
	struct msg *sent[200], *posted[RIG_COUNT(sent)];

	for (size_t i = 0; i < RIG_COUNT(sent); i++) {
		posted[i] = RECEIVE(.size = 8);
		sent[i] = SEND(.size = 8);
		rig_idle();
	}
	for (size_t i = 0; i < RIG_COUNT(sent); i++) {
		msg_expect(posted[i], sent[i]);
		msg_done(sent[i]);
	}
}

/* The later rounds have the region's rkey and its loan, and so use the NIC on rc. */
static void check_send_after_writes(uint64_t flags)
{
	const char *window = group.receiver->window.memory;

	for (uint64_t round = 0; round < 3 * (uint64_t)SIZE_CLASSES; round++) {
		size_t size = 8 + group.sizes[round % SIZE_CLASSES];
		struct msg *posted = RECEIVE(.size = 8);
		struct msg *write = group_write(8, size, 0);
		struct msg *add = group_fetch_add(0, 1);

		msg_expect(posted, SEND(.size = 8, .flags = flags));
		rig_same(window + 8, write->bytes, size);
		rig_equal(*(const uint64_t *)window, round + 1);
		msg_done(write);
		msg_done(add);
	}
	rig_equal(sender_count("rma_nic") > 0, group.link == RIG_RC);
}

RIG_TEST(msg_order, send_after_write_shows_the_written_bytes, .senders = 1,
	 .ep.order = FI_ORDER_SAW)
{
	check_send_after_writes(0);
}

RIG_TEST(msg_order, a_fenced_send_shows_the_written_bytes, .senders = 1)
{
	check_send_after_writes(FI_FENCE);
}

RIG_TEST(msg_order, a_fenced_write_completes_after_earlier_sends_are_delivered, .senders = 1)
{
	for (size_t i = 0; i < 2 * (size_t)SIZE_CLASSES; i++) {
		size_t size = group.sizes[i / 2];
		struct msg *posted = RECEIVE(.size = size);
		struct msg *sent = SEND(.size = size);

		rig_note("%zu bytes", size);
		msg_done(group_write(0, 8, FI_FENCE | FI_DELIVERY_COMPLETE));
		rig_same(posted->bytes, sent->bytes, size);
		msg_expect(posted, sent);
	}
}

RIG_TEST(msg_order, a_fence_holds_later_sends_behind_an_unmatched_rendezvous, .senders = 1)
{
	struct msg *large = SEND(.size = MSG_PINNED, .tag = 1);
	struct msg *posted[] = { RECEIVE(.size = 8), RECEIVE(.size = 8) };
	struct msg *fenced, *later;

	group_flush(0);
	fenced = SEND(.size = 8, .flags = FI_FENCE);
	later = SEND(.size = 8);
	for (int i = 0; i < IDLE_POLLS; i++)
		group_poll();
	rig_equal(posted[0]->entries + posted[1]->entries + fenced->entries, 0);
	msg_expect(RECEIVE(.size = MSG_PINNED, .tag = 1), large);
	msg_expect(posted[0], fenced);
	msg_expect(posted[1], later);
}
