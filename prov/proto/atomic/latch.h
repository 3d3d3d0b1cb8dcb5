/*
 * The lock between processes, for elements of shared memory that no instruction can update whole.
 * docs/atomics.md has the rules. A process holds at most one latch at a time.
 *
 * Locking: below any worker's lock, and above the arbiter's.
 */
#pragma once

#include <weft/base/map.h>

/* A latch is named after the file that has the pages. 0 names none. */
#define WEFT_LATCH_ALL UINT32_MAX

static inline uint32_t weft_latch_of_file(uint64_t device, uint64_t inode)
{
	return (uint32_t)((weft_hash(device) + inode) % INT32_MAX + 1);
}

/* The one that covers both. */
static inline uint32_t weft_latch_join(uint32_t one, uint32_t other)
{
	return one && other && one != other ? WEFT_LATCH_ALL : one | other;
}

static inline bool weft_needs_latch(const void *element, size_t size)
{
#ifdef __GCC_HAVE_SYNC_COMPARE_AND_SWAP_16
	return size > 16 || (uintptr_t)element & (size - 1);
#else
	return size > 8 || (uintptr_t)element & (size - 1);
#endif
}

/*
 * Waits a millisecond at most. -FI_EAGAIN while another process has it, and -FI_ETIMEDOUT once
 * that has been so at every try for the timeout.
 */
int weft_latch_take(uint32_t latch, uint64_t timeout);
void weft_latch_drop(void);
/* Whether any thread of this process has one. */
bool weft_latch_is_held(void);
/* Whether it has had it for so long that another process may have it too. */
bool weft_latch_is_overdue(void);
