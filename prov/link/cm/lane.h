/*
 * The first handshake of a lane, which is a further channel to a context on a pair of rails of its own.
 * Its offer names the channel that it belongs to, and it takes no link but rc.
 */
#pragma once

#include "handshake.h"

/* For an offer with a stream. The handshake has a channel unless the answer is a refusal. */
enum weft_cm_msg_kind weft_lane_accept(struct weft_handshake *handshake);
