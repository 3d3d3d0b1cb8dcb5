/*
 * Detects the death of a sender that a directed receive waits for. A link probes only peers with
 * traffic outstanding, and a posted receive is not traffic. So such senders are checked in rounds:
 * by keepalive if they are connected, else by connecting. If one is dead, its receives fail.
 *
 * Locking: the receive queue's.
 */
#pragma once

#include "rxq.h"

/* In place of a round's number. */
#define WEFT_EVERY_ROUND UINT8_MAX

/* A directed receive has been posted, and no round was due. */
void weft_sender_watch_start(struct weft_rxq *rxq);
/* Makes the round if it is due. */
void weft_sender_watch_tick(struct weft_worker *worker);
/* Ends the receives that only this peer could have matched. Returns whether there were any. */
bool weft_sender_watch_peer_lost(struct weft_peer *peer, bool cancellable);

static inline bool weft_peer_is_watched(const struct weft_peer *peer)
{
	const struct weft_sender_watch *sender_watch = &peer->ep->rxq->sender_watch;

	return sender_watch->due && (peer->msg.watched_in == sender_watch->round ||
				     peer->msg.watched_in == WEFT_EVERY_ROUND);
}
