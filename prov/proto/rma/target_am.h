/* The target's side of RMA and atomics by active message. */
#pragma once

#include "proto/core/peer.h"

void weft_access_arrived(struct weft_peer *peer, const void *message, size_t length);
/* Where the payload of a write that is still arriving belongs. False in any doubt. */
bool weft_write_in_place(struct weft_peer *peer, const struct weft_access *access, size_t length,
			 struct weft_recv_iov *place);
