/* The general path of a post, which takes a request of any shape. */
#pragma once

#include "proto/core/peer.h"

/* weft_ep_post() for an owner that has entered the worker. It exits it. */
int weft_post_general(struct weft_ep_state *ep, const struct weft_request *request);

/* The limit is per peer, so that one that is stuck holds up no other. */
static inline bool weft_peer_is_full(const struct weft_peer *peer, const struct weft_ep_state *ep)
{
	return peer->active->tx_count >= ep->attr.tx_size;
}
