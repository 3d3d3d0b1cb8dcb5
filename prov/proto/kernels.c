#include <weft/proto/kernels.h>

/*
 * At -O2, gcc vectorises only loops of known length. It would also turn FI_ATOMIC_WRITE into
 * memcpy, which may store an element in pieces, or twice, while its owner is watching it.
 */
#ifndef __clang__
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic", \
		     "no-tree-loop-distribute-patterns")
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
#define KERNEL(type, op, step)                                                       \
	static void type##_##op(void *restrict target, const void *restrict operand, \
				const void *restrict compare, size_t count)          \
	{                                                                            \
		type##_element *t = target;                                          \
		const type##_element *o = operand;                                   \
		const type##_element *c __attribute__((unused)) = compare;           \
                                                                                     \
		for (size_t i = 0; i < count; i++) {                                 \
			step;                                                        \
		}                                                                    \
	}

#define UPDATE(type, op, value) KERNEL(type, op, t[i] = (value))

/* A swap that fails stores nothing, so it cannot undo the plain store that releases a lock. */
#define SWAP_IF(type, op, condition) KERNEL(type, op, if (condition) t[i] = o[i])

#define ARITHMETIC_KERNELS(type, product)                       \
	UPDATE(type, sum, t[i] + o[i])                          \
	UPDATE(type, prod, product)                             \
	UPDATE(type, lor, ((t[i] != 0) | (o[i] != 0)) ? 1 : 0)  \
	UPDATE(type, land, ((t[i] != 0) & (o[i] != 0)) ? 1 : 0) \
	UPDATE(type, lxor, ((t[i] != 0) ^ (o[i] != 0)) ? 1 : 0) \
	UPDATE(type, write, o[i])                               \
	SWAP_IF(type, cswap, c[i] == t[i])                      \
	SWAP_IF(type, cswap_ne, c[i] != t[i])

#define ORDER_KERNELS(type)                          \
	UPDATE(type, min, o[i] < t[i] ? o[i] : t[i]) \
	UPDATE(type, max, o[i] > t[i] ? o[i] : t[i]) \
	SWAP_IF(type, cswap_le, c[i] <= t[i])        \
	SWAP_IF(type, cswap_lt, c[i] < t[i])         \
	SWAP_IF(type, cswap_ge, c[i] >= t[i])        \
	SWAP_IF(type, cswap_gt, c[i] > t[i])

#define BIT_KERNELS(type)               \
	UPDATE(type, bor, t[i] | o[i])  \
	UPDATE(type, band, t[i] & o[i]) \
	UPDATE(type, bxor, t[i] ^ o[i]) \
	UPDATE(type, mswap, (o[i] & c[i]) | (t[i] & ~c[i]))

/*
 * Only order depends on the sign: for the rest, signed types use the unsigned kernels, which wrap.
 * The factor 1U keeps narrow elements from being promoted to int, which could overflow.
 */
#define INTEGER_KERNELS(bits)                         \
	ARITHMETIC_KERNELS(u##bits, 1U * t[i] * o[i]) \
	BIT_KERNELS(u##bits)                          \
	ORDER_KERNELS(u##bits)                        \
	ORDER_KERNELS(i##bits)

#define COMPLEX_KERNELS(type) ARITHMETIC_KERNELS(type, t[i] * o[i])
#define REAL_KERNELS(type) COMPLEX_KERNELS(type) ORDER_KERNELS(type)

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
INTEGER_KERNELS(128)
REAL_KERNELS(float)
REAL_KERNELS(double)
REAL_KERNELS(long_double)
COMPLEX_KERNELS(float_complex)
COMPLEX_KERNELS(double_complex)
COMPLEX_KERNELS(long_double_complex)

static void leave_alone(void *target, const void *operand, const void *compare, size_t count)
{
}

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
	weft_kernel *kernels[OPS];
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
	return datatypes[datatype].kernels[op];
}
