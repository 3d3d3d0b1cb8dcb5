/*
 * Whether an application busy-polls an event queue, and so advances handshakes itself. The service
 * thread then stops watching their sockets, and only checks once a millisecond. If it were woken
 * for each message, it would take the application's core and find nothing left to do.
 *
 * Locking: none. A count that is lost only delays the change.
 */
#pragma once

#include <weft/base/clock.h>
#include <weft/base/compiler.h>

#define WEFT_BUSY_POLL_PERIOD WEFT_MILLISECOND
/* This many polls in each period count as busy polling. */
#define WEFT_BUSY_POLL_POLLS 4

enum weft_cm_poll {
	WEFT_CM_TRY,	/* does what can be done, unless another thread is at it */
	WEFT_CM_FINISH, /* waits for the lock, and finishes every handshake that can be */
	WEFT_CM_SLEEP,	/* the application is about to sleep */
};

struct weft_busy_poll {
	atomic_uint polls;
	atomic_bool on;
	uint64_t since; /* the service thread's own */
};

/* Returns the count. */
static inline unsigned int weft_busy_poll_note(struct weft_busy_poll *busy_poll)
{
	unsigned int polls = load_relaxed(&busy_poll->polls) + 1;

	store_relaxed(&busy_poll->polls, polls);
	return polls;
}

/* Returns whether the service thread has to be told. */
static inline bool weft_busy_poll_leave(struct weft_busy_poll *busy_poll)
{
	store_relaxed(&busy_poll->polls, 0);
	return load_relaxed(&busy_poll->on) && atomic_exchange(&busy_poll->on, false);
}

/* For the service thread. Returns whether it is on. */
static inline bool weft_busy_poll_review(struct weft_busy_poll *busy_poll, uint64_t now)
{
	uint64_t periods = (now - busy_poll->since) / WEFT_BUSY_POLL_PERIOD;

	if (periods) {
		atomic_store(&busy_poll->on, atomic_exchange(&busy_poll->polls, 0) >=
						     periods * WEFT_BUSY_POLL_POLLS);
		busy_poll->since = now;
	}
	return atomic_load(&busy_poll->on);
}
