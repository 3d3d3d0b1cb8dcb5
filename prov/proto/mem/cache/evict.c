/* Which entries go when there is no room, or they are idle. */
#include <sys/resource.h>
#include "cache.h"

/* The other half is for regions and the links. */
size_t weft_evict_limit(size_t setting)
{
	struct rlimit memlock;

	return getrlimit(RLIMIT_MEMLOCK, &memlock) ? 0 : weft_min(setting, memlock.rlim_cur / 2);
}

static bool is_in_use(const struct weft_cache_entry *entry)
{
	return entry->references > 1;
}

/* Whether it has had a hit since this was last asked. */
static bool was_used(struct weft_cache_entry *entry, uint64_t now)
{
	if (!atomic_exchange(&entry->used, false) && !is_in_use(entry))
		return false;
	entry->last_used = now;
	return true;
}

static bool has_room(size_t size)
{
	return weft_caches.count < WEFT_CACHE_ENTRIES &&
	       weft_caches.bytes + size <= weft_caches.limit;
}

/* Evicts by the clock algorithm. */
bool weft_evict_for(size_t size, uint64_t now)
{
	for (size_t steps = 2 * weft_caches.count; steps && weft_caches.count && !has_room(size);
	     steps--) {
		struct weft_cache_entry *entry =
			weft_list_first(&weft_caches.entries, struct weft_cache_entry, node);

		if (was_used(entry, now))
			weft_list_move_tail(&weft_caches.entries, &entry->node);
		else
			weft_index_drop(entry);
	}
	return has_room(size);
}

bool weft_pin_cache_shrink(void)
{
	struct weft_cache_entry *entry, *next;

	weft_index_lock();
	weft_list_for_each_safe(entry, next, &weft_caches.entries, node) {
		if (!is_in_use(entry))
			weft_index_drop(entry);
	}
	weft_index_unlock();
	return weft_entries_collect();
}

void weft_evict_idle(uint64_t now)
{
	struct weft_cache_entry *entry, *next;

	weft_index_lock();
	weft_list_for_each_safe(entry, next, &weft_caches.entries, node) {
		if (!was_used(entry, now) && entry->last_used + WEFT_CACHE_IDLE_TIME <= now)
			weft_index_drop(entry);
	}
	weft_index_unlock();
}
