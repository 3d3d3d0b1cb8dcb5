/* The table, and the edges of the arithmetic. The API suite checks every pair's results. */
#include <complex.h>
#include <limits.h>
#include <weft/proto/kernels.h>
#include "rig/float_mode.h"
#include "unit.h"

enum {
	BEYOND_ANY_VALUE = 300,
	ELEMENTS = 67, /* several vectors and a remainder */
	WIDEST_VECTOR = 64,
	ARRAY_BYTES = 2048,
	LONG_ARRAYS = 20
};

static weft_kernel *find(unsigned int datatype, unsigned int op)
{
	return weft_kernel_find(weft_op_compares(op) ? WEFT_FAMILY_COMPARE : WEFT_FAMILY_FETCH,
				datatype, op);
}

static int count_pairs(enum weft_atomic_family family)
{
	int pairs = 0;

	for (unsigned int datatype = 0; datatype < BEYOND_ANY_VALUE; datatype++) {
		for (unsigned int op = 0; op < BEYOND_ANY_VALUE; op++)
			pairs += weft_kernel_find(family, datatype, op) != NULL;
	}
	return pairs;
}

Test(kernels, cover_the_defined_pairs_and_no_others)
{
	cr_assert_eq(count_pairs(WEFT_FAMILY_PLAIN), 204);
	cr_assert_eq(count_pairs(WEFT_FAMILY_FETCH), 224);
	cr_assert_eq(count_pairs(WEFT_FAMILY_COMPARE), 118);
	cr_assert_eq(count_pairs(WEFT_FAMILY_COMPARE + 1), 0);
	cr_assert_null(find(FI_FLOAT, FI_BOR));
	cr_assert_null(find(FI_DOUBLE_COMPLEX, FI_MIN));
	cr_assert_null(find(FI_FLOAT16, FI_MSWAP));
	cr_assert_null(find(UINT_MAX, UINT_MAX));
}

Test(kernels, know_the_size_of_each_datatype)
{
	const size_t sizes[] = {
		1,  1,	2, 2, 4, 4, 8, 8, 4, 8, 8, 16, sizeof(long double), 2 * sizeof(long double),
		16, 16, 2, 2, 1, 1, 0
	};

	for (unsigned int datatype = 0; datatype < ARRAY_SIZE(sizes); datatype++)
		cr_assert_eq(weft_datatype_size(datatype), sizes[datatype], "type %u", datatype);
}

Test(kernels, wrap_on_overflow)
{
	int32_t sum = INT32_MAX;
	uint16_t product = UINT16_MAX;

	find(FI_INT32, FI_SUM)(&sum, &(int32_t){ 1 }, NULL, 1);
	find(FI_UINT16, FI_PROD)(&product, &(uint16_t){ UINT16_MAX }, NULL, 1);
	cr_assert_eq(sum, INT32_MIN);
	cr_assert_eq(product, 1);
}

Test(kernels, order_by_the_sign_of_the_type)
{
	__int128 is_signed = 1, is_unsigned = 1, all_ones = -1;

	find(FI_INT128, FI_MIN)(&is_signed, &all_ones, NULL, 1);
	find(FI_UINT128, FI_MIN)(&is_unsigned, &all_ones, NULL, 1);
	cr_assert(is_signed == -1);
	cr_assert(is_unsigned == 1);
}

Test(kernels, have_the_compare_value_on_the_left)
{
	const int64_t operand[] = { 9, 9, 9 }, compare[] = { 4, 5, 6 };
	const int64_t expected[][3] = {
		{ 5, 9, 5 }, { 9, 5, 9 }, { 9, 9, 5 }, { 9, 5, 5 }, { 5, 9, 9 }, { 5, 5, 9 },
	};

	for (unsigned int op = FI_CSWAP; op <= FI_CSWAP_GT; op++) {
		int64_t target[] = { 5, 5, 5 };

		find(FI_INT64, op)(target, operand, compare, 3);
		cr_assert_arr_eq(target, expected[op - FI_CSWAP], sizeof(target), "op %u", op);
	}
}

Test(kernels, store_nothing_for_a_read_or_a_failed_swap)
{
	static const uint64_t read_only[ELEMENTS] = { 0 };
	uint64_t other[ELEMENTS];

	memset(other, 1, sizeof(other));
	find(FI_UINT64, FI_ATOMIC_READ)((void *)read_only, NULL, NULL, ELEMENTS);
	find(FI_UINT64, FI_CSWAP)((void *)read_only, other, other, ELEMENTS);
	cr_assert_eq(*(const volatile uint64_t *)read_only, 0);
}

Test(kernels, multiply_complex_numbers)
{
	long double complex target = 1 + 2 * I, operand = 3 + 4 * I;

	find(FI_LONG_DOUBLE_COMPLEX, FI_PROD)(&target, &operand, NULL, 1);
	cr_assert(target == -5 + 10 * I);
}

