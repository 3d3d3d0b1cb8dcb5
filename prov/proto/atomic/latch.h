/*
 * The lock between processes, for elements of shared memory that no instruction can update whole.
 * docs/atomics.md has the rules. A process holds at most one latch at a time.
 *
 * Locking: below any worker's lock, and above the arbiter's.
 */
#pragma once

#include <sys/uio.h>
#include <weft/base/map.h>
#include "widest.h"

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
	return !weft_is_aligned_word(element, size);
}

/* Misaligned elements that lie within one aligned word are swapped with that word. */
static inline bool weft_range_needs_latch(struct iovec range, size_t size)
{
	return weft_needs_latch(range.iov_base, size) &&
	       weft_crosses_widest(range.iov_base, range.iov_len);
}

/*
 * Waits a millisecond at most. -FI_EAGAIN while another process has it, and -FI_ETIMEDOUT once
 * that has been so at every try for the timeout. The ranges are those to be updated.
 */
int weft_latch_take(uint32_t latch, const struct iovec *ranges, size_t count, uint64_t timeout);
void weft_latch_drop(void);
/* Whether this thread has one. The next three are for a thread that has. */
bool weft_latch_is_held(void);
/* Whether it has taken it past another process's flag. */
bool weft_latch_overrules(void);
/* Whether it has had it for so long that another process may have it too. */
bool weft_latch_is_overdue(void);
/* The same, and some other process wants it. */
bool weft_latch_is_contested(void);
/* Frees what is kept between updates. */
void weft_latch_trim(void);
