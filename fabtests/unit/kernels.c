/* The table, and the edges of the arithmetic. The API suite checks every pair's results. */
#include <complex.h>
#include <limits.h>
#include <weft/proto/kernels.h>
#include "unit.h"

enum {
	BEYOND_ANY_VALUE = 300,
	ELEMENTS = 67 /* several vectors and a remainder */
};

static weft_kernel *find(unsigned int datatype, unsigned int op)
{
	return weft_kernel_find(op < FI_CSWAP ? WEFT_FAMILY_FETCH : WEFT_FAMILY_COMPARE, datatype,
				op);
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
	cr_assert_eq(count_pairs(WEFT_FAMILY_PLAIN), 152);
	cr_assert_eq(count_pairs(WEFT_FAMILY_FETCH), 168);
	cr_assert_eq(count_pairs(WEFT_FAMILY_COMPARE), 94);
	cr_assert_eq(count_pairs(WEFT_FAMILY_COMPARE + 1), 0);
	cr_assert_null(find(FI_FLOAT, FI_BOR));
	cr_assert_null(find(FI_DOUBLE_COMPLEX, FI_MIN));
	cr_assert_null(find(UINT_MAX, UINT_MAX));
}

Test(kernels, know_the_size_of_each_datatype)
{
	const size_t sizes[] = {
		1,  1,	2, 2, 4, 4, 8, 8, 4, 8, 8, 16, sizeof(long double), 2 * sizeof(long double),
		16, 16, 0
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

/* Fills with small values, so that comparisons go both ways and floating point stays finite. */
static void fill(char *array, unsigned int datatype, uint64_t *seed)
{
	size_t size = weft_datatype_size(datatype);

	for (size_t i = 0; i < ELEMENTS; i++) {
		_Alignas(16) char zero[WEFT_ELEMENT_MAX] = { 0 }, one[WEFT_ELEMENT_MAX] = { 0 };
		_Alignas(16) char bits[WEFT_ELEMENT_MAX];

		memset(bits, 0xbf, sizeof(bits));
		find(datatype, FI_LOR)(one, bits, NULL, 1);
		memcpy(array + i * size, zero, size);
		for (uint64_t n = next_random(seed) % 4; n; n--)
			find(datatype, FI_SUM)(array + i * size, one, NULL, 1);
	}
}

static void check_array(unsigned int datatype, unsigned int op, uint64_t *seed)
{
	_Alignas(16) char arrays[4][(ELEMENTS + 2) * WEFT_ELEMENT_MAX] = { 0 };
	char *whole = arrays[0] + 1, *singly = arrays[1] + 2;
	char *operand = arrays[2] + 3, *compare = arrays[3] + 5;
	size_t size = weft_datatype_size(datatype), checked = (ELEMENTS + 1) * size;

	fill(whole, datatype, seed);
	fill(operand, datatype, seed);
	fill(compare, datatype, seed);
	memset(whole + ELEMENTS * size, 0x3f, size);
	memcpy(singly, whole, checked);

	find(datatype, op)(whole, operand, compare, ELEMENTS);
	for (size_t at = 0; at < ELEMENTS * size; at += size)
		find(datatype, op)(singly + at, operand + at, compare + at, 1);
	cr_assert_arr_eq(whole, singly, checked, "type %u, op %u", datatype, op);
}

Test(kernels, treat_an_unaligned_array_like_its_elements)
{
	uint64_t seed = 1;

	for (unsigned int datatype = 0; weft_datatype_size(datatype); datatype++) {
		for (unsigned int op = 0; op <= FI_MSWAP; op++) {
			if (find(datatype, op))
				check_array(datatype, op, &seed);
		}
	}
}
