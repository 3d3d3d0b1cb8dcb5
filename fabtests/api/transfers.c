/* The forms and sizes of RMA and atomic calls. */
#include <sys/param.h>
#include "rig/group.h"

#define WINDOW_SIZE (4 * MIB)
#define MARGIN ((size_t)32)

static const size_t sizes[] = {
	1,
	2,
	7,
	8,
	63,
	64,
	255,
	256,
	257,
	1000,
	4 * KIB,
	8000,
	8 * KIB - 1,
	8 * KIB,
	8 * KIB + 1,
	20000,
	64 * KIB - 1,
	64 * KIB,
	64 * KIB + 1,
	256 * KIB - 1,
	256 * KIB,
	256 * KIB + 1,
};

/*
 * Runs an operation of op.size bytes whose atomic, if any, swaps bytes. Checks the target, its
 * margins and the result. Local buffers come from the heap unless the caller gives memory.
 */
static void transfer(struct rig *rig, struct op op, char *local)
{
	static uint64_t seed;
	size_t span = op.size + 2 * MARGIN;
	char *buffers = local ?: rig_alloc(3 * span);
	char *image = rig_alloc(span);
	char *result = rig_alloc(span);

	rig_note("kind %d, form %d, %zu bytes", op.kind, op.form, op.size);
	op.to = rig->remote;
	op.offset = MARGIN + seed % 11;
	op.datatype = FI_UINT8;
	op.op = op.kind == OP_COMPARE ? FI_CSWAP : FI_ATOMIC_WRITE;
	op.source = buffers;
	op.compare = buffers + span;
	op.result = buffers + 2 * span + MARGIN;
	rig_fill(image, span, ++seed);
	rig_fill(op.source, op.size, ~seed);
	memcpy(op.compare, image + MARGIN, op.size);
	memset(buffers + 2 * span, 0, span);
	rig_poke(rig, op.to, op.offset - MARGIN, image, span);

	if (op.kind != OP_WRITE && op.kind != OP_ATOMIC)
		memcpy(result + MARGIN, image + MARGIN, op.size);
	if (op_modifies(&op))
		memcpy(image + MARGIN, op.source, op.size);
	op_run(&rig->ep, &op);
	rig_same(buffers + 2 * span, result, span);
	/* The buffers are the caller's again. */
	memset(buffers, 0xee, 3 * span);
	op_flush(&rig->ep, op.to);
	rig_expect(rig, op.to, op.offset - MARGIN, image, span);

	free(result);
	free(image);
	if (!local)
		free(buffers);
}

static void transfer_every_size(struct rig *rig, enum op_kind kind)
{
	for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
		for (enum op_form form = 0; form < OP_FORMS; form++) {
			struct op op = { kind, form, .size = sizes[i],
					 .pieces = 1 + i % IOV_LIMIT };

			if (form != FORM_INJECT || sizes[i] <= INJECT_SIZE)
				transfer(rig, op, NULL);
		}
	}
}

RIG_TEST(transfers, write_and_read_every_size_in_every_form)
{
	transfer_every_size(rig, OP_WRITE);
	transfer_every_size(rig, OP_READ);
}

RIG_TEST(transfers, apply_atomics_of_every_size)
{
	for (enum op_kind kind = OP_ATOMIC; kind < OP_KINDS; kind++)
		for (size_t i = 0; i < RIG_COUNT(sizes); i++)
			transfer(rig,
				 (struct op){ kind, (kind + i) % FORM_INJECT, .size = sizes[i],
					      .pieces = IOV_LIMIT },
				 NULL);
}

RIG_TEST(transfers, move_several_mib_in_one_call, .ep.window_size = WINDOW_SIZE)
{
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
		transfer(rig, (struct op){ kind, FORM_SINGLE, .size = 3 * MIB + 5 }, NULL);
	for (enum op_kind kind = OP_WRITE; kind <= OP_READ; kind++)
		transfer(rig, (struct op){ kind, FORM_VECTOR, .size = 2 * MIB + 1, .pieces = 3 },
			 NULL);
}

RIG_TEST(transfers, use_descriptors_when_given)
{
	static const size_t some_sizes[] = { 8, 300, 8 * KIB + 1, 300 * KIB };
	struct rig_region local;

	rig_region_open(&local, &rig->ep,
			(struct rig_region_options){ .access = FI_READ | FI_WRITE });
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
		for (size_t i = 0; i < RIG_COUNT(some_sizes); i++)
			transfer(rig,
				 (struct op){ kind, (kind + i) % FORM_INJECT, .size = some_sizes[i],
					      .desc = fi_mr_desc(local.mr) },
				 local.memory + 1);
	rig_equal(rig_counter(&rig->ep, "transient_pins"), 0);
	rig_region_close(&local);
}

RIG_TEST(transfers, of_no_bytes_complete_and_change_nothing)
{
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		for (enum op_form form = 0; form < OP_FORMS; form++) {
			struct op bufferless = { kind, form, rig->remote,
						 .offset = rig->remote->size };

			transfer(rig, (struct op){ kind, form, .size = 0 }, NULL);
			bufferless.op = kind == OP_COMPARE ? FI_CSWAP : FI_SUM;
			op_run(&rig->ep, &bufferless);
		}
	}
	rig_post(&rig->ep, fi_writev(rig->ep.fid, NULL, NULL, 0, rig->remote->addr,
				     rig->remote->base, rig->remote->key, rig));
	rig_done(&rig->ep, rig);
}

