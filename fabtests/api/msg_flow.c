/* Flow control: unmatched messages stay within the limit, and hold nothing up. */
#include "rig/group.h"

#define FLOOD_TAG 1
#define BATCH 64

struct flood {
	int sender;
	size_t size, count;
	char *pattern; /* each message starts one byte further in */
	struct msg **sent;
};

static struct flood flood_new(int sender, size_t size, size_t count)
{
	return (struct flood){
		.sender = sender,
		.size = size,
		.pattern = msg_new_source((struct msg){ .size = size + count })->bytes,
		.sent = (struct msg **)rig_alloc(count * sizeof(struct msg *)),
	};
}

static void flood_send(struct flood *flood, size_t count, size_t limit)
{
	for (size_t end = flood->count + count; flood->count < end; flood->count++) {
		flood->sent[flood->count] =
			SEND(.call = CALL_DATA, .sender = flood->sender, .size = flood->size,
			     .bytes = flood->pattern + flood->count, .tag = FLOOD_TAG,
			     .data = flood->count);
		if (flood->count % BATCH == 0)
			rig_true(receiver_count("unexpected_bytes") <= limit);
	}
	group_flush(flood->sender);
	rig_true(receiver_count("unexpected_bytes") <= limit);
}

static void flood_receive(struct flood *flood)
{
	char *buffers = msg_new_blank((struct msg){ .size = BATCH * flood->size })->bytes;
	struct msg *posted[BATCH];

	for (size_t i = 0; i < flood->count + BATCH; i++) {
		if (i >= BATCH) {
			msg_expect(posted[i % BATCH], flood->sent[i - BATCH]);
			msg_done(flood->sent[i - BATCH]);
		}
		if (i < flood->count)
			posted[i % BATCH] = RECEIVE(.size = flood->size, .tag = FLOOD_TAG,
						    .bytes = buffers + i % BATCH * flood->size,
						    .from = &group.sender[flood->sender]);
	}
	free((void *)flood->sent);
}

static void check_nothing_is_blocked(void)
{
	const char *window = group.receiver->window.memory;
	uint64_t word = *(const uint64_t *)window;
	struct msg *write, *read, *add;

	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		struct msg *posted = RECEIVE(.size = group.sizes[i], .tag = UINT32_MAX);
		struct msg *sent = SEND(.size = group.sizes[i], .tag = UINT32_MAX);

		msg_expect(posted, sent);
		msg_done(sent);
	}
	write = group_write(8, MSG_STREAMED, FI_DELIVERY_COMPLETE);
	msg_done(write);
	read = group_read(8, MSG_STREAMED);
	msg_done(read);
	rig_same(read->bytes, write->bytes, MSG_STREAMED);
	add = group_fetch_add(0, 1);
	msg_done(add);
	rig_same(add->bytes, &word, sizeof(word));
	rig_equal(*(const uint64_t *)window, word + 1);
}

RIG_TEST(msg_flow, a_flood_stays_within_the_default_limit_and_arrives_in_order, .senders = 1)
{
	const size_t limit = 64 << 20, fitting = limit / group.eager_max;
	struct flood flood = flood_new(0, group.eager_max, fitting + 200);
	uint64_t held;

	rig_equal(group.receiver->info->rx_attr->total_buffered_recv, limit);
	flood_send(&flood, fitting + 200, limit);
	rig_true(receiver_count("unexpected_bytes") > limit / 2);
	rig_true(sender_count("sends_held") >= 200);
	check_nothing_is_blocked();
	flood_receive(&flood);
	rig_equal(receiver_count("unexpected_bytes"), 0);

	/* The sender learns from the answer to its next held message that there is room again. */
	check_nothing_is_blocked();
	held = sender_count("sends_held");
	check_nothing_is_blocked();
	rig_equal(sender_count("sends_held"), held);
}

