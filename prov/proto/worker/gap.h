/*
 * What was reported complete arrives, or its sender is told. If a connection is lost with a completed
 * operation that is not known to have arrived, the stream has a gap. An error entry says so, and
 * operations to that peer fail until the entry has been read.
 */
#pragma once

#include "proto/core/op.h"

/* Whether the application takes it for done already. */
bool weft_op_is_inject(const struct weft_op *op);
/* Whether something that the application takes for done is not known to have arrived. */
bool weft_peer_is_in_doubt(const struct weft_peer *peer);
/* The links' event. */
void weft_gap_unlisted(struct weft_channel *channel);
/*
 * The peer that an operation to that weft_ctx_key() must still go to, so as to pass nothing; or
 * NULL.
 */
struct weft_peer *weft_gap_peer(struct weft_worker *worker, uint64_t key);
/* Fails the request if it would pass a loss that is not known yet. Gives 1 then, or an error. */
int weft_gap_refuse(struct weft_ep_state *ep, const struct weft_request *request,
		    const struct weft_name *name);

/* Of a peer that is lost, before its operations fail: whether a completed one may be lost too. */
bool weft_gap_exists(struct weft_peer *peer);
/* After they have failed. If that has not told the application, this does. */
void weft_gap_report(struct weft_peer *peer, bool told);
