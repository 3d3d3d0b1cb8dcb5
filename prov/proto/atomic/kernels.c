#include <weft/proto/kernels.h>

/*
 * At -O2, gcc vectorises only loops of known length. Compilers would also turn FI_ATOMIC_WRITE into
 * memcpy, which may store an element in pieces, or twice, while its owner is watching it. A fused
 * multiply-add would make a complex product depend on the processor.
 */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#define WHOLE_ELEMENTS __attribute__((no_builtin("memcpy", "memmove")))
#else
#define WHOLE_ELEMENTS
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic", "fp-contract=off", \
		     "no-trapping-math", "no-tree-loop-distribute-patterns")
#endif

/* These come after the options, which must hold for their inline functions too. */
#include "float_mode.h"
#include "narrow.h"
#ifdef __x86_64__
#include <cpuid.h>
#include "narrow_avx2.h"
#endif

/* Elements lie at any address, in memory of any declared type. */
/* clang-format off */
#define ELEMENT(name, type, floats)			\
	enum { name##_is_floating = (floats) };		\
	typedef __typeof__(type) __attribute__((aligned(1), may_alias)) name##_element
/* clang-format on */

ELEMENT(i8, int8_t, false);
ELEMENT(u8, uint8_t, false);
ELEMENT(i16, int16_t, false);
ELEMENT(u16, uint16_t, false);
ELEMENT(i32, int32_t, false);
ELEMENT(u32, uint32_t, false);
ELEMENT(i64, int64_t, false);
ELEMENT(u64, uint64_t, false);
ELEMENT(i128, __int128, false);
ELEMENT(u128, unsigned __int128, false);
ELEMENT(float16, uint16_t, true);
ELEMENT(bfloat16, uint16_t, true);
ELEMENT(e4m3, uint8_t, true);
ELEMENT(e5m2, uint8_t, true);
ELEMENT(float, float, true);
ELEMENT(double, double, true);
ELEMENT(long_double, long double, true);
ELEMENT(float_complex, float _Complex, true);
ELEMENT(double_complex, double _Complex, true);
ELEMENT(long_double_complex, long double _Complex, true);

_Static_assert(sizeof(long_double_complex_element) <= WEFT_ELEMENT_MAX, "the largest element");

static WEFT_COLD void run_in_default_mode(weft_kernel *kernel, void *target, const void *operand,
					  const void *compare, size_t count)
{
	struct weft_float_mode mode = weft_float_mode();

	weft_float_mode_set(WEFT_FLOAT_MODE_DEFAULT);
	kernel(target, operand, compare, count);
	weft_float_mode_set(mode);
}

/* The step sees the arrays as t, o and c, and the index as i. */
#define LOOP(name, type, step)                                                               \
	WHOLE_ELEMENTS static void name(void *restrict target, const void *restrict operand, \
					const void *restrict compare, size_t count)          \
	{                                                                                    \
		type##_element *t = target;                                                  \
		const type##_element *o = operand;                                           \
		const type##_element *c __attribute__((unused)) = compare;                   \
                                                                                             \
		if (type##_is_floating && unlikely(!weft_float_mode_is_default())) {         \
			run_in_default_mode(name, target, operand, compare, count);          \
			return;                                                              \
		}                                                                            \
		for (size_t i = 0; i < count; i++) {                                         \
			step;                                                                \
		}                                                                            \
	}

/* clang-format off */
/* PORTABLE and VECTOR define type_op, which has a kernel for each instruction set. */
#define VARIANTS(name, narrow, wider, widest)				\
	static weft_kernel *const name[WEFT_INSTRUCTION_SETS] = {	\
		name##_##narrow, name##_##wider, name##_##widest	\
	};

#define PORTABLE(type, op, step)					\
	LOOP(type##_##op##_portable, type, step)			\
	VARIANTS(type##_##op, portable, portable, portable)

#ifdef __x86_64__
#define VECTOR(type, op, step)						\
	LOOP(type##_##op##_portable, type, step)			\
	__attribute__((target("avx2")))					\
	LOOP(type##_##op##_avx2, type, step)				\
	__attribute__((target("avx512f,avx512vl,avx512bw,avx512dq")))	\
	LOOP(type##_##op##_avx512, type, step)				\
	VARIANTS(type##_##op, portable, avx2, avx512)

/* Compilers find no good instructions for these. What is less than a vector takes the portable loop. */
#define VECTOR_SUM(type, op, subtracts, step)						\
	LOOP(type##_##op##_portable, type, step)					\
	WEFT_F16C static void type##_##op##_avx2(void *target, const void *operand,	\
						 const void *compare, size_t count)	\
	{										\
		type##_element *t = target;						\
		const type##_element *o = operand;					\
		size_t whole = count - count % WEFT_NARROW_LANES;			\
											\
		if (whole && unlikely(!weft_float_mode_is_default())) {			\
			run_in_default_mode(type##_##op##_avx2, t, o, NULL, count);	\
			return;								\
		}									\
		for (size_t i = 0; i < whole; i += WEFT_NARROW_LANES)			\
			weft_add_##type(t + i, o + i, subtracts);			\
		if (whole < count)							\
			type##_##op##_portable(t + whole, o + whole, NULL, count - whole); \
	}										\
	VARIANTS(type##_##op, portable, avx2, avx2)
/* clang-format on */

/* Not every compiler's __builtin_cpu_supports() knows it. */
static bool has_f16c(void)
{
	unsigned int eax, ebx, ecx, edx;

	return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

/* These checks include that the operating system saves the wider registers. */
enum weft_instruction_set weft_widest_instruction_set(void)
{
	__builtin_cpu_init();
	if (!has_f16c())
		return WEFT_PORTABLE;
	if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
	    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
		return WEFT_AVX512;
	return __builtin_cpu_supports("avx2") ? WEFT_AVX2 : WEFT_PORTABLE;
}
#else
#define VECTOR PORTABLE
#define VECTOR_SUM(type, op, subtracts, step) PORTABLE(type, op, step)

enum weft_instruction_set weft_widest_instruction_set(void)
{
	return WEFT_PORTABLE;
}
#endif

/* The kind is VECTOR for the types that vector instructions know, and PORTABLE for the rest. */
#define UPDATE(kind, type, op, value) kind(type, op, t[i] = (value))

/* A swap that fails stores nothing, so it cannot undo the plain store that releases a lock. */
#define SWAP_IF(type, op, condition) PORTABLE(type, op, if (condition) t[i] = o[i])

#define COMMON_KERNELS(kind, type)                                    \
	UPDATE(kind, type, lor, ((t[i] != 0) | (o[i] != 0)) ? 1 : 0)  \
	UPDATE(kind, type, land, ((t[i] != 0) & (o[i] != 0)) ? 1 : 0) \
	UPDATE(kind, type, lxor, ((t[i] != 0) ^ (o[i] != 0)) ? 1 : 0) \
	UPDATE(kind, type, write, o[i])                               \
	SWAP_IF(type, cswap, c[i] == t[i])                            \
	SWAP_IF(type, cswap_ne, c[i] != t[i])

/* Minimum and maximum keep the target unless the operand is strictly beyond it. */
#define ORDER_KERNELS(kind, type)                          \
	UPDATE(kind, type, min, o[i] < t[i] ? o[i] : t[i]) \
	UPDATE(kind, type, max, o[i] > t[i] ? o[i] : t[i]) \
	SWAP_IF(type, cswap_le, c[i] <= t[i])              \
	SWAP_IF(type, cswap_lt, c[i] < t[i])               \
	SWAP_IF(type, cswap_ge, c[i] >= t[i])              \
	SWAP_IF(type, cswap_gt, c[i] > t[i])

#define BIT_KERNELS(kind, type)               \
	UPDATE(kind, type, bor, t[i] | o[i])  \
	UPDATE(kind, type, band, t[i] & o[i]) \
	UPDATE(kind, type, bxor, t[i] ^ o[i]) \
	UPDATE(kind, type, mswap, (o[i] & c[i]) | (t[i] & ~c[i]))

/*
 * Only order depends on the sign: for the rest, signed types use the unsigned kernels, which wrap.
 * The factor 1U keeps narrow elements from being promoted to int, which could overflow.
 */
#define INTEGER_KERNELS(kind, bits)                   \
	UPDATE(kind, u##bits, sum, t[i] + o[i])       \
	UPDATE(kind, u##bits, diff, t[i] - o[i])      \
	UPDATE(kind, u##bits, prod, 1U * t[i] * o[i]) \
	COMMON_KERNELS(kind, u##bits)                 \
	BIT_KERNELS(kind, u##bits)                    \
	ORDER_KERNELS(kind, u##bits)                  \
	ORDER_KERNELS(kind, i##bits)

/*
 * Of two NaNs the processor keeps the first, and the compiler orders them as it likes, loop by loop.
 * So a NaN in the target meets 0 in place of the operand, and stays.
 */
#define COMBINE(index, assignment)                                      \
	do {                                                            \
		__typeof__(+*o) by = o[index];                          \
                                                                        \
		t[index] assignment __builtin_isnan(t[index]) ? 0 : by; \
	} while (0)

/* clang-format off */
#define FLOATING_KERNELS(kind, type)						\
	kind(type, sum, COMBINE(i, +=))						\
	kind(type, diff, COMBINE(i, -=))					\
	kind(type, prod, COMBINE(i, *=))					\
	COMMON_KERNELS(kind, type)						\
	ORDER_KERNELS(kind, type)						\
	kind(type, complex_sum, COMBINE(2 * i, +=); COMBINE(2 * i + 1, +=))	\
	kind(type, complex_diff, COMBINE(2 * i, -=); COMBINE(2 * i + 1, -=))	\
	UPDATE(PORTABLE, type##_complex, prod, t[i] * o[i])			\
	COMMON_KERNELS(PORTABLE, type##_complex)

/* The elements of a narrow float are its bits. Whatever only selects an element copies those. */
#define WIDE(type, array) weft_widen(WEFT_NARROW_##type, (array)[i])
#define ROUNDED(type, sign) t[i] = weft_round(WEFT_NARROW_##type, WIDE(type, t) sign WIDE(type, o))
#define IS_TRUE(type, array) ((array)[i] & weft_narrow_mask(WEFT_NARROW_##type) ? 1 : 0)
#define LOGICAL(type, op, sign)							\
	UPDATE(PORTABLE, type, op, (IS_TRUE(type, t) sign IS_TRUE(type, o)) ?	\
				   weft_round(WEFT_NARROW_##type, 1) : 0)

#define NARROW_KERNELS(type)								\
	VECTOR_SUM(type, sum, false, ROUNDED(type, +))				\
	VECTOR_SUM(type, diff, true, ROUNDED(type, -))				\
	VECTOR(type, prod, ROUNDED(type, *))					\
	UPDATE(VECTOR, type, min, WIDE(type, o) < WIDE(type, t) ? o[i] : t[i])	\
	UPDATE(VECTOR, type, max, WIDE(type, o) > WIDE(type, t) ? o[i] : t[i])	\
	LOGICAL(type, lor, |)							\
	LOGICAL(type, land, &)							\
	LOGICAL(type, lxor, ^)							\
	UPDATE(PORTABLE, type, write, o[i])					\
	SWAP_IF(type, cswap, WIDE(type, c) == WIDE(type, t))			\
	SWAP_IF(type, cswap_ne, WIDE(type, c) != WIDE(type, t))			\
	SWAP_IF(type, cswap_le, WIDE(type, c) <= WIDE(type, t))			\
	SWAP_IF(type, cswap_lt, WIDE(type, c) < WIDE(type, t))			\
	SWAP_IF(type, cswap_ge, WIDE(type, c) >= WIDE(type, t))			\
	SWAP_IF(type, cswap_gt, WIDE(type, c) > WIDE(type, t))
/* clang-format on */

INTEGER_KERNELS(VECTOR, 8)
INTEGER_KERNELS(VECTOR, 16)
INTEGER_KERNELS(VECTOR, 32)
INTEGER_KERNELS(VECTOR, 64)
INTEGER_KERNELS(PORTABLE, 128)
FLOATING_KERNELS(VECTOR, float)
FLOATING_KERNELS(VECTOR, double)
FLOATING_KERNELS(PORTABLE, long_double)
NARROW_KERNELS(float16)
NARROW_KERNELS(bfloat16)
NARROW_KERNELS(e4m3)
NARROW_KERNELS(e5m2)

static void touch_nothing(void *target, const void *operand, const void *compare, size_t count)
{
}

static weft_kernel *const leave_alone[] = { touch_nothing, touch_nothing, touch_nothing };

/* clang-format off */
#define ARITHMETIC_OPS(type)								\
	[FI_SUM] = type##_sum, [FI_DIFF] = type##_diff, [FI_PROD] = type##_prod,	\
	[FI_LOR] = type##_lor, [FI_LAND] = type##_land, [FI_LXOR] = type##_lxor,	\
	[FI_ATOMIC_READ] = leave_alone, [FI_ATOMIC_WRITE] = type##_write,		\
	[FI_CSWAP] = type##_cswap, [FI_CSWAP_NE] = type##_cswap_ne

#define ORDER_OPS(type)									\
	[FI_MIN] = type##_min, [FI_MAX] = type##_max,					\
	[FI_CSWAP_LE] = type##_cswap_le, [FI_CSWAP_LT] = type##_cswap_lt,		\
	[FI_CSWAP_GE] = type##_cswap_ge, [FI_CSWAP_GT] = type##_cswap_gt

#define BIT_OPS(type)									\
	[FI_BOR] = type##_bor, [FI_BAND] = type##_band, [FI_BXOR] = type##_bxor,	\
	[FI_MSWAP] = type##_mswap

#define ROW(type, ...) { sizeof(type##_element), { __VA_ARGS__ } }
#define INTEGER(type, bits) ROW(type, ARITHMETIC_OPS(u##bits), BIT_OPS(u##bits), ORDER_OPS(type))
#define REAL(type) ROW(type, ARITHMETIC_OPS(type), ORDER_OPS(type))
#define COMPLEX(type) ROW(type, ARITHMETIC_OPS(type))
/* clang-format on */

static const struct {
	size_t size;
	weft_kernel *const *kernels[WEFT_ATOMIC_OPS];
} datatypes[WEFT_DATATYPES] = {
	[FI_INT8] = INTEGER(i8, 8),
	[FI_UINT8] = INTEGER(u8, 8),
	[FI_INT16] = INTEGER(i16, 16),
	[FI_UINT16] = INTEGER(u16, 16),
	[FI_INT32] = INTEGER(i32, 32),
	[FI_UINT32] = INTEGER(u32, 32),
	[FI_INT64] = INTEGER(i64, 64),
	[FI_UINT64] = INTEGER(u64, 64),
	[FI_INT128] = INTEGER(i128, 128),
	[FI_UINT128] = INTEGER(u128, 128),
	[FI_FLOAT] = REAL(float),
	[FI_DOUBLE] = REAL(double),
	[FI_LONG_DOUBLE] = REAL(long_double),
	[FI_FLOAT_COMPLEX] = COMPLEX(float_complex),
	[FI_DOUBLE_COMPLEX] = COMPLEX(double_complex),
	[FI_LONG_DOUBLE_COMPLEX] = COMPLEX(long_double_complex),
	[FI_FLOAT16] = REAL(float16),
	[FI_BFLOAT16] = REAL(bfloat16),
	[FI_FLOAT8_E4M3] = REAL(e4m3),
	[FI_FLOAT8_E5M2] = REAL(e5m2),
};

weft_kernel *weft_kernel_variant(enum weft_instruction_set set, unsigned int datatype,
				 unsigned int op)
{
	if (datatype >= WEFT_DATATYPES || op >= WEFT_ATOMIC_OPS || !datatypes[datatype].kernels[op])
		return NULL;
	return datatypes[datatype].kernels[op][set];
}

/* Written only as the library loads. */
static weft_kernel *chosen[WEFT_DATATYPES][WEFT_ATOMIC_OPS];

__attribute__((constructor)) static void choose_kernels(void)
{
	enum weft_instruction_set set = weft_widest_instruction_set();

	for (unsigned int datatype = 0; datatype < WEFT_DATATYPES; datatype++) {
		for (unsigned int op = 0; op < WEFT_ATOMIC_OPS; op++)
			chosen[datatype][op] = weft_kernel_variant(set, datatype, op);
	}
}

size_t weft_datatype_size(unsigned int datatype)
{
	return datatype < WEFT_DATATYPES ? datatypes[datatype].size : 0;
}

static bool family_has(enum weft_atomic_family family, unsigned int op)
{
	switch (family) {
	case WEFT_FAMILY_PLAIN:
		return !weft_op_compares(op) && op != FI_ATOMIC_READ;
	case WEFT_FAMILY_FETCH:
		return !weft_op_compares(op);
	case WEFT_FAMILY_COMPARE:
		return weft_op_compares(op);
	default:
		return false;
	}
}

weft_kernel *weft_kernel_find(enum weft_atomic_family family, unsigned int datatype,
			      unsigned int op)
{
	if (datatype >= WEFT_DATATYPES || op >= WEFT_ATOMIC_OPS || !family_has(family, op))
		return NULL;
	return chosen[datatype][op];
}
