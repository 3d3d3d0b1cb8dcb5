/* The target's share in its neighbours' single copies. */
#pragma once

#include "proto/core/peer.h"

/* Goes with an rkey or an RTS to a neighbour, whose copies this side may then share. */
void weft_shm_expose(struct weft_peer *peer);
