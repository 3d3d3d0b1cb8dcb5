/* Order bits, fences and completion levels. */
#include "rig/reference.h"

#define RMA_ORDER (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
#define ATOMIC_ORDER \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define STEPS 300
#define LARGE (72 * KIB)

/* A random operation that starts at the window's first word. */
struct step {
	struct op op;
	struct fi_rma_iov halves[2];
	char *expected;
};

/* The choices fall on both sides of each line between the NIC's path and the messages'. */
static void choose_step(struct step *step, const struct rig_remote *to, enum op_kind kind,
			uint64_t *seed)
{
	static const size_t rma_sizes[] = { WORD, WORD, WORD, 2 * WORD, 600, 600, 9000, LARGE };
	static const enum fi_op atomic_ops[] = { FI_SUM, FI_SUM, FI_BXOR, FI_ATOMIC_WRITE };
	struct op *op = &step->op;
	size_t size = rma_sizes[rig_random(seed) % (kind <= OP_READ ? RIG_COUNT(rma_sizes) : 4)];
	char *buffers = rig_alloc(4 * size);

	*op = (struct op){
		kind,
		FORM_MSG,
		to,
		.size = size,
		.source = buffers,
		.compare = buffers + size,
		.result = buffers + 2 * size,
		.datatype = FI_UINT64,
		.op = atomic_ops[rig_random(seed) % RIG_COUNT(atomic_ops)],
	};
	step->expected = buffers + 3 * size;
	rig_fill(op->source, size, rig_random(seed));
	if (kind == OP_COMPARE)
		op->op = FI_CSWAP;
	if (kind == OP_FETCH && rig_random(seed) % 4 == 0)
		op->op = FI_ATOMIC_READ;
	if (kind <= OP_READ && rig_random(seed) % 4 == 0) {
		step->halves[0] = (struct fi_rma_iov){ to->base, size / 2, to->key };
		step->halves[1] = (struct fi_rma_iov){ to->base + size / 2, size / 2, to->key };
		op->ranges = step->halves;
		op->range_count = 2;
	}
}

static void predict(struct step *step, char *model)
{
	struct op *op = &step->op;

	memcpy(op->compare, model, op->size);
	if (op->kind != OP_WRITE && op->kind != OP_ATOMIC)
		memcpy(step->expected, model, op->size);
	if (op->kind == OP_WRITE)
		memcpy(model, op->source, op->size);
	for (size_t at = 0; op->kind >= OP_ATOMIC && at < op->size; at += WORD)
		ref_apply(op->datatype, op->op, model + at, (char *)op->source + at,
			  (char *)op->compare + at);
}

/* Posts all steps before it reads a completion, from before the connection exists. */
static void check_sequential(struct rig *rig, enum op_kind first, enum op_kind last, uint64_t flags)
{
	struct step *steps = rig_alloc(STEPS * sizeof(*steps));
	char *model = rig_alloc(LARGE);
	uint64_t seed = 7;

	/* The first round meets the rkey and the loan in flight; the second has both. */
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < STEPS; i++) {
			choose_step(&steps[i], rig->remote,
				    first + rig_random(&seed) % (last - first + 1), &seed);
			steps[i].op.flags = flags;
			predict(&steps[i], model);
			op_post(&rig->ep, &steps[i].op);
		}
		rig_drain(&rig->ep, STEPS);
		for (size_t i = 0; i < STEPS; i++) {
			struct op *op = &steps[i].op;

			rig_note("round %d, step %zu, kind %d, %zu bytes", round, i, op->kind,
				 op->size);
			rig_same(op->result, steps[i].expected, op->size);
			free(op->source);
		}
	}
	op_flush(&rig->ep, rig->remote);
	rig_expect(rig, rig->remote, 0, model, LARGE);
	free(model);
	free(steps);
}

static void check_order_is_promised(const struct fi_info *info, uint64_t order)
{
	rig_equal(info->tx_attr->msg_order & order, order);
	rig_true(info->ep_attr->max_order_raw_size >= LARGE);
	rig_true(info->ep_attr->max_order_war_size >= LARGE);
	rig_true(info->ep_attr->max_order_waw_size >= LARGE);
}

