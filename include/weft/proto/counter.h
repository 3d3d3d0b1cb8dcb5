/*
 * A completion counter.
 *
 * Locking: transports count under their own locks, so counting takes leaf locks only and posts
 * nothing.
 */
#pragma once

#include <weft/proto/wait.h>

struct weft_counter {
	_Atomic uint64_t successes, errors;
	struct weft_wait wait;
};

/* Counts one operation, and wakes sleepers. */
void weft_counter_count(struct weft_counter *counter, bool failed);
