/*
 * When a region is lent to the NIC, to whom, and when it is recalled. docs/atomics.md has the
 * rules.
 *
 * Locking: a region's loan policy has a lock of its own, below any worker's and above the
 * arbiter's. Calls that take a peer or a worker expect its owner lock.
 */
#pragma once

#include <weft/base/list.h>
#include <weft/base/lock.h>
#include "proto/core/peer.h"
#include "proto/mem/region.h"

extern const struct weft_protocol weft_atomic_protocol;

enum weft_loan_state {
	WEFT_NO_LOAN,
	WEFT_LOAN_LATER,
	WEFT_LOAN_GRANTED,
};

void weft_loan_init(struct weft_region *region);
/*
 * For each worker of a region that closes. From the first call on, only weft_loan_fini() ends the
 * loan.
 */
void weft_loan_close(struct weft_region *region, struct weft_worker *worker);
/* Gives its words back to the CPU. Its pins go next. */
void weft_loan_fini(struct weft_region *region);

/* Its queue pair is dead, so it borrows nothing any more. */
void weft_loan_forget_peer(struct weft_peer *peer);

/* What an rkey may say of the loan. One that is not wanted is granted only if it is out. */
enum weft_loan_state weft_loan_consider(struct weft_peer *peer, struct weft_region *region,
					bool wanted);
/* A peer that was told to wait has sent an atomic that its NIC could do. True once it may. */
bool weft_loan_request(struct weft_peer *peer, uint64_t key);
/* Under FI_WEFT_ATOMICS=nic every owner of shared memory uses the NIC, from its first atomic on. */
WEFT_COLD void weft_loan_shared(struct weft_region *region, struct weft_stats *stats);
/* Under the arbiter's lock: that many elements are passing the loopback. */
void weft_loan_looped(struct weft_loan *loan, size_t count);
void weft_loan_return_arrived(struct weft_peer *peer, const void *message, size_t length);

/* Goes with each update by this side. A race only blurs the count. */
static inline void weft_loan_note_work(struct weft_region *region, size_t size, size_t count)
{
	_Atomic uint32_t *demand = &region->atomic.policy.demand;
	uint32_t before = load_relaxed(demand);

	if (unlikely(before) && size == sizeof(uint64_t))
		store_relaxed(demand, before - (uint32_t)weft_min(before, count));
}
