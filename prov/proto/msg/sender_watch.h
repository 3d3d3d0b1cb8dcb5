/*
 * Directed receives whose sender is gone. Nothing is owed to such a receive that a link would miss,
 * so while there are any their senders are looked over from time to time: one that is connected is
 * probed by its link, and one that is not is called.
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
bool weft_sender_watch_peer_lost(struct weft_peer *peer);

static inline bool weft_peer_is_watched(const struct weft_peer *peer)
{
	const struct weft_sender_watch *sender_watch = &peer->ep->rxq->sender_watch;

	return sender_watch->due &&
	       (peer->watched_in == sender_watch->round || peer->watched_in == WEFT_EVERY_ROUND);
}
