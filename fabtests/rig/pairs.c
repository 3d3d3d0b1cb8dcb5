#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include "pairs.h"
#include "reference.h"

#define DEFINED_CALLS (204 + 224 + 118)
#define EDGE_PAIRS ((size_t)REF_EDGES * REF_EDGES)
/* Long arrays repeat after this many elements: a prime, so no fragment boundary keeps step. */
#define PERIOD 251
/* Between two arrays, to show a stray store. */
#define GUARD ((size_t)64)
#define GUARD_BYTE 0xa5

/* ThreadSanitizer is slow at arithmetic, and the threads do the same for every datatype. */
#ifdef __SANITIZE_THREAD__
#define LARGE_STRIDE 5
#else
#define LARGE_STRIDE 1
#endif

struct shape {
	enum op_form form;
	size_t count; /* in elements, or else */
	size_t bytes;
	size_t misalignment;
};

struct trial {
	struct op op;
	char *buffers;
};

/* All the trials of one datatype, in flight at once, each on its own part of the window. */
struct batch {
	struct rig *rig;
	enum fi_datatype datatype;
	uint64_t seed;
	char *before, *after; /* images of the window */
	size_t used;
	struct trial *trials;
	size_t count;
};

static const struct shape small_shapes[] = {
	{ FORM_SINGLE, .count = 1 },
	{ FORM_SINGLE, .count = 1, .misalignment = 1 },
	{ FORM_VECTOR, .count = 1 },
	{ FORM_MSG, .count = 1 },
	{ FORM_INJECT, .count = 1 },
	{ FORM_VECTOR, .count = EDGE_PAIRS + 3 },
	{ FORM_MSG, .count = EDGE_PAIRS + 3, .misalignment = 3 },
	{ FORM_INJECT, .bytes = INJECT_SIZE, .misalignment = 4 },
};

static const struct shape large_shapes[] = {
	{ FORM_SINGLE, .bytes = 65 * KIB },
	{ FORM_MSG, .bytes = 64 * KIB, .misalignment = 5 },
};

static void draw(struct batch *batch, void *element)
{
	uint64_t dice = rig_random(&batch->seed);

	if (dice % 4)
		ref_random(batch->datatype, &batch->seed, element);
	else
		ref_edge(batch->datatype, dice / 4 % REF_EDGES, element);
}

/* An array with room for them starts with every pair of edge values. */
static void choose_element(struct batch *batch, const struct op *op, size_t index)
{
	size_t size = ref_size(batch->datatype);
	char *target = batch->before + op->offset + index * size;
	char *operand = (char *)op->source + index * size;
	char *compare = (char *)op->compare + index * size;

	draw(batch, target);
	draw(batch, operand);
	draw(batch, compare);
	if (index < EDGE_PAIRS && op->size >= EDGE_PAIRS * size) {
		ref_edge(batch->datatype, index % REF_EDGES, target);
		ref_edge(batch->datatype, index / REF_EDGES,
			 op->kind == OP_COMPARE ? compare : operand);
	} else if (rig_random(&batch->seed) % 2) {
		memcpy(compare, target, size);
	}
	ref_apply(batch->datatype, op->op,
		  memcpy(batch->after + op->offset + index * size, target, size), operand, compare);
}

static void repeat(char *bytes, size_t filled, size_t size)
{
	for (; filled < size; filled *= 2)
		memcpy(bytes + filled, bytes, MIN(filled, size - filled));
}

static void choose_values(struct batch *batch, const struct op *op)
{
	size_t size = ref_size(batch->datatype);
	size_t distinct = MIN(op->size / size, PERIOD);

	for (size_t i = 0; i < distinct; i++)
		choose_element(batch, op, i);
	repeat(batch->before + op->offset, distinct * size, op->size);
	repeat(batch->after + op->offset, distinct * size, op->size);
	repeat(op->source, distinct * size, op->size);
	repeat(op->compare, distinct * size, op->size);
}

