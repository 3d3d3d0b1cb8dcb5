/* An operation that is refused fails alone. */
#include "rig/rig.h"
#include "rig/reference.h"

#define REGION_SIZE (128 * KIB)
#define NEIGHBOURS 6
#define UNUSED_KEY 0xbad

/* Posts the operation amid adds to the window's last word, each of which must count once. */
static void check_fails_alone(struct rig *rig, struct op *op, int err)
{
	const size_t offset = rig->remote->size - WORD;
	uint64_t before = peek_word(rig, rig->remote, offset);
	struct word_op adds[NEIGHBOURS];
	int failures = 0;

	for (size_t i = 0; i < NEIGHBOURS; i++) {
		if (i == NEIGHBOURS / 2)
			op_start(&rig->ep, op);
		op_start(&rig->ep, op_word(&adds[i], OP_FETCH, rig->remote, offset, 1));
	}
	for (size_t i = 0; i <= NEIGHBOURS; i++) {
		struct fi_cq_err_entry entry = rig_next_entry(&rig->ep);
		bool is_culprit = entry.op_context == (op_is_silent(op) ? NULL : op);

		rig_equal(entry.err, is_culprit ? err : 0);
		failures += is_culprit;
	}
	op_finish(op);
	rig_equal(failures, 1);
	rig_equal(peek_word(rig, rig->remote, offset), before + NEIGHBOURS);
}

/* Tries a small operation in two forms, and a large one. They end at the given offset. */
static void check_kind_fails(struct rig *rig, enum op_kind kind, const struct rig_remote *to,
			     size_t end, int err)
{
	static const struct op shapes[] = {
		{ .form = FORM_SINGLE, .size = WORD },
		{ .form = FORM_INJECT, .size = WORD },
		{ .form = FORM_MSG, .size = 72 * KIB, .pieces = 2 },
	};
	char *buffers = rig_alloc(3 * REGION_SIZE);

	rig_fill(buffers, REGION_SIZE, 1);
	for (size_t i = 0; i < RIG_COUNT(shapes); i++) {
		struct op op = shapes[i];

		op.kind = kind;
		op.to = to;
		op.offset = end - op.size;
		op.source = buffers;
		op.compare = buffers + REGION_SIZE;
		op.result = buffers + 2 * REGION_SIZE;
		op.datatype = FI_UINT64;
		op.op = kind == OP_COMPARE ? FI_CSWAP : FI_SUM;
		rig_note("kind %d, form %d, %zu bytes ending at %zu", kind, op.form, op.size, end);
		check_fails_alone(rig, &op, err);
	}
	free(buffers);
}

static void check_all_kinds_fail(struct rig *rig, const struct rig_remote *to, size_t end, int err)
{
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
		check_kind_fails(rig, kind, to, end, err);
}

static void check_untouched(struct rig *rig, const struct rig_remote *remote, size_t size)
{
	char *zeros = rig_alloc(size);

	op_flush(&rig->ep, rig->remote);
	rig_expect(rig, remote, 0, zeros, size);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
	free(zeros);
}

/* A region over the start of the window, so that a store past its end shows. */
static struct rig_remote open_region(struct rig *rig, uint64_t access)
{
	struct rig_region_options options = { REGION_SIZE, access, .memory = rig->remote->memory };

	return rig_remote_open(rig, rig->target, options);
}

RIG_TEST(errors, a_wrong_key_is_rejected)
{
	struct rig_remote wrong = *rig->remote;

	wrong.key = UNUSED_KEY;
	RIG_HERE(check_all_kinds_fail(rig, &wrong, REGION_SIZE, FI_EKEYREJECTED));
	wrong.key = rig->remote->key | UINT64_C(1) << 40;
	RIG_HERE(check_kind_fails(rig, OP_WRITE, &wrong, REGION_SIZE, FI_EKEYREJECTED));
	check_untouched(rig, rig->remote, 2 * REGION_SIZE);
}

RIG_TEST(errors, the_key_of_a_closed_region_is_rejected)
{
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		struct rig_remote region = open_region(rig, 0);

		op_works(&rig->ep, &region);
		rig_remote_close(rig, &region);
		RIG_HERE(check_kind_fails(rig, kind, &region, REGION_SIZE, FI_EKEYREJECTED));
	}
	check_untouched(rig, rig->remote, 2 * REGION_SIZE);
}

RIG_TEST(errors, a_range_that_leaves_the_region_is_refused_whole)
{
	struct rig_remote region = open_region(rig, 0);

	RIG_HERE(check_all_kinds_fail(rig, &region, REGION_SIZE + 1, FI_EACCES));
	/* From here on, an rc initiator knows the bounds. */
	op_works(&rig->ep, &region);
	RIG_HERE(check_all_kinds_fail(rig, &region, REGION_SIZE + WORD, FI_EACCES));
	/* Offset and length wrap round to a place within the region. */
	RIG_HERE(check_all_kinds_fail(rig, &region, 4, FI_EACCES));
	check_untouched(rig, rig->remote, 2 * REGION_SIZE);
	rig_remote_close(rig, &region);
}

