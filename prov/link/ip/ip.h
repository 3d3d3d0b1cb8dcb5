/* What the connection manager tells the IP paths. */
#pragma once

#include "hosts.h"

int weft_ip_open(struct weft_ip *ip, struct weft_link_set *set,
		 const struct weft_listener *listener);
/* After the last channel has been forgotten, and also after an open that failed. */
void weft_ip_close(struct weft_ip *ip);
/* After the handshakes have had theirs. */
void weft_ip_tick(struct weft_ip *ip);
/* A handshake on that socket has given the channel a connection, which is about to start. */
void weft_ip_connected(struct weft_ip *ip, struct weft_channel *channel,
		       const struct weft_cm_io *io);
void weft_ip_forget(struct weft_ip *ip, struct weft_channel *channel);
/* Whether the socket's own interface is down, while the peer may be reached in another way. */
bool weft_ip_has_lost(const struct weft_ip *ip, const struct weft_channel *channel, int fd);