/* All are posted before any completes, so this also passes the size of the transmit queue. */
RIG_TEST(msg_flow, a_limit_of_zero_keeps_no_payload, .senders = 1,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=0", .ep.order = FI_ORDER_WAS)
{
	size_t count = group.sender->ep->info->tx_attr->size + 100;
	struct flood flood = flood_new(0, 16, count);

	flood_send(&flood, count, 0);
	rig_equal(sender_count("sends_held"), count);
	rig_equal(receiver_count("unexpected"), count);
	check_nothing_is_blocked();
	flood_receive(&flood);
}

RIG_TEST(msg_flow, a_large_unmatched_message_blocks_nothing, .senders = 1,
	 .ep.order = FI_ORDER_RAS | FI_ORDER_WAS | FI_ORDER_SAW | FI_ORDER_SAR)
{
	struct msg *sent[] = { SEND(.size = 4 << 20), SEND(.size = MSG_STREAMED) };

	check_nothing_is_blocked();
	rig_equal(receiver_count("unexpected_bytes"), 0);
	for (size_t i = 0; i < RIG_COUNT(sent); i++) {
		rig_equal(sent[i]->entries, 0);
		msg_expect(RECEIVE(.size = sent[i]->size), sent[i]);
		msg_done(sent[i]);
	}
}

RIG_TEST(msg_flow, a_crowd_of_unmatched_messages_blocks_nothing_and_is_found_newest_first,
	 .senders = 1, .ep.caps = FI_DIRECTED_RECV)
{
	const size_t count = group_many();
	struct msg **sent = (struct msg **)rig_alloc(count * sizeof(struct msg *));

	for (size_t i = 0; i < count; i++)
		sent[i] = SEND(.call = CALL_INJECT, .size = 8, .tag = i << 32);
	check_nothing_is_blocked();
	rig_equal(receiver_count("unexpected"), count);
	rig_equal(receiver_count("unexpected_bytes"), 8 * count);
	for (size_t i = count; i--;)
		RECEIVE(.size = 8, .tag = i << 32, .from = i % 2 ? group.sender : NULL);
	/* The group lists its operations newest first. */
	for (struct msg *posted = group.msgs, **next = sent; next < sent + count; next++) {
		msg_expect(posted, *next);
		posted = posted->next;
	}
	rig_equal(receiver_count("unexpected_bytes"), 0);
	free((void *)sent);
}

RIG_TEST(msg_flow, several_senders_share_a_small_limit, .senders = 4,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=100K", .ep.caps = FI_DIRECTED_RECV)
{
	const size_t limit = 100 << 10, rounds = 6, burst = 20;
	struct flood floods[4];

	for (int i = 0; i < group.senders; i++)
		floods[i] = flood_new(i, 1000 + 500 * (size_t)i, rounds * burst);
	for (size_t round = 0; round < rounds; round++)
		for (int i = 0; i < group.senders; i++)
			flood_send(&floods[i], burst, limit);
	check_nothing_is_blocked();
	for (int i = group.senders - 1; i >= 0; i--) {
		rig_true(rig_counter(group.sender[i].ep, "sends_held") > 0);
		flood_receive(&floods[i]);
	}
	rig_equal(receiver_count("unexpected_bytes"), 0);
}

static void say_one_word(int sender)
{
	struct msg *posted = RECEIVE(.size = 8);

	msg_expect(posted, SEND(.sender = sender, .size = 8));
}

/* Between them, the others are granted over half of the limit and use none of it. */
static void check_first_sender_gets_the_limit(void)
{
	const size_t limit = 256 << 10, bursts = 40, burst = 8;
	struct flood flood = flood_new(0, 1024, bursts * burst);

	for (size_t i = 0; i < bursts; i++)
		flood_send(&flood, burst, limit);
	rig_true(receiver_count("unexpected_bytes") > limit / 8 * 7);
	flood_receive(&flood);
}

RIG_TEST(msg_flow, idle_senders_give_their_credit_back, .senders = 5,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=256K")
{
	for (int i = 1; i < group.senders; i++)
		say_one_word(i);
	check_first_sender_gets_the_limit();
	for (int i = 1; i < group.senders; i++)
		say_one_word(i);
}

RIG_TEST(msg_flow, lost_senders_give_their_credit_back, .senders = 5,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=256K")
{
	for (int i = 1; i < group.senders; i++) {
		say_one_word(i);
		group_flush(i);
		rig_ep_close(group.sender[i].ep);
	}
	rig_while(receiver_count("peers_lost") < 4)
		group_poll();
	check_first_sender_gets_the_limit();
}
