/* Messages, tagged and untagged. */
#pragma once

#include "proto/core/peer.h"

extern const struct weft_protocol weft_msg_protocol;

void weft_msg_peer_init(struct weft_peer *peer);
void weft_msg_peer_opened(struct weft_peer *peer);
/*
 * Follows the failure of a lost peer's operations. Told says whether that has put an error into the
 * transmit CQ, and so does the result. Gap says whether completed sends may be lost.
 */
bool weft_msg_peer_lost(struct weft_peer *peer, bool told, bool gap);
/* The links' event. */
bool weft_msg_slow_tick(struct weft_link_set *links);
