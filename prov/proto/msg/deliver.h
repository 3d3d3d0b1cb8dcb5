/* Moving a matched message into its buffer. */
#pragma once

#include "proto/core/op.h"
#include "rxq.h"

/* These two give false, with nothing changed, when memory has run out. */
bool weft_deliver(const struct weft_arrival *arrival, const struct weft_recv_request *request);
/* Into the next part of a posted buffer, which this may retire and free. */
bool weft_deliver_multi(const struct weft_arrival *arrival, struct weft_recv *multi);
/* Gives the get for an eager message whose payload is still arriving, or NULL. */
struct weft_op *weft_deliver_later(const struct weft_arrival *arrival,
				   const struct weft_recv_request *request);
/* Tells the sender that its message was matched, if it asked. */
void weft_reply_to_match(const struct weft_arrival *arrival);
