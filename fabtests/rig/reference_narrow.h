/*
 * The reference for floats of 16 and 8 bits, exact to the bit. It needs no rig, so the unit tests use
 * it too. It must run in the default floating-point mode.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <rdma/fi_domain.h>

#if FI_MAJOR_VERSION < 2
#define FI_FLOAT16 16
#define FI_BFLOAT16 17
#define FI_FLOAT8_E4M3 18
#define FI_FLOAT8_E5M2 19
#define FI_DIFF 19
#endif

/* The first eight are the most telling. */
#define REF_NARROW_EDGES 20

/* What the target becomes. */
uint16_t ref_narrow_apply(unsigned int datatype, unsigned int op, uint16_t target, uint16_t operand,
			  uint16_t compare);
uint16_t ref_narrow_edge(unsigned int datatype, unsigned int index);
/* A value to combine with another: an edge, one that cancels it or causes a tie, or any. */
uint16_t ref_narrow_partner(unsigned int datatype, uint16_t other, uint64_t dice);
