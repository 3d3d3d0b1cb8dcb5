/*
 * What becomes of a send that has completed: it arrives, or its sender is told.
 *
 * Both sides count messages. The receiver's count goes back with its own sends, or else in an ack
 * a little later. If a connection is lost with a completed send past that count, an error entry says
 * so, and operations to that peer fail until the entry has been read.
 */
#pragma once

#include "proto/core/op.h"

/* Has the peer looked at in the hub's next review, and in later ones while there is cause. */
WEFT_COLD void weft_peer_review_later(struct weft_peer *peer);
/* The hub's event. */
bool weft_review(struct weft_link_set *links);

void weft_ack_send(struct weft_peer *peer, unsigned int flags);
/* This side takes no more messages. Says so, once. */
void weft_ack_close(struct weft_peer *peer);
/* The same just before a farewell, and only if the peer lacks an ack. */
void weft_ack_last(struct weft_peer *peer);
void weft_ack_arrived(struct weft_peer *peer, const void *message, size_t length);

/* Whether something that the application takes for done is not known to have arrived. */
bool weft_peer_is_in_doubt(const struct weft_peer *peer);
/* The hub's event. */
void weft_gap_unlisted(struct weft_channel *channel);
/* The peer that an operation to that lane must still go to, so as to pass nothing; or NULL. */
struct weft_peer *weft_gap_peer(struct weft_worker *worker, uint64_t key);
/* Fails the request if it would pass a loss that is not known yet. Gives 1 then, or an error. */
int weft_gap_refuse(struct weft_ep_state *ep, const struct weft_request *request,
		    const struct weft_name *name);

/* Of a peer that is lost, before its operations fail: whether a completed one may be lost too. */
bool weft_gap_exists(struct weft_peer *peer);
/* After they have failed. If that has not told the application, this does. */
void weft_gap_report(struct weft_peer *peer, bool told);

/* A message has been matched or kept. */
static inline void weft_ack_note(struct weft_peer *peer)
{
	peer->received++;
	if (unlikely(!peer->in_review))
		weft_peer_review_later(peer);
}
