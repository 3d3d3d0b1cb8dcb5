/* The service thread's work for the cache: it gives back pins, and ends watches that are not needed. */
#include <sys/eventfd.h>
#include <unistd.h>
#include <weft/base/limits.h>
#include "cache.h"

#define AGEING_PERIOD WEFT_SECOND
/* A watch slows the program's munmap, and is in the way of its own userfaultfd and some mremaps. */
#define LOOK_PERIOD (50 * WEFT_MILLISECOND)
/* Going through the mappings takes at most one part in so many of the time. */
#define PRUNING_SHARE 1000

static void prune(uint64_t now)
{
	if (now < weft_caches.next_pruning || !atomic_exchange(&weft_caches.has_dropped, false))
		return;
	weft_watch_end_unneeded(weft_index_overlaps);
	weft_caches.next_pruning =
		now + weft_min(PRUNING_SHARE * (weft_now() - now), WEFT_CACHE_IDLE_TIME);
}

static void review_watches(uint64_t now)
{
	if (pthread_mutex_trylock(&weft_caches.watch_lock))
		return;
	if (now >= weft_caches.next_ageing) {
		weft_caches.next_ageing = now + AGEING_PERIOD;
		weft_evict_idle(now);
	}
	if ((!weft_caches.count && weft_caches.last_watch + AGEING_PERIOD <= now) ||
	    weft_watch_has_rival()) {
		weft_index_forget(WEFT_ALL_PAGES);
		weft_watch_end_all();
		weft_caches.watching = false;
	} else {
		prune(now);
	}
	pthread_mutex_unlock(&weft_caches.watch_lock);
}

void weft_cache_task_note_watch(uint64_t now)
{
	weft_caches.last_watch = now;
	if (!atomic_exchange(&weft_caches.watching, true))
		weft_task_wake(&weft_caches.task, now + LOOK_PERIOD);
}

static uint64_t tidy(struct weft_task *task, unsigned int fired)
{
	uint64_t now = weft_now();
	eventfd_t events;

	if (fired)
		eventfd_read(task->fds[0], &events);
	else
		weft_task_watch(task, 0);
	weft_index_catch_up();
	if (weft_caches.watching && now >= weft_caches.next_look) {
		weft_caches.next_look = now + LOOK_PERIOD;
		review_watches(now);
	}
	weft_entries_collect();
	if (fired)
		return now + WEFT_COLLECT_DELAY;
	return weft_caches.watching ? weft_caches.next_look : WEFT_NEVER;
}

void weft_cache_task_forget(void)
{
	int fd = weft_caches.task.fds[0];

	weft_caches.task.fds[0] = -1;
	if (fd >= 0)
		close(fd);
}

int weft_cache_task_start(void)
{
	int err;

	weft_caches.task.run = tidy;
	weft_caches.task.fds[0] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (weft_caches.task.fds[0] < 0)
		return weft_errno();
	err = weft_task_start(&weft_caches.task);
	if (err)
		weft_cache_task_forget();
	return err;
}

void weft_cache_task_stop(void)
{
	weft_task_stop(&weft_caches.task);
	weft_watch_stop();
	weft_frames_close();
	weft_caches.watching = false;
	weft_cache_task_forget();
}
