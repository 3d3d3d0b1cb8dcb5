/*
 * A region as the protocols see it. worker/mr.c opens and closes it.
 *
 * Locking: a worker touches a region only under its own lock, and finds it again by key after
 * dropping that. Closing a region takes each finder's lock in turn, and so needs no counts.
 */
#pragma once

#include "proto/atomic/state.h"
#include "mem_domain.h"
#include "pin_cache.h"
#include "vma.h"

struct weft_worker;

struct weft_region {
	struct weft_mem_domain *md;
	struct weft_region_attr attr;
	_Atomic(const struct weft_pin *) pins[WEFT_RAILS_MAX]; /* see weft_region_pin_on() */
	struct weft_pin home_pin;
	struct {
		atomic_uint wanted, settled; /* a bit for each rail */
		struct weft_list node;
	} late; /* see late_pin.h */
	_Atomic(enum weft_vma_kind) mapping;
	_Atomic(struct weft_counter *) counter;
	atomic_size_t windows; /* over its pins, for sends that are under way */
	struct weft_shared_range shared;
	struct weft_map
		finders; /* the workers that have found it, by their address; some may be gone */
	bool has_other_finders; /* for which there was no memory */
	bool closing;
	struct weft_atomic_region atomic;
};

/* Lets peers find it by its key. -FI_ENOKEY for one in use. */
int weft_region_publish(struct weft_region *region);
/* For a worker with that secret. NULL unless the key is in use, and the region open to it. */
struct weft_region *weft_region_find(struct weft_mem_domain *md, struct weft_worker *worker,
				     uint64_t key, const struct weft_secret *secret);
/* It is not found any more, so its finders are final. Returns whether this call was the first. */
bool weft_region_hide(struct weft_region *region);
/* Its key may be used again. */
void weft_region_unpublish(struct weft_region *region);
enum weft_vma_kind weft_region_examine(struct weft_region *region);

/* Its handle is NULL while the region is not pinned there. */
static inline const struct weft_pin *weft_region_pin_on(const struct weft_region *region,
							unsigned int rail)
{
	return atomic_load_explicit(&region->pins[rail], memory_order_acquire);
}

static inline bool weft_region_is_remote(const struct weft_region *region)
{
	return region->attr.access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
}

static inline enum weft_vma_kind weft_region_mapping(struct weft_region *region)
{
	enum weft_vma_kind mapping = load_relaxed(&region->mapping);

	return likely(mapping) ? mapping : weft_region_examine(region);
}

/* Where a remote address lies here. The base may be NULL, so this is no pointer arithmetic. */
static inline void *weft_region_at(const struct weft_region *region, uint64_t address)
{
	return (void *)((uintptr_t)region->attr.base + (address - region->attr.origin));
}
