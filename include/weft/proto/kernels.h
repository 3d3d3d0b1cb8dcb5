/* The arithmetic of fi_atomic(3). Nothing here is atomic: the arbiter sees to that. */
#pragma once

#include <rdma/fi_domain.h>
#include <weft/base/compiler.h>

/* One binary serves libfabric 1.17 and 2.x. In the former, 19 is FI_ATOMIC_OP_LAST, and no operation. */
#if FI_MAJOR_VERSION < 2
#define FI_FLOAT16 16
#define FI_BFLOAT16 17
#define FI_FLOAT8_E4M3 18
#define FI_FLOAT8_E5M2 19
#define FI_DIFF 19
#endif

#define WEFT_DATATYPES (FI_FLOAT8_E5M2 + 1)
#define WEFT_ATOMIC_OPS (FI_DIFF + 1)
#define WEFT_ELEMENT_MAX 32

enum weft_atomic_family {
	WEFT_FAMILY_PLAIN,
	WEFT_FAMILY_FETCH,
	WEFT_FAMILY_COMPARE,
};

/*
 * Updates count elements of target. All three arrays may have any alignment, and overlap nowhere.
 * Those that the operation does not use may be NULL. FI_ATOMIC_READ's kernel touches nothing.
 * The result does not depend on the thread's floating-point mode, which is left as it was.
 */
typedef void weft_kernel(void *target, const void *operand, const void *compare, size_t count);

/* These take any value, also one from a peer. */

/* 0 for an unknown datatype. */
size_t weft_datatype_size(unsigned int datatype);
/* NULL unless fi_atomic(3) defines the pair for that family of calls. */
weft_kernel *weft_kernel_find(enum weft_atomic_family family, unsigned int datatype,
			      unsigned int op);

/* A processor that has one of these has those before it. All give the same results, bit for bit. */
enum weft_instruction_set {
	WEFT_PORTABLE,
	WEFT_AVX2,
	WEFT_AVX512,
	WEFT_INSTRUCTION_SETS
};

/* This processor's, which is the one that weft_kernel_find() uses. */
enum weft_instruction_set weft_widest_instruction_set(void);
/* NULL for a pair that no family defines. */
weft_kernel *weft_kernel_variant(enum weft_instruction_set set, unsigned int datatype,
				 unsigned int op);

static inline bool weft_op_compares(unsigned int op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

static inline bool weft_is_word_integer(unsigned int datatype)
{
	return datatype == FI_INT64 || datatype == FI_UINT64;
}

/* The updates that are one operation of a NIC. It subtracts by adding weft_nic_operand(). */
static inline bool weft_is_nic_update(unsigned int datatype, unsigned int op)
{
	return weft_is_word_integer(datatype) && (op == FI_SUM || op == FI_CSWAP || op == FI_DIFF);
}

static inline uint64_t weft_nic_operand(unsigned int op, uint64_t operand)
{
	return op == FI_DIFF ? -operand : operand;
}

/* Add and compare-swap of an 8-byte integer, which are one instruction of a NIC or a CPU. */
static inline bool weft_is_word_op(enum weft_atomic_family family, unsigned int datatype,
				   unsigned int op)
{
	return weft_is_word_integer(datatype) &&
	       op == (family == WEFT_FAMILY_COMPARE ? FI_CSWAP : FI_SUM);
}
