/* A channel's connection: which links it may use, and its life on the one that is chosen. */
#pragma once

#include "state.h"

/* Whether a handshake may agree on that link. The kind may be any number from the peer. */
bool weft_channel_may_use(const struct weft_channel *channel, unsigned int kind);
/* The links worth offering to the peer. */
unsigned int weft_channel_links(const struct weft_channel *channel);
/*
 * Gives a channel that is down a new connection on that link. -FI_EAGAIN until the old one has
 * stopped, -FI_ENETDOWN while the port is down, and -FI_EBUSY past the cap on queue pairs.
 */
int weft_channel_use(struct weft_channel *channel, enum weft_link_kind kind, struct weft_pair pair);
/* Starts the connection and the replay, or else ends the channel. */
void weft_channel_start(struct weft_channel *channel, int *fd, const struct weft_change *change);
/* Frees an ending channel and its connection, unless either is still at work. */
bool weft_channel_try_free(struct weft_channel *channel);
