/* Floats of 16 and 8 bits, bit for bit, between programs that have changed their floating-point mode. */
#include "rig/float_mode.h"
#include "rig/op.h"
#include "rig/reference.h"

#define WINDOW (64 * KIB)
/* These go one at a time, and the rest as an array. */
#define SINGLES 8

/* Rounds upward, and flushes subnormals. */
#define ODD_MODE 2

static void set_mode(struct rig *rig, void *mode)
{
	rig_set_float_mode(*(unsigned int *)mode);
}

static void set_modes(struct rig *rig, unsigned int mode)
{
	rig_call(rig, rig->target, set_mode, &mode, sizeof(mode));
	rig_set_float_mode(mode);
}

/* The arrays of the long form have room for all pairs of 8-bit values. */
static void choose(enum fi_datatype datatype, uint8_t *targets, uint8_t *operands, size_t bytes,
		   uint64_t *seed)
{
	for (size_t i = 0; ref_size(datatype) == 1 && i < bytes; i++) {
		targets[i] = i % 256;
		operands[i] = (i / 256 + 7 * i) % 256;
	}
	for (size_t i = 0; ref_size(datatype) == 2 && i < bytes; i += 2) {
		uint16_t target = ref_narrow_partner(datatype, 31 * i, rig_random(seed));
		uint16_t operand = ref_narrow_partner(datatype, target, rig_random(seed));

		memcpy(targets + i, &target, sizeof(target));
		memcpy(operands + i, &operand, sizeof(operand));
	}
}

static void check_op(struct rig *rig, enum fi_datatype datatype, enum fi_op op, uint64_t *seed)
{
	size_t size = ref_size(datatype), bytes = in_full() ? WINDOW : 4 * KIB;
	uint8_t *before = rig_alloc(4 * bytes), *operands = before + bytes;
	uint8_t *after = operands + bytes, *results = after + bytes;
	uint64_t mode;

	rig_note("datatype %d, op %d", datatype, op);
	choose(datatype, before, operands, bytes, seed);
	memcpy(after, before, bytes);
	for (size_t at = 0; at < bytes; at += size)
		ref_apply(datatype, op, after + at, operands + at, operands + at);
	rig_poke(rig, rig->remote, 0, before, bytes);

	set_modes(rig, ODD_MODE);
	mode = rig_float_mode();
	for (size_t at = 0; at <= SINGLES * size; at += size) {
		struct op part = { OP_FETCH,
				   FORM_SINGLE,
				   rig->remote,
				   at,
				   .size = at < SINGLES * size ? size : bytes - at,
				   .source = operands + at,
				   .result = results + at,
				   .datatype = datatype,
				   .op = op };

		op_run(&rig->ep, &part);
	}
	rig_equal(rig_float_mode(), mode);
	set_modes(rig, 0);

	rig_same(results, before, bytes);
	rig_expect(rig, rig->remote, 0, after, bytes);
	free(before);
}

static void check_arithmetic(struct rig *rig)
{
	bool direct = rig->link == RIG_SELF || (rig->link == RIG_SHM && rig->options.shared_window);
	uint64_t seed = 1;

	for (enum fi_datatype type = FI_FLOAT16; rig->rank == 0 && type < REF_DATATYPES; type++) {
		check_op(rig, type, FI_SUM, &seed);
		check_op(rig, type, FI_DIFF, &seed);
		check_op(rig, type, FI_PROD, &seed);
	}
	if (rig->rank == 0)
		rig_true(rig_counter(&rig->ep, direct ? "atomic_direct" : "atomic_message") >
			 SINGLES);
}

RIG_TEST_CASE(floats, round_to_nearest_in_any_mode, check_arithmetic, .ep.window_size = WINDOW)
RIG_TEST_CASE(floats, round_to_nearest_in_shared_memory, check_arithmetic, .ep.window_size = WINDOW,
	      .shared_window = true)
