/*
 * How a channel's messages outlive a connection, whether that broke or was left for another.
 *
 * Each direction is a stream of bytes, in which a message follows its 32-bit length. While a connection
 * works, the stream is only counted: the link frames messages in its own way, and keeps them until the
 * peer confirms them. When it stops, it hands back the rest, which is the end of the stream. The next
 * handshake tells each side how much the other has received, and the replay starts there.
 *
 * A replay travels in chunks: messages that carry raw bytes of the stream. So it can start inside a
 * message, and suits a link with a smaller payload. Chunks that are handed back are stream again.
 *
 * Ownership: the link set's. A channel has one only while it has something to replay, or part of a
 * message.
 * Locking: the worker's lock.
 */
#pragma once

#include <weft/link/channel.h>

/* The old connection is quiet. Drops what the peer has. False, after ending the channel, if it cannot. */
bool weft_replay_seek(struct weft_channel *channel, uint32_t position);
/* The new connection has started. The channel is up when the replay has left, which may be at once. */
void weft_replay_start(struct weft_channel *channel);
/* For each pass while WEFT_FLUSH_REPLAYS is set. Returns how much it did. */
unsigned int weft_replay_continue(struct weft_link_set *set);
/* For a channel that is about to be freed. */
void weft_replay_drop(struct weft_channel *channel);
