/*
 * Cancelling a send that has left. The receiver is asked to drop its RTS, and the send ends with the
 * reply. If none comes, its buffer is revoked and it ends without one.
 */
#pragma once

#include "proto/core/op.h"

/* Leaves any other kind of operation alone. */
void weft_send_cancel(struct weft_op *op);
/* For a close: cancels every rendezvous. A receive that matches one gets an error. */
void weft_cancel_rndv(struct weft_peer *peer);
/* For a close: ends every send whose buffer the peer does not need. */
void weft_cancel_unneeded(struct weft_peer *peer);
/* Goes on with the cancellations that have no reply yet. */
void weft_cancel_tick(struct weft_peer *peer);
/* It is matched after all, or has ended. */
void weft_cancel_stop(struct weft_op *op);
void weft_cancel_arrived(struct weft_peer *peer, const void *message, size_t length);

/* Reports a send that has left, and gives up its buffers. The peer's reply frees it. */
void weft_send_abandon(struct weft_op *op, struct weft_error error);

/* Whether it is an operation of the caller's that has not been reported. */
static inline bool weft_op_is_pending(const struct weft_op *op)
{
	return !op->is.get && !op->is.msg.abandoned;
}

static inline bool weft_peer_is_cancelling(const struct weft_peer *peer)
{
	return peer->active->msg.cancels;
}
