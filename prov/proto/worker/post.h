/* What post.c and its fast paths in express.c share. */
#pragma once

#include <weft/proto/av_table.h>
#include "proto/core/op.h"

/* weft_ep_post() for a caller that has taken the lock. */
int weft_post_and_unlock(struct weft_ep_state *ep, const struct weft_request *request);

static inline bool weft_ep_has_one_peer(const struct weft_ep_state *ep)
{
	return ep != &ep->worker->ep;
}

/* The route's peer, unless it has to be looked up in the AV table, or there is none. */
static inline struct weft_peer *weft_peer_at_hand(struct weft_ep_state *ep, uint64_t dest)
{
	struct weft_worker *worker = ep->worker;
	struct weft_peer *peer;

	if (weft_ep_has_one_peer(ep))
		return ep->peer;
	peer = weft_map_get_cached(&worker->peers_by_dest, dest);
	if (unlikely(!peer || !peer->channel.listed ||
		     load_relaxed(&worker->av->removals) != worker->removals))
		return NULL;
	return peer;
}