/* Four ranges in falling order, taken from two regions in turn, with local breaks elsewhere. */
static void scatter(struct rig *rig, const struct rig_remote *regions, enum op_kind kind,
		    size_t unit)
{
	const size_t size = 10 * unit;
	char *buffers = rig_alloc(4 * size);
	char *before = buffers + 3 * size;
	struct fi_rma_iov ranges[IOV_LIMIT];
	struct op op = {
		kind,
		FORM_MSG,
		regions,
		.size = size,
		.source = buffers,
		.compare = before,
		.result = buffers + size,
		.datatype = FI_UINT32,
		.op = kind == OP_COMPARE ? FI_CSWAP : FI_ATOMIC_WRITE,
		.pieces = 3,
		.ranges = ranges,
		.range_count = IOV_LIMIT,
	};
	const char *after = op_modifies(&op) ? op.source : before;

	rig_note("kind %d, ranges of %zu bytes and up", kind, unit);
	rig_fill(buffers, 4 * size, kind + unit);
	for (size_t i = 0, at = 0; i < IOV_LIMIT; at += ranges[i++].len) {
		const struct rig_remote *region = &regions[i % 2];

		ranges[i] = (struct fi_rma_iov){ (IOV_LIMIT - i) * 4 * unit, (i + 1) * unit,
						 region->key };
		rig_poke(rig, region, ranges[i].addr, before + at, ranges[i].len);
	}
	op_run(&rig->ep, &op);
	op_flush(&rig->ep, regions);
	for (size_t i = 0, at = 0; i < IOV_LIMIT; at += ranges[i++].len)
		rig_expect(rig, &regions[i % 2], ranges[i].addr, after + at, ranges[i].len);
	if (kind != OP_WRITE && kind != OP_ATOMIC)
		rig_same(op.result, before, size);
	free(buffers);
}

RIG_TEST(transfers, span_several_remote_ranges_and_regions)
{
	const struct rig_remote regions[] = {
		*rig->remote,
		rig_remote_open(rig, rig->target, (struct rig_region_options){ 0 }),
	};

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		scatter(rig, regions, kind, 12);
		scatter(rig, regions, kind, 30004);
	}
	rig_remote_close(rig, &regions[1]);
}

RIG_TEST(transfers, with_the_inject_flag_release_their_buffer_at_once)
{
	static struct op ops[200];
	char expected[RIG_COUNT(ops)][INJECT_SIZE];
	char source[INJECT_SIZE];

	/* The first ones have to wait for the connection, so they cannot leave within the call. */
	for (size_t i = 0; i < RIG_COUNT(ops); i++) {
		rig_fill(expected[i], INJECT_SIZE, i);
		ops[i] = (struct op){ i % 2 ? OP_WRITE : OP_ATOMIC,
				      i % 4 < 2 ? FORM_MSG : FORM_INJECT,
				      rig->remote,
				      .offset = i * INJECT_SIZE,
				      .size = INJECT_SIZE,
				      .source = memcpy(source, expected[i], INJECT_SIZE),
				      .datatype = FI_UINT32,
				      .op = FI_SUM,
				      .flags = FI_INJECT };
		op_post(&rig->ep, &ops[i]);
		memset(source, 0xee, sizeof(source));
	}
	rig_drain(&rig->ep, RIG_COUNT(ops) / 2);
	op_flush(&rig->ep, rig->remote);
	rig_expect(rig, rig->remote, 0, expected, sizeof(expected));
}

RIG_TEST(transfers, with_more_flagged_all_complete)
{
	struct word_op words[40];

	op_works(&rig->ep, rig->remote);
	for (size_t i = 0; i < RIG_COUNT(words); i++) {
		struct op *op = op_word(&words[i], i % 2 ? OP_WRITE : OP_ATOMIC, rig->remote,
					i * sizeof(uint64_t), i + 1);

		op->form = FORM_MSG;
		op->flags = i + 1 < RIG_COUNT(words) ? FI_MORE : 0;
		op_post(&rig->ep, op);
	}
	rig_drain(&rig->ep, RIG_COUNT(words));
	op_flush(&rig->ep, rig->remote);
	for (size_t i = 0; i < RIG_COUNT(words); i++)
		rig_equal(peek_word(rig, rig->remote, i * sizeof(uint64_t)), i + 1);
}

/* The target meets them all in one pass, where writes that succeed share their replies. */
RIG_TEST(transfers, in_a_burst_each_get_their_own_outcome, .senders = 1)
{
	const size_t beyond = group.sender->to.size, refused = 25, fetch = 30;
	struct msg *burst[45];

	msg_done(group_write(0, WORD, 0));
	for (size_t i = 0; i < RIG_COUNT(burst); i++)
		burst[i] = i == fetch ? group_fetch_add(i * WORD, 1) :
					group_write(i == refused ? beyond : i * WORD, WORD, 0);
	for (size_t i = 0; i < RIG_COUNT(burst); i++) {
		msg_await_outcome(burst[i], i == refused ? FI_EACCES : 0);
		if (i != refused && i != fetch)
			rig_same(group.receiver->window.memory + i * WORD, burst[i]->bytes, WORD);
	}
}
