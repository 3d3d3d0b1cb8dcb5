/*
 * On RoCE, making an address handle or connecting a queue pair waits up to a second for the remote
 * port's MAC address. Under the worker's lock that would keep every other peer waiting too, so a
 * short-lived thread makes the call.
 *
 * Ownership: embedded in the call's arguments, which are the thread's until it has been joined.
 */
#pragma once

#include <weft/base/service.h>

struct weft_resolver {
	int (*call)(struct weft_resolver *resolver);
	pthread_t thread;
	uint64_t deadline;
	int error;
	atomic_bool cancelled, done;
};

/* The resolver is zeroed. A call that gives -FI_ETIMEDOUT is made again, for that long. */
int weft_resolver_start(struct weft_resolver *resolver, int (*call)(struct weft_resolver *),
			uint64_t timeout);
/* Cancels, waits for the call under way, and returns its result. */
int weft_resolver_join(struct weft_resolver *resolver);

/* No further call is made. */
static inline void weft_resolver_cancel(struct weft_resolver *resolver)
{
	atomic_store(&resolver->cancelled, true);
}

static inline bool weft_resolver_is_done(struct weft_resolver *resolver)
{
	return atomic_load(&resolver->done);
}
