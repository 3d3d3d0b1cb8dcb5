/*
 * What a link calls in the core. A link includes this, and nothing of the connection manager.
 *
 * A link's descriptors go into the link set's data_fds, which wake a thread that sleeps. Under manual
 * progress nobody watches those, so a link that is left with unsent data calls
 * weft_progress_poll_later(). Recalls and revocations must be served even then. So a link with
 * WEFT_CAP_SHM or WEFT_CAP_OFFLOAD also makes a WEFT_URGENT message show in control_fds.
 *
 * Sockets are made and closed through weft/base/fork.h, so that a forked child keeps none open.
 */
#pragma once

#include <weft/base/fork.h>
#include <weft/link/batch.h>
#include <weft/link/channel.h>
#include <weft/link/progress.h>

#define WEFT_DECLARE_LINK(KIND, name, verbs) extern const struct weft_link_ops weft_##name##_link;
WEFT_LINKS(WEFT_DECLARE_LINK)

/* The connection is dead but the peer may not be. Takes the channel down, and reconnects it. */
void weft_channel_broken(struct weft_channel *channel, const char *cause);

static inline bool weft_is_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -ENOBUFS ||
	       err == -ENOSPC;
}

/*
 * A link that waits for the peer's host, and has heard nothing from it for this long, reports its
 * connection broken. The rest of FI_WEFT_TIMEOUT is left for reconnecting.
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

/* The peer has ended the connection in good order. */
static inline void weft_channel_fin_arrived(struct weft_channel *channel)
{
	channel->fin_received = true;
	weft_channel_fail(channel, FI_ECONNRESET, "the peer has closed");
}

static inline void weft_channel_offload_done(struct weft_channel *channel, void *cookie,
					     enum weft_offload_status status)
{
	channel->set->events->offloaded(channel, cookie, status);
}

/*
 * Something has got through, as only the link can tell: the peer has acknowledged or answered it.
 * A channel is given up when it keeps breaking without this.
 */
static inline void weft_channel_path_ok(struct weft_channel *channel)
{
	channel->reconnects = 0;
}

/* Whether the worker waits for anything from the peer, so that silence needs a keepalive. */
static inline bool weft_channel_owner_waits(struct weft_channel *channel)
{
	return channel->set->events->expects(channel);
}
