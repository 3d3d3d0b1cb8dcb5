/* Which path each operation takes, by the counters. */
#include "rig/rig.h"

enum path {
	DIRECT,
	MESSAGE,
	NIC,
	PATHS
};

static const char *const counters[][PATHS] = {
	{ "rma_direct", "rma_message", "rma_nic" },
	{ "atomic_direct", "atomic_message", "atomic_nic" },
};

/* The caller names the path for rc. On private memory, shm differs from tcp only in large RMA. */
static void check_path(struct rig *rig, struct op *op, enum path on_rc)
{
	bool copied = rig->single_copy && op->kind < OP_ATOMIC && op->size >= 16 * KIB;
	uint64_t copies = rig_counter(&rig->ep, "single_copies");
	const enum path by_link[] = { [RIG_SELF] = DIRECT,
				      [RIG_SHM] = copied ? DIRECT : MESSAGE,
				      [RIG_TCP] = MESSAGE,
				      [RIG_RC] = op->kind >= OP_ATOMIC && rig_on_iwarp() ? MESSAGE :
											   on_rc,
				      [RIG_UD] = MESSAGE };
	const char *const *names = counters[op->kind >= OP_ATOMIC];
	uint64_t before[PATHS];

	for (enum path path = 0; path < PATHS; path++)
		before[path] = rig_counter(&rig->ep, names[path]);
	op_complete(&rig->ep, op);
	/* On iWARP a silent one may wait for a poll, behind a write that followed a pause. */
	if (rig_on_iwarp())
		rig_await(rig_counter(&rig->ep, names[by_link[rig->link]]) >
			  before[by_link[rig->link]]);
	for (enum path path = 0; path < PATHS; path++) {
		rig_note("%s, kind %d, form %d, %zu bytes", names[path], op->kind, op->form,
			 op->size);
		rig_equal(rig_counter(&rig->ep, names[path]) - before[path],
			  path == by_link[rig->link]);
	}
	rig_equal(rig_counter(&rig->ep, "single_copies") - copies, copied);
}

#define takes(...) RIG_HERE(check_path(__VA_ARGS__))

RIG_TEST(paths, rma_goes_to_the_nic_once_the_rkey_is_known)
{
	static const size_t sizes[] = { 1, INJECT_SIZE, 9000, 16 * KIB - 1, 16 * KIB, 300 * KIB };
	const struct rig_remote *to = rig->remote;
	const struct fi_rma_iov ranges[] = { { 0, 4, to->key }, { 64, 4, to->key } };
	char *buffer = rig_alloc(300 * KIB);
	struct op op = { OP_WRITE, FORM_SINGLE, to, .size = 8, .source = buffer, .result = buffer };

	takes(rig, &op, MESSAGE);
	rig_equal(rig_remote_counter(rig, rig->target, "descriptions"),
		  rig->link == RIG_RC || rig->link == RIG_SHM);
	for (op.kind = OP_WRITE; op.kind <= OP_READ; op.kind++) {
		for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
			op.size = sizes[i];
			for (op.form = 0; op.form < FORM_INJECT; op.form++)
				takes(rig, &op, NIC);
		}
		op.form = FORM_MSG;
		op.size = 0;
		takes(rig, &op, MESSAGE);
		op.size = 8;
		op.ranges = ranges;
		op.range_count = RIG_COUNT(ranges);
		takes(rig, &op, MESSAGE);
		op.ranges = NULL;
	}
	op.kind = OP_WRITE;
	op.form = FORM_INJECT;
	takes(rig, &op, NIC);
	op.flags = FI_REMOTE_CQ_DATA;
	takes(rig, &op, MESSAGE);

	rig_equal(rig_counter(&rig->ep, "peers_shm"), rig->link == RIG_SHM);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), rig->link == RIG_TCP);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), rig->link == RIG_RC);
	rig_equal(rig_counter(&rig->ep, "peers_ud"), rig->link == RIG_UD);
	rig_equal(rig_counter(&rig->ep, "qp_created"), rig->link == RIG_RC);
	free(buffer);
}

RIG_TEST(paths, a_large_first_access_asks_and_then_uses_the_nic)
{
	char *buffer = rig_alloc(64 * KIB);
	struct op op = { OP_WRITE,	   FORM_SINGLE,	     rig->remote,
			 .size = 64 * KIB, .source = buffer, .result = buffer };
	struct rig_remote other =
		rig_remote_open(rig, rig->target, (struct rig_region_options){ 0 });

	takes(rig, &op, NIC);
	op.kind = OP_READ;
	op.to = &other;
	takes(rig, &op, NIC);
	rig_remote_close(rig, &other);
	free(buffer);
}

RIG_TEST(paths, adds_swaps_and_reads_of_a_word_go_to_the_nic_once_it_is_lent)
{
	const struct rig_remote *to = rig->remote;
	struct word_op word;
	uint64_t looped;

	takes(rig, op_word(&word, OP_FETCH, to, 0, 1), MESSAGE);
	rig_equal(rig_remote_counter(rig, rig->target, "loans"), rig_lends(rig->link));
	/* The add that brought the loan may itself have gone through the loopback. */
	looped = rig_remote_counter(rig, rig->target, "atomic_loopback");
	for (enum op_kind kind = OP_ATOMIC; kind < OP_KINDS; kind++) {
		for (enum op_form form = 0; form < OP_FORMS; form++) {
			op_word(&word, kind, to, 8, 1)->form = form;
			word.op.datatype = form % 2 ? FI_INT64 : FI_UINT64;
			takes(rig, &word.op, NIC);
		}
	}
	op_word(&word, OP_FETCH, to, 0, 0)->op = FI_ATOMIC_READ;
	takes(rig, &word.op, NIC);
	rig_equal(word.result, 1);
	word.op.datatype = FI_DOUBLE;
	takes(rig, &word.op, NIC);
	rig_equal(rig_remote_counter(rig, rig->target, "atomic_loopback"), looped);

	op_word(&word, OP_FETCH, to, 0, 1)->op = FI_BXOR;
	takes(rig, &word.op, MESSAGE);
	rig_equal(rig_remote_counter(rig, rig->target, "atomic_loopback") - looped,
		  rig_lends(rig->link));
	op_word(&word, OP_FETCH, to, 0, 1)->datatype = FI_DOUBLE;
	takes(rig, &word.op, MESSAGE);
	op_word(&word, OP_COMPARE, to, 0, 1)->op = FI_CSWAP_NE;
	takes(rig, &word.op, MESSAGE);
	op_word(&word, OP_FETCH, to, 16, 1)->datatype = FI_UINT32;
	takes(rig, &word.op, MESSAGE);
	takes(rig, op_word(&word, OP_FETCH, to, 36, 1), MESSAGE);
}

RIG_TEST(paths, an_endpoint_reaches_itself_directly_whatever_the_link, .ranks = 1)
{
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, "rma_direct"), 2);
	rig_equal(rig_counter(&rig->ep, "atomic_direct"), 2);
	rig_equal(rig_counter(&rig->ep, "peers_self"), 1);
	rig_equal(rig_counter(&rig->ep, "peers_shm") + rig_counter(&rig->ep, "peers_tcp") +
			  rig_counter(&rig->ep, "peers_rc") + rig_counter(&rig->ep, "peers_ud"),
		  0);
}
