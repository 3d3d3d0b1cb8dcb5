/*
 * Rendezvous. The sender sends an RTS, and keeps the payload. Once a receive has matched that, the
 * receiver fetches the payload with a get: by a single copy from a neighbour, by its NIC's reads, or
 * else by a GET message, which the sender answers with a stream of replies. Then it replies to the
 * RTS, which completes the send.
 */
#pragma once

#include "proto/core/op.h"
#include "rxq.h"

/* Makes the payload readable if it can. False while it waits for that. It may be called again. */
bool weft_rndv_prepare(struct weft_op *op);
/* Sends the RTS. A send that lacks only credit may then be held without its operation: see held.h. */
enum weft_step weft_rndv_send(struct weft_op *op, bool lacks_credit);
/* The done callback of such a send, and of one that is abandoned. */
void weft_send_done(struct weft_op *op, struct weft_error error);
void weft_piece_request_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_piece_rts_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_get_arrived(struct weft_peer *peer, const void *message, size_t length);

/* Makes a new operation the get of a matched RTS, and starts it. The multi may be NULL. */
void weft_rndv_get(struct weft_op *op, const struct weft_arrival *arrival,
		   const struct weft_recv_request *receive, struct weft_recv *multi);
/* The same for an eager message that is still arriving, so that there is nothing to ask for. */
void weft_rndv_expect(struct weft_op *op, const struct weft_arrival *arrival,
		      const struct weft_recv_request *receive);
/* Goes on with the peer's gets. Returns whether any of them moved. */
bool weft_rndv_drain(struct weft_peer *peer);

static inline bool weft_send_is_rndv(const struct weft_op *op)
{
	return op->is.msg.rndv;
}

static inline bool weft_send_is_streaming(const struct weft_op *op)
{
	return op->is.msg.streaming;
}
