/* Which requests take the fast path, and that the general path gives the same. */
#include <sys/mman.h>
#include "rig/group.h"

#define SMALL_MAX (2 * KIB)
#define NIC_SMALL_MAX (16 * KIB)

static uint64_t slow_posts_of(struct rig *rig, struct op *op)
{
	uint64_t before = rig_counter(&rig->ep, "slow_posts");

	op_complete(&rig->ep, op);
	return rig_counter(&rig->ep, "slow_posts") - before;
}

static void check_way(struct rig *rig, struct op *op, bool fast)
{
	bool slow = !fast || !rig_has_fast_path();

	rig_note("kind %d, form %d, %zu bytes", op->kind, op->form, op->size);
	/* On iWARP, RMA after a pause waits for a poll. */
	if (!slow && op->kind < OP_ATOMIC && rig->link == RIG_RC && rig_on_iwarp())
		rig_await(!slow_posts_of(rig, op));
	else
		rig_equal(slow_posts_of(rig, op), slow);
}

#define goes(...) RIG_HERE(check_way(__VA_ARGS__))

RIG_TEST(fast_path, rma_of_one_small_buffer_takes_it)
{
	static const struct {
		size_t size, pieces;
		uint64_t flags;
		bool fast;
	} shapes[] = {
		{ 1, 0, 0, true },
		{ SMALL_MAX, 0, 0, true },
		{ NIC_SMALL_MAX + 1, 0, 0, false },
		{ WORD, 2, 0, false },
		{ WORD, 0, FI_FENCE, false },
	};
	char source[NIC_SMALL_MAX + 1], result[NIC_SMALL_MAX + 1];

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

RIG_TEST(fast_path, an_add_that_the_nic_may_not_do_takes_it_too, .env = "FI_WEFT_ATOMICS=cpu")
{
	struct word_op word;

	op_works(&rig->ep, rig->remote);
	goes(rig, op_word(&word, OP_FETCH, rig->remote, WORD, 2), true);
	rig_equal(peek_word(rig, rig->remote, WORD), 2);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 0);
}

RIG_TEST(fast_path, a_small_send_takes_it_once_there_is_credit, .senders = 1)
{
	uint64_t before;

	msg_expect(RECEIVE(.size = 8), SEND(.size = 8));
	group_flush(0);
	before = sender_count("slow_posts");
	msg_expect(RECEIVE(.size = SMALL_MAX), SEND(.size = SMALL_MAX, .call = CALL_PLAIN));
	rig_equal(sender_count("slow_posts") - before, !rig_has_fast_path());
	msg_expect(RECEIVE(.size = SMALL_MAX + 1), SEND(.size = SMALL_MAX + 1, .call = CALL_PLAIN));
	rig_equal(sender_count("slow_posts") - before, 1 + !rig_has_fast_path());
}

/* The receiver does not poll until all are posted, so it meets them in few passes. */
/* A send that waits for an answer never takes it. */
RIG_TEST(fast_path, a_send_of_mpich_takes_it_though_delivery_is_the_default, .senders = 1,
	 .ep.op_flags = FI_DELIVERY_COMPLETE, .env = "FI_WEFT_QUIRKS=mpich")
{
	uint64_t before;

	msg_expect(RECEIVE(.size = 8), SEND(.size = 8));
	group_flush(0);
	before = sender_count("slow_posts");
	msg_expect(RECEIVE(.size = 8), SEND(.size = 8, .call = CALL_PLAIN));
	rig_equal(sender_count("slow_posts") - before, !rig_has_fast_path());
	msg_expect(RECEIVE(.size = 8), SEND(.size = 8, .flags = FI_DELIVERY_COMPLETE));
	rig_equal(sender_count("slow_posts") - before, 1 + !rig_has_fast_path());
}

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
	/* The other two links have no replies, and only the target's fast path shares them. */
	rig_equal(receiver_count("replies_shared") > 0,
		  rig_has_fast_path() && group.link != RIG_SELF && !rig_lends(group.link));
}

#define STEPS 180
/* The part of the window that the steps use. */
#define AREA (2 * SMALL_MAX)

/* All that a program can see of one step. Bytes are summed up by a hash. */
struct outcome {
	uint64_t entries, err, flags, len, olen, data, tag;
	uint64_t buffer, window;
};

struct transcript {
	bool fast_path;
	struct outcome outcome[STEPS];
	uint64_t slow_accesses, slow_sends;
};

static uint64_t hash(const void *bytes, size_t size)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < size; i++)
		sum = 31 * sum + ((const uint8_t *)bytes)[i];
	return sum;
}

static void note_entry(struct outcome *outcome, const struct fi_cq_err_entry *entry)
{
	outcome->entries++;
	outcome->err += entry->err;
	outcome->flags += entry->flags;
	if (!(entry->flags & FI_RECV))
		return;
	outcome->len = entry->len;
	outcome->olen = entry->olen;
	outcome->data = entry->flags & FI_REMOTE_CQ_DATA ? entry->data : 0;
	outcome->tag = entry->flags & FI_TAGGED ? entry->tag : 0;
}

/* Some are misaligned, and some are refused: for their key, for their range or for want of a right. */
static void choose_access(struct op *op, const struct rig_remote regions[3], uint64_t *seed)
{
	op->kind = rig_random(seed) % OP_KINDS;
	op->form = rig_random(seed) % OP_FORMS;
	op->to = &regions[rig_random(seed) % 2 ? 0 : rig_random(seed) % 3];
	op->size = op->kind > OP_READ ? WORD : 1 + rig_random(seed) % INJECT_SIZE;
	op->offset = rig_random(seed) % 8 ? rig_random(seed) % 4 * 60 : op->to->size - op->size + 1;
	op->datatype = FI_UINT64;
	op->op = op->kind == OP_COMPARE ? FI_CSWAP : FI_SUM;
}

