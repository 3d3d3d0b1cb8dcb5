/*
 * What a worker remembers of its AV table, whose lock it shares with other threads: the peer at an
 * index, and the index or user ID of a sender.
 */
#pragma once

#include <weft/proto/av_table.h>
#include "peer.h"

/* The name at that index, or -FI_EINVAL. */
int weft_av_cache_name(struct weft_worker *worker, fi_addr_t index, struct weft_name *name);
/* Follows the lookup of its name. Without memory, the next post looks again. */
void weft_av_cache_add(struct weft_peer *peer, fi_addr_t index);
void weft_av_cache_forget(struct weft_peer *peer);
/* Asks the AV table itself. False for an unknown sender: a user ID can be FI_ADDR_NOTAVAIL too. */
bool weft_sender_look_up(struct weft_worker *worker, const struct weft_name *name,
			 fi_addr_t *address);
/*
 * The source in a completion: the sender's user ID, or else its index. FI_ADDR_NOTAVAIL unless the
 * endpoint has FI_SOURCE and the sender is in its AV table.
 */
fi_addr_t weft_sender_address(struct weft_ep_state *ep, uint64_t source,
			      const struct weft_name *name);

static inline bool weft_ep_is_connected_type(const struct weft_ep_state *ep)
{
	return ep != &ep->worker->ep;
}

/* The peer of a weft_dest_key(), unless it has to be looked up in the AV table, or there is none. */
WEFT_INLINE struct weft_peer *weft_av_cache_peer(struct weft_ep_state *ep, uint64_t dest)
{
	struct weft_worker *worker = ep->worker;
	struct weft_peer *peer;

	/* A worker of connected endpoints has nothing in its cache. */
	if (ep->peer)
		return ep->peer;
	peer = weft_map_get_cached(&worker->av_cache.peers_by_dest, dest);
	if (unlikely(!peer || !peer->channel.listed ||
		     load_relaxed(&worker->av->removals) != worker->av_cache.removals))
		return NULL;
	return peer;
}
