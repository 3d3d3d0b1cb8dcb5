/*
 * A completion counter.
 *
 * Locking: workers count under their own locks, so counting takes leaf locks only and posts
 * nothing.
 */
#pragma once

#include <weft/proto/wait.h>

#define WEFT_NO_THRESHOLD UINT64_MAX

struct weft_counter {
	_Atomic uint64_t successes, errors;
	_Atomic uint64_t next_threshold; /* the lowest among pending */
	struct weft_wait wait;
	uint64_t number; /* by which deferred work knows it, or 0 */

	/* Under the lock of wait.triggers. */
	struct weft_list pending; /* triggers, by threshold and then by age */
	struct weft_list node;	  /* linked while any are pending */
	void *tree;		  /* of tsearch(): finds a new trigger's place among those */

	struct weft_list due_node; /* under the due_lock of wait.triggers */
};

void weft_counter_init(struct weft_counter *counter, struct weft_triggers *triggers);
/* No triggers are pending. Deferred work may still be in flight. */
void weft_counter_fini(struct weft_counter *counter);

/* Counts one operation, and wakes sleepers. */
void weft_counter_count(struct weft_counter *counter, bool failed);
/* After any other change to successes or errors. */
void weft_counter_changed(struct weft_counter *counter);

static inline uint64_t weft_counter_total(struct weft_counter *counter)
{
	return atomic_load(&counter->successes) + atomic_load(&counter->errors);
}