Test(kernels, keep_the_nan_of_the_target)
{
	const uint64_t first = 0x7ff8000000000001, second = 0xfff8000000000002;

	for (unsigned int op = FI_SUM; op <= FI_PROD; op++) {
		uint64_t target = first;

		find(FI_DOUBLE, op)(&target, &second, NULL, 1);
		cr_assert_eq(target, first);
	}
}

Test(kernels, come_from_the_widest_instruction_set)
{
	enum weft_instruction_set widest = weft_widest_instruction_set();

	cr_assert_eq(find(FI_DOUBLE, FI_SUM), weft_kernel_variant(widest, FI_DOUBLE, FI_SUM));
	for (enum weft_instruction_set set = WEFT_PORTABLE; set < widest; set++)
		cr_assert_neq(find(FI_DOUBLE, FI_SUM), weft_kernel_variant(set, FI_DOUBLE, FI_SUM));
}

/* Few values, so that comparisons go both ways: zeros, ones, extremes, and NaNs of both kinds. */
static uint64_t edge(size_t size, uint64_t choice)
{
	static const uint64_t doubles[] = { 0,
					    1,
					    0x3ff0000000000000,
					    0x7fefffffffffffff,
					    0x7ff0000000000000,
					    0x7ff0000000000001,
					    0x7ff8000000000002,
					    0x7fffffffffffffff };
	static const uint32_t floats[] = { 0,	       1,	   0x3f800000, 0x7f7fffff,
					   0x7f800000, 0x7f800001, 0x7fc00002, 0x7fffffff };
	uint64_t sign = (choice & 1) << (8 * size - 1), index = choice / 2 % ARRAY_SIZE(doubles);

	if (size == sizeof(double))
		return sign | doubles[index];
	return sign | (size == sizeof(float) ? floats[index] : index % 3);
}

static void fill(char *array, size_t bytes, unsigned int datatype, uint64_t *seed)
{
	size_t size = datatype == FI_FLOAT_COMPLEX ? sizeof(float) :
						     weft_min(weft_datatype_size(datatype), 8);

	for (size_t at = 0; at < bytes; at += size) {
		uint64_t choice = next_random(seed);
		uint64_t value = choice % 4 ? edge(size, choice / 4) : next_random(seed);

		memcpy(array + at, &value, size);
	}
}

/*
 * The scalar result is that of the portable kernel, called for one element at a time in the default
 * floating-point mode. The array is computed in any mode.
 */
static void check_array(enum weft_instruction_set set, unsigned int datatype, unsigned int op,
			size_t count, uint64_t *seed)
{
	static _Alignas(WIDEST_VECTOR) char arrays[4][ARRAY_BYTES + 3 * WIDEST_VECTOR];
	weft_kernel *scalar = weft_kernel_variant(WEFT_PORTABLE, datatype, op);
	size_t size = weft_datatype_size(datatype), bytes = count * size;
	size_t lead = next_random(seed) % WIDEST_VECTOR, checked = lead + bytes + WIDEST_VECTOR;
	char *whole = arrays[0], *singly = arrays[1];
	char *operand = arrays[2] + next_random(seed) % WIDEST_VECTOR;
	char *compare = arrays[3] + next_random(seed) % WIDEST_VECTOR;
	uint64_t mode;
	bool mode_kept;

	memset(whole, 0x3f, checked);
	fill(whole + lead, bytes, datatype, seed);
	fill(operand, bytes + WIDEST_VECTOR, datatype, seed);
	fill(compare, bytes + WIDEST_VECTOR, datatype, seed);
	memcpy(singly, whole, checked);

	rig_set_float_mode(next_random(seed) % RIG_FLOAT_MODES);
	mode = rig_float_mode();
	weft_kernel_variant(set, datatype, op)(whole + lead, operand, compare, count);
	mode_kept = rig_float_mode() == mode;
	rig_set_float_mode(0);
	for (size_t at = 0; at < bytes; at += size)
		scalar(singly + lead + at, operand + at, compare + at, 1);
	if (!mode_kept || memcmp(whole, singly, checked) != 0)
		cr_assert_fail("set %d, type %u, op %u, %zu elements", set, datatype, op, count);
}

static void check_pair(enum weft_instruction_set set, unsigned int datatype, unsigned int op,
		       uint64_t *seed)
{
	size_t size = weft_datatype_size(datatype);

	for (size_t count = 0; count * size <= 2 * WIDEST_VECTOR + size; count++)
		check_array(set, datatype, op, count, seed);
	for (int round = 0; round < LONG_ARRAYS; round++)
		check_array(set, datatype, op, next_random(seed) % ARRAY_BYTES / size, seed);
}

Test(kernels, equal_the_scalar_ones_in_every_mode_and_instruction_set_of_this_processor)
{
	uint64_t seed = 1;

	for (enum weft_instruction_set set = 0; set <= weft_widest_instruction_set(); set++) {
		for (unsigned int datatype = 0; weft_datatype_size(datatype); datatype++) {
			for (unsigned int op = 0; op < WEFT_ATOMIC_OPS; op++) {
				if (find(datatype, op))
					check_pair(set, datatype, op, &seed);
			}
		}
	}
}
