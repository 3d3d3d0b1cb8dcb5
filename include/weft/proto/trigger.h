/*
 * Work that waits for a counter to reach a threshold. Counting only marks it due; it is fired by
 * the next progress on any queue or counter of the domain, or else by the service thread.
 *
 * Ownership: the domain's.
 * Locking: its lock is held while a trigger settles, which keeps them in order. It is taken before
 * any worker's.
 */
#pragma once

#include <weft/base/lock.h>
#include <weft/base/map.h>
#include <weft/base/service.h>

struct weft_counter;

enum weft_trigger_result {
	WEFT_FIRED,
	WEFT_CANCELLED, /* the application is to be told */
	WEFT_DROPPED,
};

#define WEFT_TRIGGER_KEYS 4

struct weft_trigger {
	struct weft_list node;
	struct weft_counter *counter;
	uint64_t threshold;
	uint64_t age; /* 0 if it is not in its counter's tree */
	bool counts_errors;
	/* The caller sets the values by which it is to be found for removal. The rest are NULL. */
	struct weft_trigger_key {
		const void *value;
		struct weft_list alike;
		struct weft_trigger *trigger;
	} keys[WEFT_TRIGGER_KEYS];
	/* Called once, and may free the trigger. It may post and count, but adds no trigger. */
	void (*settle)(struct weft_trigger *trigger, enum weft_trigger_result result);
};

struct weft_triggers {
	atomic_bool due;
	struct weft_lock due_lock; /* a leaf */
	struct weft_list due_counters;

	struct weft_lock lock;
	struct weft_map by_key;
	uint64_t last_age;
	struct weft_list counters; /* those with triggers pending */
	bool started;
	struct weft_task task;

	/*
	 * Work in flight knows its counter by a number, so that the counter may close before it
	 * ends.
	 */
	struct weft_lock numbers_lock; /* a leaf */
	struct weft_map numbered;
	uint64_t last_number;
};

/* The number of no counter, for work that is not to be counted. */
#define WEFT_UNCOUNTED UINT64_MAX

void weft_triggers_init(struct weft_triggers *triggers);
/* None are pending. */
void weft_triggers_fini(struct weft_triggers *triggers);

/* Fires it before returning if the threshold is reached already. */
int weft_trigger_add(struct weft_counter *counter, struct weft_trigger *trigger);
/* Also waits for any trigger of the domain that is settling. */
bool weft_triggers_pending(struct weft_counter *counter);
/* Settles up to limit triggers that match, and returns their number. A key of NULL looks at all. */
size_t weft_triggers_remove(struct weft_triggers *triggers, const void *key,
			    bool (*match)(struct weft_trigger *trigger, const void *argument),
			    const void *argument, size_t limit, enum weft_trigger_result result);

/* Any thread may call this under any lock, while a trigger is pending. */
void weft_triggers_set_due(struct weft_counter *counter);
/* Hold no worker's lock for these two. */
void weft_triggers_run(struct weft_triggers *triggers);

static inline void weft_triggers_progress(struct weft_triggers *triggers)
{
	if (unlikely(load_relaxed(&triggers->due)))
		weft_triggers_run(triggers);
}

/* Sets one of a counter's two counts, after firing what the old value has made due. */
void weft_triggers_reset(struct weft_counter *counter, _Atomic uint64_t *count, uint64_t value);
/* For a trigger that is about to set a count: what is due stays so, and fires in its turn. */
void weft_triggers_keep_due(struct weft_counter *counter);

/* The counter's number, which no other will ever have, or 0 when memory has run out. */
uint64_t weft_triggers_number(struct weft_counter *counter);
/* After this, no work counts on it. */
void weft_triggers_forget(struct weft_counter *counter);
/* Counts one operation, unless that counter is forgotten. Any thread may call this under any lock. */
void weft_triggers_count(struct weft_triggers *triggers, uint64_t number, bool failed);
