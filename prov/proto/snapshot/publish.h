/*
 * Keeping a domain's snapshot current, on the service thread. That waits for no lock, so a stuck
 * program stops neither this nor the other tasks.
 */
#pragma once

#include "proto/core/worker.h"

/* As a worker joins and leaves its memory domain's list, under the list_lock. */
void weft_snapshot_worker_started(struct weft_worker *worker);
void weft_snapshot_worker_closed(struct weft_worker *worker);

WEFT_COLD void weft_snapshot_sample_as_owner(struct weft_worker *worker);

/* For the owner of a worker's lock, as a poll or a post on the general path ends. */
static inline void weft_snapshot_sample_if_wanted(struct weft_worker *worker)
{
	if (unlikely(load_relaxed(&worker->sample.wanted)))
		weft_snapshot_sample_as_owner(worker);
}
