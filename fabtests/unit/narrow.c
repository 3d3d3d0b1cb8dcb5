/* Floats of 16 and 8 bits against the reference, bit for bit, in each instruction set. */
#include <weft/proto/kernels.h>
#include "rig/reference_narrow.h"
#include "unit.h"

enum {
	VALUES = 1 << 16
};

static uint16_t targets[VALUES], operands[VALUES], compares[VALUES];

union array {
	uint8_t bytes[VALUES];
	uint16_t halves[VALUES];
};

static void pack(union array *array, const uint16_t *values, size_t size)
{
	for (size_t i = 0; i < VALUES; i++) {
		if (size == 1)
			array->bytes[i] = (uint8_t)values[i];
		else
			array->halves[i] = values[i];
	}
}

static void check_op(unsigned int datatype, unsigned int op)
{
	static union array target, operand, compare;
	static uint16_t expected[VALUES];
	size_t size = weft_datatype_size(datatype);

	for (size_t i = 0; i < VALUES; i++)
		expected[i] = ref_narrow_apply(datatype, op, targets[i], operands[i], compares[i]);
	pack(&operand, operands, size);
	pack(&compare, compares, size);
	for (enum weft_instruction_set set = 0; set <= weft_widest_instruction_set(); set++) {
		pack(&target, targets, size);
		weft_kernel_variant(set, datatype, op)(&target, &operand, &compare, VALUES);
		for (size_t i = 0; i < VALUES; i++) {
			uint16_t found = size == 1 ? target.bytes[i] : target.halves[i];

			if (found != expected[i])
				cr_assert_fail("set %d, op %u of %#x, %#x and %#x: %#x, not %#x",
					       set, op, targets[i], operands[i], compares[i], found,
					       expected[i]);
		}
	}
}

static void check_every_op(unsigned int datatype)
{
	int ops = 0;

	for (unsigned int op = 0; op < WEFT_ATOMIC_OPS; op++) {
		if (weft_kernel_variant(WEFT_PORTABLE, datatype, op)) {
			check_op(datatype, op);
			ops++;
		}
	}
	cr_assert_eq(ops, 16);
}

static void check_all_pairs(unsigned int datatype)
{
	for (size_t i = 0; i < VALUES; i++) {
		targets[i] = i % 256;
		operands[i] = i / 256;
		compares[i] = operands[i] ^ 0x55;
	}
	check_every_op(datatype);
}

/* The first round begins with all pairs of edges. In the others, every value is the target once. */
static void check_seeded_pairs(unsigned int datatype)
{
	const unsigned int edges = 2 * REF_NARROW_EDGES;
	int rounds = getenv("WEFT_TEST_FULL") ? 64 : 3;
	uint64_t seed = datatype;

	for (int round = 0; round < rounds; round++) {
		for (size_t i = 0; i < VALUES; i++) {
			targets[i] = i;
			operands[i] = ref_narrow_partner(datatype, i, next_random(&seed));
			compares[i] = ref_narrow_partner(datatype, i, next_random(&seed));
		}
		if (round) {
			check_op(datatype, FI_SUM);
			check_op(datatype, FI_DIFF);
			check_op(datatype, FI_PROD);
			continue;
		}
		for (unsigned int i = 0; i < edges * edges; i++) {
			targets[i] = ref_narrow_edge(datatype, i % edges / 2) ^ i % 2 << 15;
			operands[i] = ref_narrow_edge(datatype, i / edges / 2) ^ i / edges % 2
											 << 15;
			compares[i] = operands[i] ^ 1 << 15;
		}
		check_every_op(datatype);
	}
}

Test(narrow, e4m3_is_right_for_all_pairs)
{
	check_all_pairs(FI_FLOAT8_E4M3);
}

Test(narrow, e5m2_is_right_for_all_pairs)
{
	check_all_pairs(FI_FLOAT8_E5M2);
}

Test(narrow, float16_is_right_for_edges_and_seeded_pairs)
{
	check_seeded_pairs(FI_FLOAT16);
}

Test(narrow, bfloat16_is_right_for_edges_and_seeded_pairs)
{
	check_seeded_pairs(FI_BFLOAT16);
}

/* The manual's rules, in numbers that do not come from the reference. */
Test(narrow, formats_round_and_overflow_as_documented)
{
	static const uint16_t cases[][5] = {
		{ FI_FLOAT16, FI_SUM, 0x6800, 0x3c00, 0x6800 }, /* 2048 + 1 is a tie */
		{ FI_FLOAT16, FI_SUM, 0x6801, 0x3c00, 0x6802 },
		{ FI_FLOAT16, FI_SUM, 0x7bff, 0x4c00, 0x7c00 }, /* 65504 + 16 */
		{ FI_FLOAT16, FI_DIFF, 0x7c00, 0x7c00, 0x7fff },
		{ FI_FLOAT16, FI_DIFF, 0x8000, 0x0000, 0x8000 },
		{ FI_BFLOAT16, FI_SUM, 0x4380, 0x3f80, 0x4380 },  /* 256 + 1 */
		{ FI_BFLOAT16, FI_PROD, 0x0003, 0x3f00, 0x0002 }, /* half of a subnormal */
		{ FI_FLOAT8_E4M3, FI_SUM, 0x70, 0x70, 0x78 },	  /* 128 + 128 is finite */
		{ FI_FLOAT8_E4M3, FI_SUM, 0x7e, 0x58, 0x7e },	  /* 448 + 16 */
		{ FI_FLOAT8_E4M3, FI_DIFF, 0xfe, 0x59, 0x7f },	  /* -448 - 18 */
		{ FI_FLOAT8_E5M2, FI_PROD, 0xfb, 0x40, 0xfc },	  /* -57344 * 2 */
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const uint16_t *row = cases[i];
		uint16_t target = row[2];

		weft_kernel_find(WEFT_FAMILY_PLAIN, row[0], row[1])(&target, &row[3], NULL, 1);
		cr_assert_eq(target, row[4], "%zu", i);
		cr_assert_eq(ref_narrow_apply(row[0], row[1], row[2], row[3], 0), row[4], "%zu", i);
	}
}
