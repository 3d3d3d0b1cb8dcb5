/* Remote CQ data. */
#include "rig/rig.h"

struct polling {
	bool found;
	struct fi_cq_err_entry entry;
};

static void poll_once(struct rig *rig, void *arg)
{
	struct polling *polling = arg;

	polling->found = rig_poll(&rig->ep, &polling->entry);
}

static struct fi_cq_err_entry next_at_target(struct rig *rig)
{
	struct polling polling = { 0 };

	rig_while(!polling.found) {
		rig_idle();
		rig_call(rig, rig->target, poll_once, &polling, sizeof(polling));
	}
	return polling.entry;
}

/* On self, the two entries share a CQ and come in either order. */
static struct fi_cq_err_entry await_both_sides(struct rig *rig, const struct op *op)
{
	struct fi_cq_err_entry first;

	if (op_is_silent(op))
		return next_at_target(rig);
	first = rig_next(&rig->ep);
	rig_ok(first.err);
	if (first.op_context == op)
		return next_at_target(rig);
	rig_equal(rig->link, RIG_SELF);
	rig_done(&rig->ep, op);
	return first;
}

static void send_data(struct rig *rig, enum op_kind kind, enum op_form form, size_t size)
{
	static uint64_t seed;
	char *buffers = rig_alloc(3 * size);
	struct op op = {
		kind,
		form,
		rig->remote,
		.size = size,
		.source = buffers,
		.compare = buffers + size,
		.result = buffers + 2 * size,
		.datatype = FI_UINT64,
		.op = kind == OP_COMPARE ? FI_CSWAP : FI_ATOMIC_WRITE,
		.flags = FI_REMOTE_CQ_DATA,
		.data = rig_random(&seed),
	};
	uint64_t expected = FI_REMOTE_CQ_DATA | (kind == OP_WRITE ? FI_RMA : FI_ATOMIC);
	struct fi_cq_err_entry entry;

	rig_note("kind %d, form %d, %zu bytes", kind, form, size);
	rig_fill(op.source, size, seed);
	rig_peek(rig, op.to, 0, op.compare, size);
	op_post(&rig->ep, &op);
	entry = await_both_sides(rig, &op);

	if (kind == OP_WRITE || kind == OP_ATOMIC)
		expected |= FI_REMOTE_WRITE;
	rig_ok(entry.err);
	rig_equal(entry.flags & expected, expected);
	rig_equal(entry.data, op.data);
	rig_true(!entry.op_context);
	rig_expect(rig, op.to, 0, op.source, size);
	free(buffers);
}

static void check_target_has_no_entry(struct rig *rig)
{
	struct polling polling;

	op_flush(&rig->ep, rig->remote);
	rig_call(rig, rig->target, poll_once, &polling, sizeof(polling));
	rig_true(!polling.found);
}

RIG_TEST(cq_data, follows_the_bytes_of_a_write)
{
	static const size_t sizes[] = { 0, 8, INJECT_SIZE, 9000, 300 * KIB };

	for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
		send_data(rig, OP_WRITE, FORM_SINGLE, sizes[i]);
		send_data(rig, OP_WRITE, FORM_MSG, sizes[i]);
		if (sizes[i] <= INJECT_SIZE)
			send_data(rig, OP_WRITE, FORM_INJECT, sizes[i]);
	}
	check_target_has_no_entry(rig);
}

RIG_TEST(cq_data, follows_the_effect_of_an_atomic)
{
	for (enum op_kind kind = OP_ATOMIC; kind < OP_KINDS; kind++)
		send_data(rig, kind, FORM_MSG, 70 * KIB);
	/* Also where the NIC would have done the operation without its data. */
	op_works(&rig->ep, rig->remote);
	for (enum op_kind kind = OP_ATOMIC; kind < OP_KINDS; kind++)
		send_data(rig, kind, FORM_MSG, sizeof(uint64_t));
	check_target_has_no_entry(rig);
}

RIG_TEST(cq_data, is_not_delivered_by_an_operation_that_fails)
{
	struct word_op word;

	op_word(&word, OP_WRITE, rig->remote, rig->remote->size, 1);
	word.op.flags = FI_REMOTE_CQ_DATA;
	op_fails(&rig->ep, &word.op, FI_EACCES);
	check_target_has_no_entry(rig);
}

RIG_TEST_ALL(cq_data, waits_for_a_target_whose_small_cq_is_unread, .ep.cq_size = 8)
{
	const uint64_t count = 1000;
	const struct rig_remote *to = rig->remote;
	bool seen[1000] = { false };

	for (uint64_t i = 0; rig->rank == 0 && i < count; i++)
		rig_post(&rig->ep, fi_inject_writedata(rig->ep.fid, &i, sizeof(i), i, to->addr,
						       to->base + i * sizeof(i), to->key));
	rig_barrier(rig);
	for (uint64_t i = 0; rig->rank == rig->target && i < count; i++) {
		struct fi_cq_err_entry entry = rig_next(&rig->ep);

		rig_ok(entry.err);
		rig_true(entry.data < count && !seen[entry.data]);
		seen[entry.data] = true;
		rig_equal(peek_word(rig, to, entry.data * sizeof(i)), entry.data);
	}
}
