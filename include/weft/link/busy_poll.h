/*
 * Whether an application spins on an event queue, and so takes the steps of handshakes itself. The
 * service thread then stops watching for them, and only looks in once a millisecond: woken for each
 * step, it would take the application's core and find nothing left to do.
 *
 * Locking: none. A count that is lost only delays the change.
 */
#pragma once

#include <weft/base/clock.h>

#define WEFT_BUSY_POLL_LOOK_TIME WEFT_MILLISECOND
/* Polls in that time. */
#define WEFT_BUSY_POLL_POLLS 4

enum weft_cm_poll {
	WEFT_CM_TRY,	/* does what can be done, unless another thread is at it */
	WEFT_CM_FINISH, /* waits its turn, and finishes every handshake that can be */
	WEFT_CM_SLEEP,	/* the application is about to sleep */
};

struct weft_busy_poll {
	atomic_uint polls;
	atomic_bool on;
	uint64_t since; /* the service thread's own */
};

/* Returns the count. */
static inline unsigned int weft_busy_poll_note(struct weft_busy_poll *spin)
{
	unsigned int polls = load_relaxed(&spin->polls) + 1;

	store_relaxed(&spin->polls, polls);
	return polls;
}

/* Returns whether the service thread has to be told. */
static inline bool weft_busy_poll_leave(struct weft_busy_poll *spin)
{
	store_relaxed(&spin->polls, 0);
	return load_relaxed(&spin->on) && atomic_exchange(&spin->on, false);
}

/* For the service thread. Returns whether it is on. */
static inline bool weft_busy_poll_review(struct weft_busy_poll *spin, uint64_t now)
{
	uint64_t looks = (now - spin->since) / WEFT_BUSY_POLL_LOOK_TIME;

	if (looks) {
		atomic_store(&spin->on,
			     atomic_exchange(&spin->polls, 0) >= looks * WEFT_BUSY_POLL_POLLS);
		spin->since = now;
	}
	return atomic_load(&spin->on);
}
