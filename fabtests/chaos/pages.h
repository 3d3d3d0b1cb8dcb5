/*
 * The moving window. The last ranks do not grant FI_MR_ALLOCATED, and map one of two parts of the
 * ledger under it, or a hole. So an initiator can see in the ledger which pages it has reached.
 */
#pragma once

#include "chaos.h"

#define REMAPPING_RANKS 2

struct pages_access {
	int target;
	uint32_t pages; /* the target's, when it was posted */
	size_t word;
};

static inline bool pages_move(int rank)
{
	return rank >= RANKS - REMAPPING_RANKS;
}

/* In the owner. The first returns the window's address, and the second maps the wanted pages. */
void *pages_open(int rank);
void pages_obey(int rank);

struct pages_access pages_begin(int target, bool writes);
/* The value is what was written or read. */
void pages_judge_success(const struct pages_access *access, uint64_t value);
void pages_judge_fault(const struct pages_access *access);
