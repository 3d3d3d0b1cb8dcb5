/*
 * Calls on all paths to a peer, a little apart, until one has proved to lead there. They are made
 * again and again, ever more rarely, until the race is stopped.
 */
#pragma once

#include "state.h"

struct weft_race;

enum weft_race_goal {
	WEFT_RACE_ANY,	/* beside a call to the peer's name, which gets a head start */
	WEFT_RACE_NAME, /* only the name */
	WEFT_RACE_FAST, /* the name, or a fast path */
};

/* The race has been stopped. The winner's socket is the callee's. NULL: the peer is gone. */
typedef void weft_race_end(void *owner, struct weft_cm_io *winner);

/* For a channel of which weft_host_has_ways() is true. NULL for want of memory. */
struct weft_race *weft_race_start(struct weft_ip *ip, struct weft_channel *channel,
				  enum weft_race_goal goal, weft_race_end *end, void *owner);
/* Frees it. */
void weft_race_stop(struct weft_race *race);
/* Ends the head start. */
void weft_race_hurry(struct weft_race *race);
/* Whether its first round is under way. That may take any time, since this process may be stopped. */
bool weft_race_is_young(const struct weft_race *race);
/* Whether some path has yet to fail for the first time. */
bool weft_race_has_hope(const struct weft_race *race);
/* Whether the peer's kernel seems to have answered, for a process that is busy or stopped. */
bool weft_race_has_host(const struct weft_race *race);
void weft_races_run_timers(struct weft_ip *ip);