/* Returns whether it took the general path. */
static bool step_access(struct outcome *outcome, const struct rig_remote regions[3], uint64_t *seed)
{
	char source[INJECT_SIZE], compare[WORD] = "", result[INJECT_SIZE] = "";
	struct op op = { .source = source, .compare = compare, .result = result };
	uint64_t slow = sender_count("slow_posts");
	struct rig_ep *ep = group.sender->ep;
	struct fi_cq_err_entry entry;
	struct word_op fence;

	choose_access(&op, regions, seed);
	rig_fill(source, op.size, *seed);
	if (op.offset < AREA / 2 && rig_random(seed) % 2)
		memcpy(compare, group.receiver->window.memory + op.offset, WORD);
	rig_sync();
	op_post(ep, &op);
	slow = sender_count("slow_posts") - slow;

	/* An inject has an entry only if it fails, which is known by the end of this. */
	op_word(&fence, OP_READ, regions, 0, 0)->form = FORM_MSG;
	fence.op.flags = FI_FENCE;
	op_post(ep, &fence.op);
	while ((entry = rig_next(ep)).op_context != &fence)
		note_entry(outcome, &entry);
	rig_sync();
	outcome->buffer = hash(result, sizeof(result));
	return slow;
}

/* The receive comes first or last, and may be too short. */
static bool step_message(struct outcome *outcome, uint64_t *seed)
{
	struct msg send = { .size = rig_random(seed) % INJECT_SIZE, .data = *seed },
		   receive = { 0 };
	struct msg *sent, *posted = NULL;
	uint64_t slow;

	send.call = (enum msg_call[]){ CALL_MSG, CALL_PLAIN, CALL_DATA, CALL_INJECT,
				       CALL_INJECT_DATA }[rig_random(seed) % 5];
	send.untagged = receive.untagged = rig_random(seed) % 2;
	send.tag = receive.tag = rig_random(seed) & ANY_TAG;
	receive.call = rig_random(seed) % 2 ? CALL_MSG : CALL_PLAIN;
	receive.size = rig_random(seed) % (2 * (uint64_t)INJECT_SIZE);
	if (rig_random(seed) % 2)
		posted = msg_receive(receive);
	slow = sender_count("slow_posts");
	sent = msg_send(send);
	slow = sender_count("slow_posts") - slow;
	group_flush(0);
	posted = posted ?: msg_receive(receive);
	msg_await_entries(posted, 1);
	note_entry(outcome, &posted->entry->cq);
	if (send.call < CALL_INJECT)
		msg_await_entries(sent, 1);
	for (size_t i = 0; i < sent->entries; i++)
		note_entry(outcome, &sent->entry[i].cq);
	outcome->buffer = hash(posted->bytes, posted->size + MSG_GUARD);
	return slow;
}

static void record(struct rig *rig)
{
	struct transcript *transcript = (struct transcript *)rig->options.arg;
	struct rig_remote regions[3] = { group.sender->to, group.sender->to };
	struct rig_region readable;
	uint64_t seed = 1;

	rig_region_open(
		&readable, group.receiver,
		(struct rig_region_options){ AREA, FI_REMOTE_READ, .memory = regions->memory });
	regions[1].key = 0xbad;
	regions[2] = rig_region_describe(&readable);
	regions[2].addr = regions->addr;
	for (struct outcome *outcome = transcript->outcome; outcome < transcript->outcome + STEPS;
	     outcome++) {
		rig_note("step %td", outcome - transcript->outcome);
		if ((outcome - transcript->outcome) % 3)
			transcript->slow_accesses += step_access(outcome, regions, &seed);
		else
			transcript->slow_sends += step_message(outcome, &seed);
		outcome->window = hash(group.receiver->window.memory, AREA);
	}
	rig_region_close(&readable);
}

static void choose_plugin(struct rig *rig)
{
	const struct transcript *transcript = rig->options.arg;

	setenv("FI_PROVIDER_PATH", transcript->fast_path ? RIG_PROVIDER_PATH : RIG_NO_FAST_PATH, 1);
}

Test(fast_path, and_the_general_path_give_the_same_results)
{
	struct transcript *slow = mmap(NULL, 2 * sizeof(*slow), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct transcript *fast = slow + 1;

	cr_assert_neq(slow, MAP_FAILED);
	fast->fast_path = true;
	for (struct transcript *each = slow; each <= fast; each++)
		rig_run(&(struct rig_options){ .senders = 1,
					       .prepare = choose_plugin,
					       .arg = each },
			record);

	cr_assert_eq(slow->slow_sends, STEPS / 3, "the switch has left sends on the fast path");
	cr_assert_eq(slow->slow_accesses, STEPS - STEPS / 3, "the switch has left accesses on it");
	cr_assert_lt(fast->slow_sends, slow->slow_sends / 4, "few sends took the fast path");
	cr_assert_lt(fast->slow_accesses, slow->slow_accesses * 3 / 4, "few accesses took it");
	for (size_t step = 0; step < STEPS; step++)
		cr_assert_arr_eq(&fast->outcome[step], &slow->outcome[step], sizeof(struct outcome),
				 "the paths differ at step %zu", step);
}
