/*
 * Cancelling what this side has posted. An operation that has not left just ends. An RTS is asked
 * back, and ends with the answer; if none comes, its buffer is taken back without one.
 */
#pragma once

#include "proto/core/op.h"

/* For a close: asks back every RTS. The receive that takes one gets an error. */
void weft_cancel_rndv(struct weft_peer *peer);
/* Ends all that has not left, and every send whose buffer the peer does not need. */
void weft_cancel_rest(struct weft_peer *peer);
/* Goes on with the cancellations that have no answer yet. */
void weft_cancel_review(struct weft_peer *peer);
void weft_cancel_arrived(struct weft_peer *peer, const void *message, size_t length);
