/*
 * Regions and their memory domain, as the protocols see them.
 *
 * Locking: a worker touches a region only under its own lock, and finds it again by key after
 * dropping that. Closing a region takes each worker's lock in turn, and so needs no counts.
 */
#pragma once

#include <pthread.h>
#include <weft/base/list.h>
#include <weft/base/lock.h>
#include <weft/base/map.h>
#include <weft/proto/mem_domain.h>
#include "proto/atomic/loan.h"
#include "vma.h"

struct weft_mem_domain {
	struct weft_nic *nic; /* or NULL */
	bool remaps;
	pid_t pid;
	unsigned int links;
	enum weft_atomics_policy policy;
	enum weft_single_copy single_copy;
	size_t unexpected_limit;
	uint64_t timeout;
	unsigned int max_qps;

	/* Guards the next two. It is taken before any worker's lock. */
	pthread_mutex_t mutex;
	struct weft_list workers;
	struct weft_stats stats; /* its own, and those of closed workers */

	struct weft_lock
		lock; /* a leaf, for the table, a region's seen and closing, and the questions */
	struct weft_map regions;
};

struct weft_region {
	struct weft_mem_domain *md;
	struct weft_region_attr attr;
	struct weft_pin pin;
	struct weft_loan loan;
	struct weft_loan_policy policy;
	_Atomic(enum weft_vma_kind) mapping;
	_Atomic uint32_t latch; /* of a shared one, once it has been needed */
	_Atomic(struct weft_counter *) counter;
	atomic_bool loan_considered; /* under FI_WEFT_ATOMICS=nic, for shared memory */
	bool seen;		     /* by a worker */
	bool closing;
};

enum weft_vma_kind weft_region_examine(struct weft_region *region);
/* Whether the policy, the device and the kind of memory allow a loan. */
bool weft_region_may_lend(struct weft_region *region);
/* Lends it to the NIC, if that is so and no other NIC has any of it. */
void weft_region_lend(struct weft_region *region, struct weft_stats *stats);

static inline enum weft_vma_kind weft_region_mapping(struct weft_region *region)
{
	enum weft_vma_kind mapping = load_relaxed(&region->mapping);

	return likely(mapping) ? mapping : weft_region_examine(region);
}

/* The pin of a caller's descriptor, if it holds the buffer and allows the access. */
static inline const struct weft_pin *weft_region_pin(const struct weft_region *region,
						     const struct weft_mem_domain *md,
						     const void *buffer, size_t length,
						     unsigned int access)
{
	if (!region || region->md != md || !region->pin.handle ||
	    (region->pin.access & access) != access ||
	    !weft_within((uintptr_t)buffer, length, (uintptr_t)region->pin.base,
			 region->pin.length))
		return NULL;
	return &region->pin;
}
