/* What the core's files call of each other, and what the connection manager calls in them. */
#pragma once

#include "link_impl.h"

/* The core's only way up to the connection manager. */
struct weft_cm_ops {
	void (*tick)(struct weft_link_set *set);
	/* The channel is down, and has no error yet. */
	void (*reconnect)(struct weft_channel *channel, const char *cause);
	void (*ask_for_qp)(struct weft_channel *channel);
	void (*ask_for_subflows)(struct weft_channel *channel);
	/* Frees the ending channels that have gone quiet, and returns their number. */
	unsigned int (*reap)(struct weft_link_set *set);
	/* Ends every channel, and frees the manager. */
	void (*close)(struct weft_link_set *set);
};

/*
 * Opens the link if need be, and gives -FI_EAGAIN meanwhile. One that fails to open is tried again
 * only after a shortage.
 */
int weft_link_get(struct weft_link_set *set, const struct weft_link_ops *ops, unsigned int rail,
		  struct weft_link **link);

struct weft_channel *weft_channel_create(struct weft_link_set *set, const struct weft_name *name,
					 unsigned int ctx_index);
/* For a channel that is not listed: where to reach the peer from now on. */
void weft_channel_rename(struct weft_channel *channel, const struct weft_name *name);
/* Takes the place of any other channel to that context. */
int weft_channel_list(struct weft_channel *channel);

/* Gives the service thread its task, which does nothing until weft_progress_start(). */
int weft_progress_open(struct weft_link_set *set);
void weft_progress_start(struct weft_link_set *set);
/* Returns how much it did. */
unsigned int weft_progress_pass(struct weft_link_set *set);

/* For the service thread, without the lock: sends what is held. Returns when to check again. */
uint64_t weft_batch_check(struct weft_link_set *set, uint64_t now);
