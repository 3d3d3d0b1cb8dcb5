/*
 * Keeping a domain's snapshot current, on the service thread. That waits for no lock, so a stuck
 * program stops neither this nor the other tasks.
 */
#pragma once

#include "proto/core/worker.h"

/* As a worker joins and leaves its memory domain's list, under the list_lock. */
void weft_snapshot_worker_started(struct weft_worker *worker);
void weft_snapshot_worker_closed(struct weft_worker *worker);