RIG_TEST(errors, one_bad_range_among_several_fails_them_all)
{
	const struct rig_remote *to = rig->remote;
	struct fi_rma_iov ranges[] = { { 0, 4, to->key }, { to->size - 3, 4, to->key } };
	struct word_op word;

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		struct op *op = op_word(&word, kind, to, 0, UINT64_MAX);

		op->form = FORM_MSG;
		op->datatype = FI_UINT32;
		op->ranges = ranges;
		op->range_count = RIG_COUNT(ranges);
		ranges[1].key = to->key;
		op_fails(&rig->ep, op, FI_EACCES);
		ranges[1].key = UNUSED_KEY;
		op_fails(&rig->ep, op, FI_EKEYREJECTED);
	}
	check_untouched(rig, to, to->size);
}

RIG_TEST(errors, a_missing_right_is_refused)
{
	struct rig_remote readable = open_region(rig, FI_REMOTE_READ);
	struct rig_remote writable = open_region(rig, FI_REMOTE_WRITE);
	struct word_op word;

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		bool writes_only = kind == OP_WRITE || kind == OP_ATOMIC;

		if (kind == OP_READ)
			op_run(&rig->ep, op_word(&word, kind, &readable, 0, 0));
		else
			RIG_HERE(check_kind_fails(rig, kind, &readable, REGION_SIZE, FI_EACCES));
		if (writes_only)
			op_run(&rig->ep, op_word(&word, kind, &writable, 0, 0));
		else
			RIG_HERE(check_kind_fails(rig, kind, &writable, REGION_SIZE, FI_EACCES));
	}
	op_word(&word, OP_FETCH, &readable, 0, 0)->op = FI_ATOMIC_READ;
	op_run(&rig->ep, &word.op);
	word.op.to = &writable;
	op_fails(&rig->ep, &word.op, FI_EACCES);

	check_untouched(rig, rig->remote, 2 * REGION_SIZE);
	rig_remote_close(rig, &writable);
	rig_remote_close(rig, &readable);
}

static void check_bad_lists(struct rig *rig)
{
	const struct rig_remote *to = rig->remote;
	char byte = 1;
	struct iovec iov[IOV_LIMIT + 1];
	struct fi_ioc ioc[IOV_LIMIT + 1];
	struct fi_rma_iov ranges[IOV_LIMIT + 1];

	for (size_t i = 0; i <= IOV_LIMIT; i++) {
		iov[i] = (struct iovec){ &byte, 1 };
		ioc[i] = (struct fi_ioc){ &byte, 1 };
		ranges[i] = (struct fi_rma_iov){ i, 1, to->key };
	}
	rig_equal(fi_writev(rig->ep.fid, iov, NULL, IOV_LIMIT + 1, to->addr, 0, to->key, NULL),
		  -FI_EINVAL);
	rig_equal(fi_readv(rig->ep.fid, iov, NULL, IOV_LIMIT + 1, to->addr, 0, to->key, NULL),
		  -FI_EINVAL);
	rig_equal(fi_atomicv(rig->ep.fid, ioc, NULL, IOV_LIMIT + 1, to->addr, 0, to->key, FI_UINT8,
			     FI_SUM, NULL),
		  -FI_EINVAL);

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		struct word_op word;
		struct op *op = op_word(&word, kind, to, 0, UINT64_MAX);

		rig_note("kind %d", kind);
		op->form = FORM_MSG;
		op->datatype = FI_UINT8;
		op->ranges = ranges;
		op->size = op->range_count = IOV_LIMIT + 1;
		rig_equal(op_call(&rig->ep, op), -FI_EINVAL);
		/* The ranges hold less than the local buffer. */
		op->range_count = IOV_LIMIT;
		rig_equal(op_call(&rig->ep, op), -FI_EINVAL);
	}
}

static void check_bad_sizes(struct rig *rig)
{
	char buffer[INJECT_SIZE + WORD];
	struct word_op word;
	size_t most;

	memset(buffer, 1, sizeof(buffer));
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		struct op *op = op_word(&word, kind, rig->remote, 0, 0);

		rig_note("kind %d", kind);
		op->form = FORM_INJECT;
		op->source = op->compare = op->result = buffer;
		op->size = sizeof(buffer);
		if (kind != OP_READ)
			rig_equal(op_call(&rig->ep, op), -FI_EMSGSIZE);
	}
	op_word(&word, OP_WRITE, rig->remote, 0, 1)->size = rig->ep.info->ep_attr->max_msg_size + 1;
	rig_equal(op_call(&rig->ep, &word.op), -FI_EMSGSIZE);
	rig_ok(fi_atomicvalid(rig->ep.fid, FI_UINT64, FI_SUM, &most));
	op_word(&word, OP_ATOMIC, rig->remote, 0, 1)->size = (most + 1) * WORD;
	rig_equal(op_call(&rig->ep, &word.op), -FI_EMSGSIZE);
	/* In bytes, this count wraps round to one word. */
	rig_equal(fi_atomic(rig->ep.fid, buffer, SIZE_MAX / WORD + 2, NULL, rig->remote->addr, 0,
			    rig->remote->key, FI_UINT64, FI_SUM, NULL),
		  -FI_EMSGSIZE);
}

