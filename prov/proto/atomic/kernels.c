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

#define DATATYPES (FI_UINT128 + 1)
#define OPS (FI_MSWAP + 1)

/* Elements lie at any address, in memory of any declared type. */
#define ELEMENT(name, type) \
	typedef __typeof__(type) __attribute__((aligned(1), may_alias)) name##_element

ELEMENT(i8, int8_t);
ELEMENT(u8, uint8_t);
ELEMENT(i16, int16_t);
ELEMENT(u16, uint16_t);
ELEMENT(i32, int32_t);
ELEMENT(u32, uint32_t);
ELEMENT(i64, int64_t);
ELEMENT(u64, uint64_t);
ELEMENT(i128, __int128);
ELEMENT(u128, unsigned __int128);
ELEMENT(float, float);
ELEMENT(double, double);
ELEMENT(long_double, long double);
ELEMENT(float_complex, float _Complex);
ELEMENT(double_complex, double _Complex);
ELEMENT(long_double_complex, long double _Complex);

_Static_assert(sizeof(long_double_complex_element) <= WEFT_ELEMENT_MAX, "the largest element");

/* The step sees the arrays as t, o and c, and the index as i. */
#define LOOP(name, type, step)                                                               \
	WHOLE_ELEMENTS static void name(void *restrict target, const void *restrict operand, \
					const void *restrict compare, size_t count)          \
	{                                                                                    \
		type##_element *t = target;                                                  \
		const type##_element *o = operand;                                           \
		const type##_element *c __attribute__((unused)) = compare;                   \
                                                                                             \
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
/* clang-format on */

/* These checks include that the operating system saves the wider registers. */
enum weft_instruction_set weft_widest_instruction_set(void)
{
	__builtin_cpu_init();
	if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
	    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
		return WEFT_AVX512;
	return __builtin_cpu_supports("avx2") ? WEFT_AVX2 : WEFT_PORTABLE;
}
#else
#define VECTOR PORTABLE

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
	kind(type, prod, COMBINE(i, *=))					\
	COMMON_KERNELS(kind, type)						\
	ORDER_KERNELS(kind, type)						\
	kind(type, complex_sum, COMBINE(2 * i, +=); COMBINE(2 * i + 1, +=))	\
	UPDATE(PORTABLE, type##_complex, prod, t[i] * o[i])			\
	COMMON_KERNELS(PORTABLE, type##_complex)
/* clang-format on */

INTEGER_KERNELS(VECTOR, 8)
INTEGER_KERNELS(VECTOR, 16)
INTEGER_KERNELS(VECTOR, 32)
INTEGER_KERNELS(VECTOR, 64)
INTEGER_KERNELS(PORTABLE, 128)
FLOATING_KERNELS(VECTOR, float)
FLOATING_KERNELS(VECTOR, double)
FLOATING_KERNELS(PORTABLE, long_double)

static void touch_nothing(void *target, const void *operand, const void *compare, size_t count)
{
}

static weft_kernel *const leave_alone[] = { touch_nothing, touch_nothing, touch_nothing };

/* clang-format off */
#define ARITHMETIC_OPS(type)								\
	[FI_SUM] = type##_sum, [FI_PROD] = type##_prod,					\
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
	weft_kernel *const *kernels[OPS];
} datatypes[DATATYPES] = {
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
};

weft_kernel *weft_kernel_variant(enum weft_instruction_set set, unsigned int datatype,
				 unsigned int op)
{
	if (datatype >= DATATYPES || op >= OPS || !datatypes[datatype].kernels[op])
		return NULL;
	return datatypes[datatype].kernels[op][set];
}

/* Written only as the library loads. */
static weft_kernel *chosen[DATATYPES][OPS];

__attribute__((constructor)) static void choose_kernels(void)
{
	enum weft_instruction_set set = weft_widest_instruction_set();

	for (unsigned int datatype = 0; datatype < DATATYPES; datatype++) {
		for (unsigned int op = 0; op < OPS; op++)
			chosen[datatype][op] = weft_kernel_variant(set, datatype, op);
	}
}

size_t weft_datatype_size(unsigned int datatype)
{
	return datatype < DATATYPES ? datatypes[datatype].size : 0;
}

static bool family_has(enum weft_atomic_family family, unsigned int op)
{
	switch (family) {
	case WEFT_FAMILY_PLAIN:
		return op <= FI_ATOMIC_WRITE && op != FI_ATOMIC_READ;
	case WEFT_FAMILY_FETCH:
		return op <= FI_ATOMIC_WRITE;
	case WEFT_FAMILY_COMPARE:
		return op >= FI_CSWAP && op <= FI_MSWAP;
	default:
		return false;
	}
}

weft_kernel *weft_kernel_find(enum weft_atomic_family family, unsigned int datatype,
			      unsigned int op)
{
	if (datatype >= DATATYPES || !family_has(family, op))
		return NULL;
	return chosen[datatype][op];
}
