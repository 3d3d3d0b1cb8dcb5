/*
 * Directed receives whose sender is gone. Nothing is owed to such a receive that a link would miss,
 * so while there are any their senders are looked over from time to time: one that is connected is
 * probed by its link, and one that is not is called.
 *
 * Locking: the inbox's.
 */
#pragma once

#include "receive.h"

/* In place of a round's number. */
#define WEFT_EVERY_ROUND UINT8_MAX

/* A directed receive has been posted, and no round was due. */
void weft_vigil_start(struct weft_inbox *inbox);
/* Makes the round if it is due. */
void weft_vigil_tick(struct weft_transport *transport);
/* Ends the receives that only this peer could have matched. Returns whether there were any. */
bool weft_vigil_peer_lost(struct weft_peer *peer);

static inline bool weft_peer_is_awaited(const struct weft_peer *peer)
{
	const struct weft_vigil *vigil = &peer->port->inbox->vigil;

	return vigil->due &&
	       (peer->awaited_in == vigil->round || peer->awaited_in == WEFT_EVERY_ROUND);
}