static void check_undefined_pairs(struct rig *rig)
{
	static const struct op pairs[] = {
		{ OP_ATOMIC, .datatype = FI_DOUBLE, .op = FI_BOR },
		{ OP_ATOMIC, .datatype = FI_UINT64, .op = FI_ATOMIC_READ },
		{ OP_ATOMIC, .datatype = FI_UINT64, .op = FI_SUM + 256 },
		{ OP_FETCH, .datatype = FI_FLOAT_COMPLEX, .op = FI_MAX },
		{ OP_FETCH, .datatype = FI_UINT64, .op = FI_CSWAP },
		{ OP_COMPARE, .datatype = FI_UINT64, .op = FI_SUM },
		{ OP_COMPARE, .datatype = FI_DOUBLE, .op = FI_MSWAP },
		{ OP_COMPARE, .datatype = FI_UINT64, .op = FI_DIFF },
		{ OP_ATOMIC, .datatype = FI_FLOAT16, .op = FI_BXOR },
		{ OP_ATOMIC, .datatype = FI_UINT64, .op = REF_OPS },
	};
	struct word_op word;

	for (size_t i = 0; i < RIG_COUNT(pairs); i++) {
		struct op *op = op_word(&word, pairs[i].kind, rig->remote, 0, 1);

		rig_note("pair %zu", i);
		op->datatype = pairs[i].datatype;
		op->op = pairs[i].op;
		for (op->form = 0; op->form < OP_FORMS; op->form++)
			rig_equal(op_call(&rig->ep, op), -FI_EOPNOTSUPP);
	}
}

RIG_TEST(errors, bad_arguments_are_refused_by_the_call)
{
	struct rig_remote nobody = *rig->remote;
	struct word_op word;

	check_bad_lists(rig);
	check_bad_sizes(rig);
	check_undefined_pairs(rig);
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		nobody.addr = kind % 2 ? FI_ADDR_NOTAVAIL : RIG_MAX_RANKS;
		rig_equal(op_call(&rig->ep, op_word(&word, kind, &nobody, 0, 1)), -FI_EINVAL);
	}
	check_untouched(rig, rig->remote, REGION_SIZE);
}

static void inject_and_fail(struct rig *rig, uint64_t offset, uint64_t key, int err)
{
	const struct rig_remote *to = rig->remote;

	rig_post(&rig->ep, fi_inject_write(rig->ep.fid, "x", 1, to->addr, to->base + offset, key));
	rig_failed(&rig->ep, NULL, err);
}

RIG_TEST(errors, that_no_context_carries_are_said_once_for_each_cause, .ep.caps = ALL_CLASSES)
{
	const struct rig_remote *to = rig->remote;
	fi_addr_t itself = rig->ep.peer[0].addr;
	char byte;

	keep_stderr();
	rig_post(&rig->ep,
		 fi_write(rig->ep.fid, "x", 1, NULL, to->addr, to->base, to->key + 1, rig));
	rig_failed(&rig->ep, rig, FI_EKEYREJECTED);
	rig_equal(times_said("failed"), 0);
	for (int i = 0; i < 3; i++) {
		inject_and_fail(rig, 0, to->key + 1, FI_EKEYREJECTED);
		inject_and_fail(rig, to->size, to->key, FI_EACCES);
	}
	rig_equal(times_said("weft: an injected write failed: peer "), 2);
	rig_equal(times_said("the target has no region with that key"), 1);
	rig_equal(times_said("the range is outside the region"), 1);

	rig_ok(fi_recv(rig->ep.fid, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	rig_post(&rig->ep, fi_inject(rig->ep.fid, "xy", 2, itself));
	rig_failed(&rig->ep, NULL, FI_ETRUNC);
	rig_equal(times_said("weft: a receive failed: peer "), 1);
	rig_equal(times_said("the message is longer than the buffer"), 1);
}

RIG_TEST(errors, of_many_injects_to_a_peer_that_has_gone_make_one_line, .ranks = 2,
	 .ep.caps = FI_MSG)
{
	keep_stderr();
	rig_remote_ep_close(rig, rig->target);
	for (int i = 0; i < 20; i++)
		rig_post(&rig->ep, fi_inject(rig->ep.fid, "x", 1, rig->remote->addr));
	for (int i = 0; i < 20; i++)
		rig_true(rig_next(&rig->ep).err);
	rig_equal(times_said("weft: an injected send failed: peer "), 1);
	rig_equal(times_said("weft: "), 1);
	rig_true(rig_counter(&rig->ep, "peers_failed"));
}
