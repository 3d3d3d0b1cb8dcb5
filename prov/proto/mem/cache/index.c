#include <string.h>
#include "cache.h"
#include "changes.h"

void weft_index_lock(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(weft_caches.locks); i++)
		weft_lock(&weft_caches.locks[i].lock);
}

void weft_index_unlock(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(weft_caches.locks); i++)
		weft_unlock(&weft_caches.locks[i].lock);
}

/* For a lookup. */
static struct weft_lock *lock_one(void)
{
	uint64_t hash = weft_thread_id() * UINT64_C(0x9e3779b97f4a7c15);
	struct weft_lock *lock = &weft_caches.locks[hash >> (64 - WEFT_INDEX_LOCK_BITS)].lock;

	weft_lock(lock);
	return lock;
}

/* How many entries start at or before an address. */
static size_t rank_of(const struct weft_pin_cache *cache, uintptr_t address)
{
	size_t low = 0, high = cache->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (cache->slots[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void weft_index_drop(struct weft_cache_entry *entry)
{
	struct weft_pin_cache *cache = entry->cache;
	size_t after = rank_of(cache, entry->range.start);

	memmove(&cache->slots[after - 1], &cache->slots[after],
		(cache->count-- - after) * sizeof(struct weft_cache_slot));
	weft_list_remove(&entry->node);
	weft_caches.count--;
	weft_caches.bytes -= weft_pages_size(entry->range);
	entry->listed = false;
	store_relaxed(&weft_caches.has_dropped, true);
	if (!entry->has_hit)
		weft_cost_paid_off(&cache->cost, entry->range.start, false);
	weft_entry_release(entry);
}

/* With nested_only, just those that contain the range or lie within it. */
static void drop_overlapping(struct weft_pin_cache *cache, struct weft_pages range,
			     bool nested_only)
{
	for (size_t i = rank_of(cache, range.end - 1);
	     i && cache->slots[i - 1].entry->range.end > range.start; i--) {
		struct weft_cache_entry *entry = cache->slots[i - 1].entry;

		if (!nested_only || weft_pages_contain(entry->range, range) ||
		    weft_pages_contain(range, entry->range))
			weft_index_drop(entry);
	}
}

static void drop_everywhere(struct weft_pages range)
{
	struct weft_pin_cache *cache;

	weft_list_for_each(cache, &weft_caches.list, node)
		drop_overlapping(cache, range, false);
}

void weft_index_forget(struct weft_pages range)
{
	weft_index_lock();
	drop_everywhere(range);
	weft_index_unlock();
}

void weft_index_discard(struct weft_cache_entry *entry)
{
	weft_index_lock();
	if (entry->listed)
		weft_index_drop(entry);
	weft_index_unlock();
}

void weft_index_close(struct weft_pin_cache *cache)
{
	weft_index_lock();
	drop_overlapping(cache, WEFT_ALL_PAGES, false);
	weft_list_remove(&cache->node);
	weft_index_unlock();
}

static void apply_changes(void)
{
	uint64_t count = weft_changes_count();

	for (uint64_t next = weft_caches.applied; next < count && weft_caches.count; next++)
		drop_everywhere(weft_changes_at(next));
	weft_caches.applied = count;
}

void weft_index_catch_up(void)
{
	if (likely(weft_caches.applied == weft_changes_count()))
		return;
	weft_index_lock();
	apply_changes();
	weft_index_unlock();
}

/* The last to start at or before an address, which is also the one that reaches furthest; or NULL. */
static struct weft_cache_entry *last_from(const struct weft_pin_cache *cache, uintptr_t address)
{
	size_t rank = rank_of(cache, address);

	return rank ? cache->slots[rank - 1].entry : NULL;
}

struct weft_cache_entry *weft_index_look_up(struct weft_pin_cache *cache, struct weft_pages range)
{
	struct weft_lock *lock = lock_one();
	struct weft_cache_entry *entry = last_from(cache, range.start);

	if (entry && weft_pages_contain(entry->range, range) && entry->ready)
		entry->references++;
	else
		entry = NULL;
	weft_unlock(lock);
	return entry;
}

bool weft_index_overlaps(struct weft_pages range)
{
	struct weft_lock *lock = lock_one();
	struct weft_pin_cache *cache;
	bool overlaps = false;

	weft_list_for_each(cache, &weft_caches.list, node) {
		const struct weft_cache_entry *entry = last_from(cache, range.end - 1);

		overlaps |= entry && entry->range.end > range.start;
	}
	weft_unlock(lock);
	return overlaps;
}

bool weft_index_insert(struct weft_cache_entry *entry, uint64_t now)
{
	struct weft_pin_cache *cache = entry->cache;
	size_t rank;

	apply_changes();
	if (weft_changes_touch(entry->range, entry->watch.since, false))
		return false;
	drop_overlapping(cache, entry->range, true);
	if (!weft_evict_for(weft_pages_size(entry->range), now))
		return false;
	rank = rank_of(cache, entry->range.start);
	memmove(&cache->slots[rank + 1], &cache->slots[rank],
		(cache->count++ - rank) * sizeof(struct weft_cache_slot));
	cache->slots[rank] = (struct weft_cache_slot){ entry->range.start, entry };
	weft_list_add_tail(&weft_caches.entries, &entry->node);
	weft_caches.count++;
	weft_caches.bytes += weft_pages_size(entry->range);
	entry->last_used = now;
	entry->references++;
	entry->listed = true;
	return true;
}
