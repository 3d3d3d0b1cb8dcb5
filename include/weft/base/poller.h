/*
 * A set of descriptors with a callback each. The set's own descriptor is readable while any of
 * them is ready.
 *
 * Locking: the caller's.
 */
#pragma once

#include <sys/epoll.h>
#include <weft/base/compiler.h>

#define WEFT_POLLER_BATCH 32

struct weft_watch {
	void (*ready)(struct weft_watch *watch, uint32_t events);
};

struct weft_poller {
	int fd;
	/* The batch being dispatched, so that a callback may remove and free any watch. */
	int pending;
	struct epoll_event batch[WEFT_POLLER_BATCH];
};

/* As epoll_ctl, but gives -errno and says which limit it met. */
int weft_epoll_control(int set, int command, int fd, struct epoll_event *event);

int weft_poller_open(struct weft_poller *poller);
void weft_poller_close(struct weft_poller *poller);
/* A NULL watch only makes the set readable. */
int weft_poller_add(struct weft_poller *poller, int fd, uint32_t events, struct weft_watch *watch);
int weft_poller_change(struct weft_poller *poller, int fd, uint32_t events,
		       struct weft_watch *watch);
/* Call this before closing fd: a forked child's copy would keep it in the set. */
void weft_poller_remove(struct weft_poller *poller, int fd, struct weft_watch *watch);
/* Runs the callbacks of one batch of ready descriptors, without waiting. */
void weft_poller_dispatch(struct weft_poller *poller);
