/*
 * Polling many workers, of which most are idle. One that has had no work for a while is parked: its
 * links are armed, as for a sleep, and one epoll set stands for all that are.
 *
 * Locking: that of a walk over the wait's sources.
 */
#pragma once

#include <weft/proto/wait.h>

/* So few are always polled. */
#define WEFT_SOURCES_POLLED 4

void weft_idle_walk(struct weft_wait *wait);
/* Before the wait's sources change: the source is polled again. It may be NULL. */
void weft_idle_change(struct weft_wait *wait, struct weft_wait_source *source);

/* Whether a sleeper may watch the epoll set in place of the sources that are not in the busy list. */
static inline bool weft_idle_stands_in(const struct weft_wait *wait)
{
	return wait->idle.parked && wait->idle.listed && wait->idle.all_automatic &&
	       wait->source_count > WEFT_SOURCES_POLLED;
}