RIG_TEST(order, bits_make_rma_sequential, .ep.order = RMA_ORDER)
{
	check_order_is_promised(rig->ep.info, RMA_ORDER);
	check_sequential(rig, OP_WRITE, OP_READ, 0);
}

RIG_TEST(order, bits_make_atomics_sequential, .ep.order = ATOMIC_ORDER)
{
	check_order_is_promised(rig->ep.info, ATOMIC_ORDER);
	check_sequential(rig, OP_ATOMIC, OP_COMPARE, 0);
}

RIG_TEST(order, fences_make_rma_and_atomics_sequential)
{
	check_sequential(rig, OP_WRITE, OP_COMPARE, FI_FENCE);
}

RIG_TEST(order, a_fence_holds_back_the_operations_behind_it)
{
	const size_t size = 256 * KIB;
	uint32_t *ones = rig_alloc(size);
	struct op slow = { OP_ATOMIC,	   FORM_SINGLE,		  rig->remote, .size = size,
			   .source = ones, .datatype = FI_UINT32, .op = FI_SUM };
	struct word_op fence;
	struct word_op behind;

	ones[size / sizeof(*ones) - 1] = ones[size / sizeof(*ones) - 2] = 1;
	op_works(&rig->ep, rig->remote);
	for (uint64_t round = 1; round <= 4; round++) {
		op_word(&fence, OP_WRITE, rig->remote, size, round);
		fence.op.form = FORM_MSG;
		fence.op.flags = FI_FENCE;
		op_post(&rig->ep, &slow);
		op_post(&rig->ep, &fence.op);
		op_post(&rig->ep, op_word(&behind, OP_READ, rig->remote, size - WORD, 0));
		rig_drain(&rig->ep, 3);
		rig_equal(behind.result, round << 32 | round);
	}
	free(ones);
}

static struct op delivery(struct rig *rig, enum op_kind kind, void *source, size_t size)
{
	return (struct op){ kind,
			    FORM_MSG,
			    rig->remote,
			    .size = size,
			    .source = source,
			    .datatype = FI_UINT32,
			    .op = FI_ATOMIC_WRITE,
			    .flags = FI_DELIVERY_COMPLETE };
}

RIG_TEST(delivery_complete, means_that_the_target_has_the_bytes, .shared_window = true,
	 .ep.op_flags = FI_DELIVERY_COMPLETE)
{
	static const size_t sizes[] = { 8, 600, 9000, 8, 600, 300 * KIB };
	char *source = rig_alloc(300 * KIB);

	for (size_t i = 0; i < 4 * RIG_COUNT(sizes); i++) {
		struct op op = delivery(rig, i % 2 ? OP_ATOMIC : OP_WRITE, source, sizes[i / 4]);

		/* The call without flags takes the level from op_flags. */
		op.form = i % 4 < 2 ? FORM_MSG : FORM_SINGLE;
		rig_note("kind %d, form %d, %zu bytes", op.kind, op.form, op.size);
		rig_fill(source, op.size, i);
		op_run(&rig->ep, &op);
		rig_same(rig->remote->memory, source, op.size);
	}
	free(source);
}

RIG_TEST_ALL(delivery_complete, is_not_reported_early_while_the_target_sleeps, .ranks = 2,
	     .shared_window = true)
{
	uint64_t value = 0x1122334455667788;
	struct op op = delivery(rig, OP_ATOMIC, &value, sizeof(value));
	struct fi_cq_err_entry entry;
	bool done = false;

	if (rig->rank == rig->target) {
		rig_barrier(rig);
		rig->board[0] = true;
		rig_barrier_asleep(rig);
		return;
	}

	op_flush(&rig->ep, rig->remote);
	rig_barrier(rig);
	rig_await(rig->board[0]);
	op_post(&rig->ep, &op);
	/* Long enough for the link's acknowledgement, which must not count. */
	for (int turn = 0; turn < 50 && !done; turn++) {
		usleep(1000);
		done = rig_poll(&rig->ep, &entry);
	}
	if (done)
		rig_same(rig->remote->memory, &value, sizeof(value));
	rig_barrier_asleep(rig);
	if (!done)
		entry = rig_next(&rig->ep);
	rig_ok(entry.err);
	rig_same(rig->remote->memory, &value, sizeof(value));
}
