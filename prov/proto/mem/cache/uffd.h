/*
 * The process's one userfaultfd, and what can be asked of it. It protects no page, so no fault ever
 * waits for it.
 *
 * Locking: the caller makes the first three calls one at a time. Any thread may make the rest.
 */
#pragma once

#include <sys/types.h>
#include "pages.h"

/* So much of a range does weft_uffd_probe_owner() look at. */
#define WEFT_OWNER_PROBE_MAX ((size_t)512 << 10)

enum weft_watch_state {
	WEFT_WATCH_INTACT,
	WEFT_WATCH_BUSY, /* some thread is changing some watched memory */
	WEFT_WATCH_BROKEN,
};

typedef enum weft_watch_state weft_uffd_probe_fn(struct weft_pages range);

/* Harmless if it runs. The reader adds to the eventfd after each change. -FI_ENOSYS is final. */
int weft_uffd_start(int wake_fd);
/* Harmless if it does not run. No mapping may be watched: a child may hold the descriptor. */
void weft_uffd_stop(void);
/* In a child, whose mappings nothing watches. */
void weft_uffd_forget(void);

/* Why there can be none in this process, or NULL. It starts nothing. */
const char *weft_uffd_obstacle(void);
/* Whether it runs, and the program has left its descriptor alone. */
bool weft_uffd_is_open(void);
int weft_uffd_fd(void);
pid_t weft_uffd_reader_tid(void);

/* Also waits for any thread that is dropping pages. It fails on another userfaultfd's mapping. */
bool weft_uffd_register(struct weft_pages range);
void weft_uffd_unregister(struct weft_pages range);

/* Whether the range lies within one watched mapping. */
enum weft_watch_state weft_uffd_probe(struct weft_pages range);
/* Also whether that is this one's and writable. Its first page must be present. Old kernels say no. */
enum weft_watch_state weft_uffd_probe_owner(struct weft_pages range);
/* Probes again for a few milliseconds while it is busy. */
enum weft_watch_state weft_uffd_patiently(weft_uffd_probe_fn *ask, struct weft_pages range);
/* Whether an event is still to be read after that time. */
bool weft_uffd_stays_busy(void);
