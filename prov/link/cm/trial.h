/*
 * Trying a pair of rails while the channel works on over another. The connection for that belongs to a
 * channel of its own, which no worker sees. If its probes pass, the client asks to move there.
 */
#pragma once

#include "handshake.h"

/* The first step of the client, and that of the server. */
void weft_trial_offer(struct weft_handshake *handshake);
void weft_trial_consider(struct weft_handshake *handshake);
