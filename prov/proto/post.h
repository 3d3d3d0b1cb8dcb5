/* What post.c and its shortcuts in express.c share. */
#pragma once

#include <weft/proto/directory.h>
#include "op.h"

/* weft_port_post() for a caller that has taken the lock. */
int weft_post_and_unlock(struct weft_port *port, const struct weft_request *request);

static inline bool weft_port_has_one_peer(const struct weft_port *port)
{
	return port != &port->transport->port;
}

/* The route's peer, unless it has to be looked up in the directory, or there is none. */
static inline struct weft_peer *weft_peer_at_hand(struct weft_port *port, uint64_t route)
{
	struct weft_transport *transport = port->transport;
	struct weft_peer *peer;

	if (weft_port_has_one_peer(port))
		return port->peer;
	peer = weft_map_get_again(&transport->routes, route);
	if (unlikely(!peer || !peer->channel.listed ||
		     load_relaxed(&transport->directory->removals) != transport->removals))
		return NULL;
	return peer;
}
