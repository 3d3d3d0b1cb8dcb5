/*
 * Offloads that were in flight when their queue pair broke. Each end of a dead pair tells the other,
 * in a STOPPED, the first packet that it has not executed. That is an ordinary message, so it outlives
 * any number of reconnects, and needs neither the old link nor its rail.
 *
 * It also comes before any rkey of the next connection. So no new write or atomic passes one in doubt,
 * and the first STOPPED that finds any in doubt is the one for their queue pair.
 */
#pragma once

#include "proto/core/op.h"

/* Calls weft_offload_settled(), now or later, and in the order of adding. */
void weft_doubt_add(struct weft_op *op, const struct weft_doubt *doubt);
void weft_stop_send(struct weft_peer *peer, const struct weft_stop *stop);
void weft_stopped_arrived(struct weft_peer *peer, const void *message, size_t length);
/* For a peer that is lost. They count as not done, and so fail with its other operations. */
void weft_doubts_abandon(struct weft_peer *peer);

/* What the peer's stop says of an offload. Of a write that is not done, that many last bytes are missing. */
enum weft_offload_status weft_doubt_resolve(const struct weft_doubt *doubt,
					    const struct weft_stop *stop, size_t *missing);
