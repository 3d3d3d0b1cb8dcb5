/*
 * Memory that a neighbour copies to or from. Linux counts its page faults as the neighbour's, so they
 * would hide a silent change.
 */
#include "cache.h"

/* The pages stay as they are from now on, so only those that are absent can be faulted in. */
void weft_pin_cache_share(const void *base, size_t length)
{
	struct weft_pages range;

	if (likely(!load_relaxed(&weft_caches.count)) || !length)
		return;
	range = weft_pages_of(base, length);
	if (weft_index_overlaps(range) && !weft_pages_are_present(range))
		weft_index_forget(range);
}

static bool is_listed(const struct weft_shared_range *shared)
{
	return shared->generation == weft_caches.generation;
}

void weft_pin_cache_share_always(struct weft_shared_range *shared, const void *base, size_t length)
{
	struct weft_pages range = weft_pages_of(base, length);

	if (!length)
		return;
	weft_index_lock();
	if (!is_listed(shared)) {
		*shared = (struct weft_shared_range){ .base = base,
						      .length = length,
						      .generation = weft_caches.generation };
		weft_list_add_tail(&weft_caches.shared, &shared->node);
	}
	weft_index_unlock();
	weft_index_forget(range);
}

void weft_pin_cache_unshare(struct weft_shared_range *shared)
{
	if (!is_listed(shared))
		return;
	weft_index_lock();
	weft_list_remove(&shared->node);
	weft_index_unlock();
}

bool weft_is_shared(struct weft_pages range)
{
	const struct weft_shared_range *shared;
	bool found = false;

	weft_index_lock();
	weft_list_for_each(shared, &weft_caches.shared, node)
		found |= weft_pages_overlap(weft_pages_of(shared->base, shared->length), range);
	weft_index_unlock();
	return found;
}
