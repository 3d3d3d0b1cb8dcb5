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
void weft_batch_watch(struct weft_hub *hub)
{
	atomic_store(&hub->batch.watched, true);
	weft_task_wake(&hub->task, weft_now() + LOOK_TIME);
}

unsigned int weft_batch_end(struct weft_hub *hub)
{
	unsigned int work = 0;

	for (unsigned int i = 0; i < hub->link_count; i++) {
		if (hub->links[i]->ops->push)
			work += hub->links[i]->ops->push(hub->links[i]);
	}
	return work;
}

uint64_t weft_batch_look(struct weft_hub *hub, uint64_t now)
{
	bool watched = atomic_load(&hub->batch.watched);

	if (watched && weft_trylock(hub->lock)) {
		if (weft_batch_end(hub))
			weft_count(hub->stats, batches_late);
		watched = ++hub->batch.idle_looks < IDLE_LOOKS_MAX;
		store_relaxed(&hub->batch.watched, watched);
		weft_unlock(hub->lock);
	}
	return watched ? now + LOOK_TIME : WEFT_NEVER;
}
