/* The replies to this side's operations, of whichever protocol. */
#pragma once

#include "proto/core/peer.h"

void weft_reply_arrived(struct weft_peer *peer, const void *message, size_t length);
