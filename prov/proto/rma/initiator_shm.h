/* RMA and atomics on a neighbour's memory, and a rendezvous out of it, by this side's CPU. */
#pragma once

#include "path.h"

enum weft_shm_result {
	WEFT_SHM_DONE,
	WEFT_SHM_LATER, /* a latch is taken, or the neighbour has yet to finish its share of a copy */
	WEFT_SHM_BY_MESSAGE, /* a message has to do it, or to notify the target */
};

/* Does and reports a request on the mapped path. False, with nothing done, if it cannot. */
bool weft_shm_access(struct weft_peer *peer, const struct weft_request *request,
		     const struct weft_choice *choice);
/* The same for an operation, also on the single-copy path. The choice is unused while it is copying. */
enum weft_shm_result weft_shm_step(struct weft_op *op, const struct weft_choice *choice);
/* Returns whether it has fetched the payload of the RTS with that id. */
bool weft_shm_get(struct weft_op *op, uint32_t rts_id);

/* Until weft_neighbour_access_end(). False if the neighbour has revoked something meanwhile. */
static inline bool weft_shm_begin(struct weft_peer *peer)
{
	return weft_neighbour_access_begin(peer->channel.conn, peer->active->rma.revokes_heard);
}

static inline bool weft_op_awaits_latch(const struct weft_op *op)
{
	return !op->is.path && op->is.rma.latched;
}
