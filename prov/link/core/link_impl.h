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
/* The same after the peer's NIC has not answered for long, so that other rails are tried first. */
void weft_channel_fell_silent(struct weft_channel *channel, const char *cause);

/* The connection has much to send, and would use further sockets. They come later, if at all. */
void weft_channel_ask_for_subflows(struct weft_channel *channel);

static inline bool weft_is_outage(int err)
{
	return err == -ETIMEDOUT || err == -EHOSTUNREACH || err == -ENETUNREACH ||
	       err == -ENETDOWN || err == -EHOSTDOWN;
}

static inline bool weft_is_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -ENOBUFS ||
	       err == -ENOSPC;
}

/* Silence is noticed within this time if a message is under way, which leaves time to fail over. */
static inline uint64_t weft_silence_time(const struct weft_link_set *set)
{
	return set->config.timeout / 3;
}

/*
 * A link that waits for the peer's host, and has heard nothing from it for this long, reports its
 * connection broken. The rest of FI_WEFT_TIMEOUT is left for reconnecting.
 */
static inline uint64_t weft_link_timeout(const struct weft_link_set *set)
{
	return set->config.timeout / 2;
}

/*
 * A connection that stops hands back the end of what it was given to send, oldest first. It must leave
 * out only what the peer's link has confirmed, and will deliver or keep. That may be the start of a
 * message. If these bytes start one, there are at least 8, and total is its length. Else that is 0.
 */
void weft_channel_hand_back(struct weft_channel *channel, const void *bytes, size_t length,
			    size_t total);
/* In place of a message whose memory is gone. If the peer turns out to lack it, the channel ends. */
void weft_channel_hand_back_unreadable(struct weft_channel *channel);
/*
 * It also passes on a message of which only the start has arrived. Kept are at least 8 bytes, and
 * all that were not received in place.
 */
void weft_channel_keep_partial(struct weft_channel *channel, const void *bytes, size_t kept,
			       size_t missing);
/* Whether the channel holds anything that the peer may lack. */
bool weft_channel_has_replay(const struct weft_channel *channel);
WEFT_COLD void weft_channel_deliver_chunk(struct weft_channel *channel, const void *chunk,
					  size_t length);

static inline bool weft_is_chunk(const void *message)
{
	return *(const uint8_t *)message == WEFT_CHUNK_MARK;
}

/* The message's first byte can be read, even if its length is 0. */
static inline void weft_channel_deliver(struct weft_channel *channel, const void *message,
					size_t length)
{
	if (unlikely(weft_is_chunk(message))) {
		weft_channel_deliver_chunk(channel, message, length);
		return;
	}
	channel->received += weft_stream_size(length);
	weft_channel_note_traffic(channel);
	if (likely(!channel->error))
		channel->set->events->receive(channel, message, length);
}

/* That many bytes are in the place that get_recv_iov has named, and will not be delivered. */
static inline void weft_channel_recv_advance(struct weft_channel *channel, void *hdr, size_t length)
{
	channel->received += (uint32_t)length;
	channel->set->events->recv_advance(channel, hdr, length);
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
	channel->replays = 0;
}

/* Whether the worker waits for anything from the peer, so that silence needs a keepalive. */
static inline bool weft_channel_owner_waits(struct weft_channel *channel)
{
	return channel->replaying || channel->set->events->expects(channel);
}