static void add_trial(struct batch *batch, enum ref_family family, enum fi_op atomic_op,
		      const struct shape *shape)
{
	struct trial *trial = &batch->trials[batch->count++];
	size_t size = shape->bytes ?: shape->count * ref_size(batch->datatype);
	size_t span = roundup(size + GUARD, GUARD);

	rig_true(batch->used + span <= PAIRS_WINDOW_SIZE);
	trial->buffers = rig_alloc(3 * span);
	trial->op = (struct op){
		.kind = OP_ATOMIC + family,
		.form = shape->form,
		.to = batch->rig->remote,
		.offset = batch->used + shape->misalignment,
		.size = size,
		.source = trial->buffers + shape->misalignment,
		.compare = trial->buffers + span + shape->misalignment,
		.result = trial->buffers + 2 * span + shape->misalignment,
		.datatype = batch->datatype,
		.op = atomic_op,
		.pieces = shape->count == 1 ? 0 : IOV_LIMIT,
	};
	memset(batch->before + batch->used, GUARD_BYTE, span);
	memset(batch->after + batch->used, GUARD_BYTE, span);
	batch->used += span;
	choose_values(batch, &trial->op);
	if (atomic_op == FI_ATOMIC_READ)
		trial->op.source = NULL;
}

static void run_trials(struct batch *batch)
{
	struct rig *rig = batch->rig;
	size_t entries = 0;

	rig_poke(rig, rig->remote, 0, batch->before, batch->used);
	for (size_t i = 0; i < batch->count; i++) {
		struct op *op = &batch->trials[i].op;

		op_post(&rig->ep, op);
		entries += !op_is_silent(op);
		if (op->form == FORM_INJECT && op->source) {
			memset(op->source, 0xee, op->size);
			memset(op->compare, 0xee, op->size);
		}
	}
	rig_drain(&rig->ep, entries);
	op_flush(&rig->ep, rig->remote);
}

static void check_trial(const struct batch *batch, struct op *op, char *found)
{
	size_t count = op->size / ref_size(op->datatype);
	const char *after = batch->after + op->offset;

	rig_note("datatype %d, op %d, kind %d, form %d, %zu elements at offset %zu", op->datatype,
		 op->op, op->kind, op->form, count, op->offset);
	op_finish(op);
	rig_equal(ref_mismatch(op->datatype, found + op->offset, after, count), count);
	if (op->kind != OP_ATOMIC)
		rig_equal(ref_mismatch(op->datatype, op->result, batch->before + op->offset, count),
			  count);
	/* Equal in value; made equal in bytes for the check of the guards. */
	memcpy(found + op->offset, after, op->size);
}

static void check_trials(struct batch *batch)
{
	char *found = rig_alloc(batch->used);

	rig_peek(batch->rig, batch->rig->remote, 0, found, batch->used);
	for (size_t i = 0; i < batch->count; i++) {
		check_trial(batch, &batch->trials[i].op, found);
		free(batch->trials[i].buffers);
	}
	rig_note("guards, datatype %d", batch->datatype);
	rig_same(found, batch->after, batch->used);
	free(found);
}

static void try_every_pair(struct rig *rig, const struct shape *shapes, size_t shape_count,
			   int stride)
{
	struct batch batch = {
		.rig = rig,
		.seed = 1,
		.before = rig_alloc(PAIRS_WINDOW_SIZE),
		.after = rig_alloc(PAIRS_WINDOW_SIZE),
		.trials = rig_alloc(shape_count * REF_FAMILIES * REF_OPS * sizeof(struct trial)),
	};
	size_t total = 0;

	for (batch.datatype = 0; batch.datatype < REF_DATATYPES; batch.datatype += stride) {
		batch.used = batch.count = 0;
		for (enum ref_family family = 0; family < REF_FAMILIES; family++)
			for (enum fi_op op = 0; op < REF_OPS; op++)
				for (size_t i = 0; i < shape_count; i++)
					if (ref_defined(family, batch.datatype, op))
						add_trial(&batch, family, op, &shapes[i]);
		rig_note("datatype %d", batch.datatype);
		run_trials(&batch);
		check_trials(&batch);
		total += batch.count;
	}
	rig_true(stride > 1 ? total > 0 : total == DEFINED_CALLS * shape_count);
	free(batch.trials);
	free(batch.after);
	free(batch.before);
}

void pairs_try_small(struct rig *rig)
{
	try_every_pair(rig, small_shapes, RIG_COUNT(small_shapes), 1);
}

void pairs_try_large(struct rig *rig)
{
	try_every_pair(rig, large_shapes, RIG_COUNT(large_shapes), LARGE_STRIDE);
}
