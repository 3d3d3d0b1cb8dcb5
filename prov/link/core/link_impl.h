/* What the hub's parts and the links call of each other, under the hub's lock. */
#pragma once

#include <weft/base/fork.h>
#include <weft/link/link_set.h>

extern const struct weft_link_ops weft_self_link, weft_shm_link, weft_rc_link, weft_ud_link,
	weft_tcp_link;

/* One pass over the links. Returns how much it did. */
unsigned int weft_progress_pass(struct weft_link_set *set);
/* The links worth offering, other than self. */
unsigned int weft_cm_links_to(const struct weft_link_set *set, const struct weft_channel *channel);
/* Opens the link if need be. One that fails to open is tried again only after a shortage. */
int weft_link_get(struct weft_link_set *set, enum weft_link_kind kind, struct weft_link **link);

struct weft_channel *weft_channel_create(struct weft_link_set *set, const struct weft_name *name,
					 unsigned int ctx_index);
/* For one that is not listed: where to call the peer from now on. */
void weft_channel_rename(struct weft_channel *channel, const struct weft_name *name);
/* Takes the place of any other channel to that name. */
int weft_channel_list(struct weft_channel *channel);
/*
 * Gives a channel with nothing unconfirmed a new connection on that link. -FI_EAGAIN until its
 * former one is quiet, and -FI_EBUSY past the cap on queue pairs.
 */
int weft_channel_use(struct weft_channel *channel, enum weft_link_kind kind);
/* Brings it up, or else ends it. */
void weft_channel_start(struct weft_channel *channel, int *fd, bool mended);
/* The connection is dead but the peer may not be: calls it again, unless a call is under way. */
void weft_channel_broken(struct weft_channel *channel, const char *cause);
/* Frees the ending channels that have gone quiet, and returns their number. */
unsigned int weft_channels_reap(struct weft_link_set *set);

static inline bool weft_is_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -ENOBUFS ||
	       err == -ENOSPC;
}

/*
 * A link that owes or is owed something, and has heard nothing from the peer's host for this long,
 * calls its connection broken. The hub then has the rest of the timeout to reach the peer again.
 */
static inline uint64_t weft_link_timeout(const struct weft_link_set *set)
{
	return set->config.timeout / 2;
}

static inline void weft_channel_deliver(struct weft_channel *channel, const void *message,
					size_t length)
{
	weft_channel_note_traffic(channel);
	if (likely(!channel->error))
		channel->set->events->receive(channel, message, length);
}

static inline void weft_channel_path_ok(struct weft_channel *channel)
{
	channel->reconnects = 0;
}

static inline void weft_channel_offload_done(struct weft_channel *channel, void *cookie,
					     enum weft_offload_status status)
{
	channel->set->events->offloaded(channel, cookie, status);
}

static inline bool weft_channel_owner_waits(struct weft_channel *channel)
{
	return channel->set->events->expects(channel);
}
