/*
 * The application's next poll sends a batch that is held. In case there is none, the service thread
 * checks every millisecond. It goes on checking for a while after the last batch, so that a busy
 * application does not have to wake it for each.
 */
#include "core.h"

#define CHECK_TIME WEFT_MILLISECOND

enum {
	IDLE_CHECKS_MAX = 16
};

/* If the task is about to run anyway it is not woken, so it must see the flag. */
void weft_batch_watch(struct weft_link_set *set)
{
	atomic_store(&set->batch.watched, true);
	weft_task_wake(&set->progress.task, weft_now() + CHECK_TIME);
}

unsigned int weft_batch_flush(struct weft_link_set *set)
{
	unsigned int work = 0;

	for (struct weft_link **link = set->links; *link; link++) {
		if ((*link)->ops->send_batch)
			work += (*link)->ops->send_batch(*link);
	}
	return work;
}

uint64_t weft_batch_check(struct weft_link_set *set, uint64_t now)
{
	bool watched = atomic_load(&set->batch.watched);

	if (watched && weft_outsider_try_enter(set->lock)) {
		if (weft_batch_flush(set))
			weft_count(set->stats, batches_late);
		watched = ++set->batch.idle_checks < IDLE_CHECKS_MAX;
		store_relaxed(&set->batch.watched, watched);
		weft_outsider_exit(set->lock);
	}
	return watched ? now + CHECK_TIME : WEFT_NEVER;
}
