/* Opening and closing a NIC's cache, and what a child makes of it. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/base/limits.h>
#include <weft/proto/pin_cache_info.h>
#include "cache.h"

struct weft_caches weft_caches;

static void initialise(void)
{
	unsigned int generation = weft_caches.generation + 1;

	memset(&weft_caches, 0, sizeof(weft_caches));
	weft_caches.generation = generation;
	weft_caches.page = (size_t)getpagesize();
	weft_caches.task.fds[0] = weft_caches.task.fds[1] = -1;
	pthread_mutex_init(&weft_caches.life, NULL);
	pthread_mutex_init(&weft_caches.watch_lock, NULL);
	weft_list_init(&weft_caches.list);
	weft_list_init(&weft_caches.entries);
	weft_list_init(&weft_caches.shared);
}

/* The pins hold the parent's pages. */
static void forget_in_child(void)
{
	weft_watch_forget();
	weft_frames_close();
	weft_cache_task_forget();
	initialise();
}

__attribute__((constructor)) static void watch_forks(void)
{
	initialise();
	pthread_atfork(NULL, NULL, forget_in_child);
}

/* It is large and mostly untouched, which malloc would not keep so. */
static int create(struct weft_nic *nic, struct weft_pin_cache **created)
{
	struct weft_pin_cache *cache = mmap(NULL, sizeof(*cache), PROT_READ | PROT_WRITE,
					    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (cache == MAP_FAILED)
		return weft_errno();
	err = weft_list_empty(&weft_caches.list) ? weft_cache_task_start() : 0;
	if (err) {
		munmap(cache, sizeof(*cache));
		return err;
	}
	if (weft_list_empty(&weft_caches.list))
		weft_frames_open();
	cache->nic = nic;
	weft_pool_init(&cache->pool, sizeof(struct weft_cache_entry), WEFT_POOL_NO_INDEX);
	cache->generation = weft_caches.generation;
	weft_index_lock();
	weft_list_add_tail(&weft_caches.list, &cache->node);
	weft_index_unlock();
	weft_set_reclaim(weft_pin_cache_shrink);
	*created = cache;
	return 0;
}

int weft_pin_cache_open(struct weft_nic *nic, const struct weft_settings *settings,
			struct weft_pin_cache **opened)
{
	struct weft_pin_cache *cache;
	int err = 0;

	pthread_mutex_lock(&weft_caches.life);
	weft_list_for_each(cache, &weft_caches.list, node) {
		if (cache->nic == nic)
			break;
	}
	if (!cache)
		err = create(nic, &cache);
	if (cache) {
		cache->users++;
		weft_caches.setting = settings->pin_cache;
		weft_caches.by_faults = settings->pin_proof_by_faults;
		weft_caches.limit = weft_evict_limit(settings->pin_cache);
		*opened = cache;
	}
	pthread_mutex_unlock(&weft_caches.life);
	return err;
}

static void destroy(struct weft_pin_cache *cache)
{
	weft_index_close(cache);
	/* Another thread may be deregistering some of them. */
	for (weft_entries_collect(); cache->alive; weft_entries_collect())
		weft_nap();
	weft_pool_fini(&cache->pool);
	munmap(cache, sizeof(*cache));
	if (weft_list_empty(&weft_caches.list))
		weft_cache_task_stop();
}

void weft_pin_cache_close(struct weft_pin_cache *cache)
{
	if (weft_cache_is_inherited(cache))
		return;
	pthread_mutex_lock(&weft_caches.life);
	if (!--cache->users)
		destroy(cache);
	pthread_mutex_unlock(&weft_caches.life);
}

void weft_pin_cache_query(const struct weft_settings *settings, struct weft_pin_cache_info *info)
{
	*info = (struct weft_pin_cache_info){ .limit = weft_evict_limit(settings->pin_cache) };
	if (settings->pin_cache)
		info->obstacle = weft_uffd_obstacle();
	info->sources = settings->pin_proof_by_faults || weft_frames_would_show();
}
