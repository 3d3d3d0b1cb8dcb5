/*
 * An atomic waits here if its latch is taken, or if it is left to a call of the program. So does all
 * that its peer sends after it: that peer's order is kept, and the others go on.
 */
#pragma once

#include "proto/core/peer.h"

/* From the handler of a message that has changed nothing. False if it cannot wait, and has to fail. */
bool weft_postpone(struct weft_peer *peer, const void *message, size_t length);
/* For each message of a peer that has some postponed. False if it is to be handled now. */
bool weft_postpone_behind(struct weft_peer *peer, const void *message, size_t length);
void weft_postponed_tick(struct weft_worker *worker);
/* For a peer that has some: since when the first has waited. */
uint64_t weft_postponed_since(const struct weft_peer *peer);
/* Handles all of a peer's now. */
void weft_postponed_flush(struct weft_peer *peer);
/* An atomic of the peer's has failed. If that cannot be told, nothing later passes it. */
void weft_postponed_fail(struct weft_peer *peer);

static inline bool weft_peer_has_postponed(const struct weft_peer *peer)
{
	return peer->active->rma.postponed;
}

static inline bool weft_worker_has_postponed(const struct weft_worker *worker)
{
	return worker->rma.postponing;
}
