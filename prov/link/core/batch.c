/*
 * Batches that are held outside a pass. The application's next poll sends them, and in case there
 * is none the service thread looks in every millisecond. It goes on looking for a while after the
 * last batch, so that a busy caller does not have to wake it for each.
 */
#include "progress.h"

#define LOOK_TIME WEFT_MILLISECOND

enum {
	IDLE_LOOKS_MAX = 16
};

/* If the task is about to run anyway it is not woken, so it must see the flag. */
void weft_batch_watch(struct weft_link_set *set)
{
	atomic_store(&set->batch.watched, true);
	weft_task_wake(&set->progress.task, weft_now() + LOOK_TIME);
}

unsigned int weft_batch_flush(struct weft_link_set *set)
{
	unsigned int work = 0;

	for (unsigned int i = 0; i < set->link_count; i++) {
		if (set->links[i]->ops->send_batch)
			work += set->links[i]->ops->send_batch(set->links[i]);
	}
	return work;
}

uint64_t weft_batch_look(struct weft_link_set *set, uint64_t now)
{
	bool watched = atomic_load(&set->batch.watched);

	if (watched && weft_outsider_try_enter(set->lock)) {
		if (weft_batch_flush(set))
			weft_count(set->stats, batches_late);
		watched = ++set->batch.idle_looks < IDLE_LOOKS_MAX;
		store_relaxed(&set->batch.watched, watched);
		weft_outsider_exit(set->lock);
	}
	return watched ? now + LOOK_TIME : WEFT_NEVER;
}
