/*
 * Ending the connection to a peer whose address was removed, with nothing lost on either side. Each
 * side waits until all that it began is confirmed, says so in an ACK, and takes a new connection
 * for what it posts later. When both have, this one is closed.
 */
#pragma once

#include "proto/core/peer.h"

void weft_disconnect_heard(struct weft_peer *peer);
/* Returns whether this side has a step left to take. */
bool weft_disconnect_tick(struct weft_peer *peer);
/* Starts this for each context of that endpoint. */
void weft_disconnect_name(struct weft_worker *worker, const struct weft_name *name);
/* For a close: a peer that is owed nothing must not wait for this side's other peers. */
void weft_disconnect_now(struct weft_peer *peer);
