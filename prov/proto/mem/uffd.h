/*
 * A watch on this process's address space, which shows that the pages behind a range have not
 * changed. It is a userfaultfd that protects no page, so no fault ever waits for it. A thread that
 * unmaps or drops watched memory sleeps until weft's reader has read the event, and the reader puts
 * it in a log.
 *
 * Locking: the caller makes the first group of calls one at a time. The reader takes no lock.
 */
#pragma once

#include <weft/base/compiler.h>

/* A buffer that spans more mappings than this is not watched. */
#define WEFT_WATCH_PARTS 32

/* Whole pages. */
struct weft_pages {
	uintptr_t start, end;
};

/* A watched range, with one part for each mapping. */
struct weft_watch {
	uintptr_t bounds[WEFT_WATCH_PARTS + 1];
	unsigned int parts;
	unsigned int
		owned;	 /* a bit for each part of which Linux will say whose watch it is under */
	uint64_t since;	 /* changes from this one on are news to it */
	uint64_t faults; /* the process's; one more breaks it */
};

enum weft_watch_state {
	WEFT_WATCH_INTACT,
	WEFT_WATCH_BUSY, /* some thread is changing some watched memory */
	WEFT_WATCH_BROKEN,
};

/* Harmless if it runs. The reader adds to the eventfd after each change. -FI_ENOSYS is final. */
int weft_uffd_start(int wake_fd);
/* Harmless if it does not run. No range may be in use. */
void weft_uffd_stop(void);
/* In a child, whose mappings nothing watches. */
void weft_uffd_forget(void);
/*
 * To be called before the range is pinned. It refuses all but private, writable, anonymous memory.
 * It calls forget() with each mapping that was not watched, since anything may have happened there.
 */
bool weft_uffd_watch(struct weft_pages range, void (*forget)(struct weft_pages range),
		     struct weft_watch *watch);
/* Leaves every mapping as it would be without weft. */
void weft_uffd_unwatch_all(void);
/* Whether the program has a userfaultfd too. A mapping can have only one, so weft must stand back. */
bool weft_uffd_has_rival(void);

/* Any thread may call the rest, under any lock. */

/* Why there can be no watch in this process, or NULL. It starts nothing. */
const char *weft_uffd_obstacle(void);
/* To be called once the range is pinned, and before it is checked. */
bool weft_uffd_complete(struct weft_watch *watch);
/* After INTACT, this part of the watch has the same pages as before, or else the log says otherwise. */
enum weft_watch_state weft_uffd_check(const struct weft_watch *watch, struct weft_pages range);
/* How many changes have been logged. */
uint64_t weft_uffd_changes(void);
/* One that the log no longer holds is a change to everything. */
struct weft_pages weft_uffd_change(uint64_t number);
bool weft_uffd_has_changed(struct weft_pages range, uint64_t since);
