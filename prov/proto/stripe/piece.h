/*
 * Striping a large write, read or get. The operation itself moves nothing. It is cut into pieces, which
 * are ordinary operations of its peer's lanes, and ends after the last. The target counts no piece, and
 * hears of the whole afterwards if it has to.
 *
 * Lanes have no order among them. So where the operation must stay behind earlier ones, a small piece
 * goes ahead on the peer's own channel, and the rest wait until that has arrived. Where later ones must
 * stay behind it, it keeps its place in the queue until it ends.
 */
#pragma once

#include "lane.h"

#define WEFT_PIECE_MIN (64 << 10)

/* For an operation that is about to start. Returns whether it is striped from now on. */
bool weft_stripe_begin(struct weft_op *op, bool copied);
/* The same for a send whose receiver may ask for pieces. At its end it releases its lanes. */
bool weft_stripe_begin_send(struct weft_op *op);
/* Whether it has as many pieces as it can be cut into. */
bool weft_stripe_is_full(const struct weft_op *op);
/* Cuts the pieces that the lanes can take now. Its peer's own go before it in its list. */
enum weft_step weft_stripe_step(struct weft_op *op);
/* A piece's done callback, or the end of that. */
void weft_piece_done(struct weft_op *piece, struct weft_error error);

/* An operation on that lane for a part of the parent's buffers, in no list yet. NULL without memory. */
struct weft_op *weft_piece_new(struct weft_op *parent, struct weft_peer *lane, size_t offset,
			       size_t length);
/* Whether the request for a piece of a message should wake its sender, as that costs little beside it. */
bool weft_piece_is_long(const struct weft_op *piece);

static inline bool weft_may_stripe(const struct weft_op *op)
{
	return op->peer->channel.has_rails && op->request.length >= 2 * (size_t)WEFT_PIECE_MIN &&
	       !op->is.piece;
}
