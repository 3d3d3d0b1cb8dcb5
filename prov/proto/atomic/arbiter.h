/*
 * Who may update an aligned 8-byte word: this process's CPU, or the one NIC that it is lent to.
 * docs/atomics.md has the rules. The arbiter goes by address, for the whole process.
 *
 * Locking: its own, below any worker's and above the loopback's.
 */
#pragma once

#include <weft/base/stats.h>
#include <weft/link/nic.h>
#include <weft/proto/kernels.h>
#include "state.h"

/* An atomic operation on contiguous elements of this process's memory. */
struct weft_update {
	weft_kernel *kernel;
	uint8_t datatype, op;
	bool shared;   /* other processes may update it too */
	bool writable; /* known to be, even if the operation only reads */
	size_t size;
	size_t count;
	char *target;
	const char *operand, *compare; /* NULL where unused */
	char *result;		       /* or NULL */
	struct weft_stats *stats;
	uint64_t timeout; /* for a wait for other processes */
};

/* A weft_is_word_op() on an aligned word. */
struct weft_word_update {
	bool swap;
	uint64_t operand, compare;
};

/* Returns the old value. */
static inline uint64_t weft_word_update_shared(uint64_t *word, struct weft_word_update update)
{
	return update.swap ? __sync_val_compare_and_swap(word, update.compare, update.operand) :
			     __sync_fetch_and_add(word, update.operand);
}

/* After an error, any of the elements may have been updated, once. */
int weft_arbiter_apply(struct weft_update *update);
/* The same for one word, which it leaves alone if it is lent or its lock is taken. */
struct weft_word_result {
	bool applied;
	uint64_t old;
};

struct weft_word_result weft_arbiter_add(uint64_t *word, bool shared, uint64_t operand);
struct weft_word_result weft_arbiter_swap(uint64_t *word, bool shared, uint64_t operand,
					  uint64_t compare);
/*
 * Lends the pin's words to its NIC, unless another NIC has any. Returns whether this call did.
 * Calls for one loan do not overlap. A loan that is not fixed also ends when its loopback fails.
 * One that is fixed stays until it is unpinned, but is suspended while its port is down.
 */
bool weft_arbiter_lend(struct weft_loan *loan, struct weft_nic *nic, struct weft_pin *pin,
		       bool fixed);
/* Suspends the fixed loans to a NIC whose port is down, so that other processes can go on. */
void weft_arbiter_follow_port(struct weft_nic *nic);
/* Of a loan that has been tried before: whether none of its words is lent, through any region. */
bool weft_arbiter_is_held(const struct weft_loan *loan);
/* Holds it again. The NIC must have no more atomics to do through its pin. */
void weft_arbiter_hold(struct weft_loan *loan);
/* If it is lent: unpins it from that NIC, and holds the memory again. */
void weft_arbiter_unpin(struct weft_loan *loan);

static inline void weft_update_advance(struct weft_update *update, size_t count)
{
	size_t bytes = count * update->size;

	update->count -= count;
	update->target += bytes;
	if (update->operand)
		update->operand += bytes;
	if (update->compare)
		update->compare += bytes;
	if (update->result)
		update->result += bytes;
}

/* Applies the operation to a copy of element index. */
static inline void weft_update_compute(const struct weft_update *update, size_t index, void *value)
{
	size_t at = index * update->size;

	update->kernel(value, update->operand ? update->operand + at : NULL,
		       update->compare ? update->compare + at : NULL, 1);
}

/* The three ways to apply the first count elements, under the arbiter's lock. */
void weft_update_alone(const struct weft_update *update, size_t count);
int weft_update_shared(const struct weft_update *update, size_t count);
/*
 * For at most one batch of the loopback. Sets a bit in *applied for each that is. If the loopback fails
 * it gives -FI_EAGAIN, or -FI_EIO if one of the others may have been applied too.
 */
int weft_update_through_nic(const struct weft_update *update, size_t count,
			    const struct weft_loan *loan, uint32_t *applied);
/* The part of the second that is for elements which are no aligned words. */
int weft_update_unaligned(const struct weft_update *update, size_t count);
