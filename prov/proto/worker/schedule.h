/* When an operation may start, and on which path. */
#pragma once

#include "proto/core/op.h"

/* For the first in its peer's queue: starts it if it may, and sends what it can. */
enum weft_step weft_op_step(struct weft_op *op);
/* These send what they can of a peer's lists, and return whether any of it moved. */
bool weft_ops_drain(struct weft_peer *peer);
bool weft_rndv_drain(struct weft_peer *peer);

/* The paths. Each goes on from op->sent. */
enum weft_step weft_am_emit(struct weft_op *op);
enum weft_step weft_nic_emit(struct weft_op *op);
/* On this lane's own memory, inside the call. FI_EAGAIN: it has to go as a message, which can wait. */
struct weft_error weft_self_access(struct weft_peer *peer, const struct weft_request *request);

enum weft_verdict {
	WEFT_USE_MESSAGE,
	WEFT_USE_NIC,
	WEFT_USE_CPU,
	WEFT_WAIT,
};

/* Whether the NIC can do an access, order aside. It waits only for an rkey. */
enum weft_verdict weft_offload_verdict(struct weft_op *op);
/* Whether the NIC could do this atomic if the memory were lent. */
bool weft_offload_fits_atomic(const struct weft_op *op);
void weft_offload_done(struct weft_channel *channel, void *cookie, enum weft_offload_status fate);
void weft_reply_arrived(struct weft_peer *peer, const void *message, size_t length);

/* The same for a neighbour's memory and this side's CPU. */
enum weft_verdict weft_visit_verdict(struct weft_op *op);
/* These return whether it is finished. If neither that nor stalled, a message does or notifies of it. */
bool weft_visit_for(struct weft_op *op);
bool weft_visit_at_once(struct weft_peer *peer, const struct weft_request *request);
/* Returns whether it has fetched the payload. */
bool weft_visit_pull(struct weft_op *op);

/* A peer that may hold a stale rkey may break the queue pair under this side's offloads. */
static inline bool weft_peer_may_offload(const struct weft_peer *peer)
{
	return weft_channel_has_offloads(&peer->channel) && !peer->active->revokes;
}
