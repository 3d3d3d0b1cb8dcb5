/* What fi_atomic(3) says each operation does. Shares nothing with the provider's arithmetic. */
#pragma once

#include "reference_narrow.h"
#include "rig.h"

#define REF_DATATYPES (FI_FLOAT8_E5M2 + 1)
#define REF_OPS (FI_DIFF + 1)
#define REF_EDGES 8

enum ref_family {
	REF_PLAIN,
	REF_FETCH,
	REF_COMPARE,
	REF_FAMILIES,
};

size_t ref_size(enum fi_datatype datatype);
bool ref_defined(enum ref_family family, enum fi_datatype datatype, enum fi_op op);

/* Elements may have any alignment. */
void ref_apply(enum fi_datatype datatype, enum fi_op op, void *target, const void *operand,
	       const void *compare);
/* Stores one of REF_EDGES values at which arithmetic tends to go wrong. */
void ref_edge(enum fi_datatype datatype, size_t index, void *element);
void ref_random(enum fi_datatype datatype, uint64_t *seed, void *element);
/*
 * The index of the first element that differs, or count. Padding is ignored, and so are the payloads
 * of NaNs, except in floats of 16 and 8 bits.
 */
size_t ref_mismatch(enum fi_datatype datatype, const void *left, const void *right, size_t count);
