/* Which requests take the fast path, and that the general path gives the same. */
#include "rig/group.h"

#define SMALL_MAX (2 * KIB)

static void check_way(struct rig *rig, struct op *op, bool fast)
{
	uint64_t before = rig_counter(&rig->ep, "slow_posts");

	op_complete(&rig->ep, op);
	rig_note("kind %d, form %d, %zu bytes", op->kind, op->form, op->size);
	rig_equal(rig_counter(&rig->ep, "slow_posts") - before, !fast);
}

#define goes(...) RIG_HERE(check_way(__VA_ARGS__))

RIG_TEST(fast_path, rma_of_one_small_buffer_takes_it)
{
	static const struct {
		size_t size, pieces;
		uint64_t flags;
		bool fast;
	} shapes[] = {
		{ 1, 0, 0, true },     { SMALL_MAX, 0, 0, true },    { SMALL_MAX + 1, 0, 0, false },
		{ WORD, 2, 0, false }, { WORD, 0, FI_FENCE, false },
	};
	char source[SMALL_MAX + 1], result[SMALL_MAX + 1];

	op_works(&rig->ep, rig->remote);
	for (size_t i = 0; i < RIG_COUNT(shapes); i++) {
		struct op op = { OP_WRITE,
				 FORM_MSG,
				 rig->remote,
				 .offset = WORD,
				 .size = shapes[i].size,
				 .source = source,
				 .result = result,
				 .flags = shapes[i].flags | FI_COMPLETION,
				 .pieces = shapes[i].pieces };

		memset(source, 'a' + (int)i, sizeof(source));
		goes(rig, &op, shapes[i].fast);
		op.kind = OP_READ;
		goes(rig, &op, shapes[i].fast);
		rig_equal(memcmp(source, result, op.size), 0);
	}
}

RIG_TEST(fast_path, adds_and_swaps_of_a_word_take_it)
{
	const struct rig_remote *to = rig->remote;
	struct word_op word;

	op_works(&rig->ep, to);
	goes(rig, op_word(&word, OP_ATOMIC, to, WORD, 5), true);
	goes(rig, op_word(&word, OP_FETCH, to, WORD, 2), true);
	rig_equal(word.result, 5);
	op_word(&word, OP_COMPARE, to, WORD, 12);
	word.compare = 7;
	goes(rig, &word.op, true);
	rig_equal(word.result, 7);
	op_word(&word, OP_FETCH, to, WORD, 1)->op = FI_BOR;
	goes(rig, &word.op, false);
	rig_equal(word.result, 12);
	rig_equal(peek_word(rig, to, WORD), 13);
}

RIG_TEST(fast_path, a_small_send_takes_it_once_there_is_credit, .senders = 1)
{
	uint64_t before;

	msg_expect(RECEIVE(.size = 8), SEND(.size = 8));
	group_flush(0);
	before = sender_count("slow_posts");
	msg_expect(RECEIVE(.size = SMALL_MAX), SEND(.size = SMALL_MAX, .call = CALL_PLAIN));
	rig_equal(sender_count("slow_posts") - before, 0);
	msg_expect(RECEIVE(.size = SMALL_MAX + 1), SEND(.size = SMALL_MAX + 1, .call = CALL_PLAIN));
	rig_equal(sender_count("slow_posts") - before, 1);
}

/* The receiver does not poll until all are posted, so it meets them in few passes. */
RIG_TEST(fast_path, a_burst_of_fetches_shares_replies_and_each_gets_its_own_result, .senders = 1)
{
	struct msg *fetches[50];
	uint64_t old, sum = 0;

	msg_done(group_fetch_add(0, 0));
	for (size_t i = 0; i < RIG_COUNT(fetches); i++)
		fetches[i] = group_fetch_add(0, i + 1);
	for (size_t i = 0; i < RIG_COUNT(fetches); i++) {
		msg_done(fetches[i]);
		memcpy(&old, fetches[i]->bytes, sizeof(old));
		rig_equal(old, sum);
		sum += i + 1;
	}
	/* The other two have no replies. */
	rig_equal(receiver_count("replies_shared") > 0,
		  group.link != RIG_SELF && group.link != RIG_RC);
}
