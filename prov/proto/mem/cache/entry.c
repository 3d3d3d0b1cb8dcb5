#include "cache.h"

struct weft_cache_entry *weft_entry_new(struct weft_pin_cache *cache, struct weft_pages range,
					size_t length)
{
	struct weft_cache_entry *entry;

	weft_lock(&cache->pool_lock);
	entry = weft_pool_get(&cache->pool);
	weft_unlock(&cache->pool_lock);
	if (!entry)
		return NULL;
	*entry = (struct weft_cache_entry){
		.cache = cache, .range = range, .length = length, .references = 1
	};
	cache->alive++;
	return entry;
}

static void free_entry(struct weft_cache_entry *entry)
{
	struct weft_pin_cache *cache = entry->cache;

	weft_evidence_end(&entry->evidence);
	weft_lock(&cache->pool_lock);
	weft_pool_put(&cache->pool, entry);
	weft_unlock(&cache->pool_lock);
	cache->alive--;
}

void weft_entry_release(struct weft_cache_entry *entry)
{
	if (--entry->references)
		return;
	entry->next_dead = weft_caches.dead;
	while (!atomic_compare_exchange_weak(&weft_caches.dead, &entry->next_dead, entry))
		;
	weft_task_wake(&weft_caches.task, weft_now() + WEFT_COLLECT_DELAY);
}

void weft_entry_unpin(struct weft_cache_entry *entry)
{
	uint64_t start = weft_now();

	weft_nic_unpin(&entry->public.pin);
	weft_cost_unpinned(&entry->cache->cost, entry->length, entry->public.pin.length,
			   weft_now() - start);
}

bool weft_entries_collect(void)
{
	struct weft_cache_entry *next = weft_caches.dead ?
						atomic_exchange(&weft_caches.dead, NULL) :
						NULL,
				*entry;
	bool any = false;

	while ((entry = next)) {
		next = entry->next_dead;
		if (entry->public.pin.handle) {
			weft_entry_unpin(entry);
			any = true;
		}
		free_entry(entry);
	}
	return any;
}
