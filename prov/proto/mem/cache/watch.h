/*
 * Watching the mappings under a range, so that the log has each change to it for which Linux sends
 * an event. silent.h deals with the others.
 *
 * Locking: the caller makes the first group of calls one at a time.
 */
#pragma once

#include "uffd.h"

/* A buffer that spans more mappings than this is not watched. */
#define WEFT_WATCH_PARTS 32

/* A watched range, with one part for each mapping. */
struct weft_watch {
	uintptr_t bounds[WEFT_WATCH_PARTS + 1];
	unsigned int parts;
	unsigned int owned; /* a bit for each part whose owner Linux will tell */
	uint64_t since;	    /* changes from this one on are news to it */
};

/*
 * To be called before the range is pinned. It refuses all but private, writable, anonymous memory.
 * It calls forget() with each mapping that was not watched, since anything may have happened there.
 */
bool weft_watch_begin(struct weft_pages range, void (*forget)(struct weft_pages range),
		      struct weft_watch *watch);
/* Leaves each writable mapping that is not needed as it would be without weft. */
void weft_watch_end_unneeded(bool (*is_needed)(struct weft_pages mapping));
/* The same for every mapping. */
void weft_watch_end_all(void);
bool weft_watch_has_rival(void);
/* Also stops the userfaultfd. No range may be in use. */
void weft_watch_stop(void);
/* In a child. */
void weft_watch_forget(void);

/* Any thread may call the rest, under any lock. */

/* To be called once the range is pinned, and before it is checked. */
bool weft_watch_complete(struct weft_watch *watch);
/* After INTACT, this part is still watched, and the log has the event of each change that is over. */
enum weft_watch_state weft_watch_check(const struct weft_watch *watch, struct weft_pages range);
