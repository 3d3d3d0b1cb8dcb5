/*
 * Acknowledging messages, so that a sender knows which have arrived. Both sides count them. The
 * receiver's count goes back with its own sends, or else in an ACK a little later.
 */
#pragma once

#include "proto/core/peer.h"

/* Has the peer looked at in the next slow tick, and in later ones while there is cause. */
WEFT_COLD void weft_msg_tick_later(struct weft_peer *peer);

void weft_ack_send(struct weft_peer *peer, unsigned int flags);
/* This side takes no more messages. Says so, once. */
void weft_ack_close(struct weft_peer *peer);
/* The same just before a FIN, and only if the peer lacks an ack. */
void weft_ack_last(struct weft_peer *peer);
void weft_ack_arrived(struct weft_peer *peer, const void *message, size_t length);

/*
 * That many have arrived. A count that is out of date, or was never reached, changes nothing. A peer
 * that is closing still answers, but drops messages.
 */
static inline void weft_ack_confirm(struct weft_peer *peer, uint32_t count)
{
	if (weft_send_is_unconfirmed(peer, count) && likely(!peer->msg.closing))
		peer->sends_arrived = count;
}

/* It has said that it takes no more messages. */
static inline bool weft_peer_is_closing(const struct weft_peer *peer)
{
	return peer->msg.closing;
}

/* A message has been matched, or queued as unexpected. */
static inline void weft_ack_note(struct weft_peer *peer)
{
	peer->msg.received++;
	if (unlikely(!peer->msg.wants_tick))
		weft_msg_tick_later(peer);
}
