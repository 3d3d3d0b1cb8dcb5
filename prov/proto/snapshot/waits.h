/*
 * Finding what waits in a worker, and why. Posting reads no clock, so a wait is as old as the first
 * snapshot that has seen it.
 */
#pragma once

#include "proto/core/worker.h"

#define WEFT_WAITING(kind, reason, first_seen)             \
	((struct weft_waiting){ .what = (kind),            \
				.why = (reason),           \
				.index = FI_ADDR_NOTAVAIL, \
				.link = WEFT_LINK_KINDS,   \
				.since = (first_seen),     \
				.count = 1,                \
				.length = UINT64_MAX })

/* Joins it to those of the same kind, peer and reason. If there is no room, the youngest goes. */
void weft_waits_add(struct weft_waits *waits, const struct weft_waiting *waiting);
/* Returns how many peers, operations and receives it has looked at. */
size_t weft_waits_find(struct weft_waits *waits, struct weft_worker *worker, uint64_t now);
