/* What the general and the small forms of an offload have in common. */
#pragma once

#include "canary.h"
#include "sq.h"

enum {
	/* Behind this many unfinished requests, the caller is taken to be streaming. */
	STREAM_MIN = 4,
	/* A stream of writes has a flush this often, so that its cookies come back before it stalls. */
	FLUSH_EVERY = 32,
};

/* Whoever streams requests for results has to poll for them, so they can wait for that. */
static inline bool is_streaming(const struct rc_conn *conn, const struct weft_offload *offload)
{
	return conn->in_flight - conn->unsignalled > STREAM_MIN && offload->local;
}

static inline void set_rdma(struct ibv_send_wr *wr, enum ibv_wr_opcode opcode, uint64_t iova,
			    uint32_t rkey)
{
	wr->opcode = opcode;
	wr->wr.rdma.remote_addr = iova;
	wr->wr.rdma.rkey = rkey;
}

static inline void set_atomic(struct ibv_send_wr *wr, const struct weft_offload *offload)
{
	bool swap = offload->kind == WEFT_OFFLOAD_SWAP;

	wr->opcode = swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
	wr->wr.atomic.remote_addr = offload->iova;
	wr->wr.atomic.rkey = offload->rkey;
	wr->wr.atomic.compare_add = swap ? offload->compare : offload->operand;
	wr->wr.atomic.swap = offload->operand;
}

/* It holds a cookie, which has to come back even if nothing follows it. */
static inline void want_signal(struct rc_conn *conn)
{
	if (!conn->unsignalled)
		return;
	conn->needs_signal = true;
	rc_defer(conn);
}

/*
 * A lone write has its flush at once. Another can leave that to a later pass, since one is either
 * running or will come for the completion of the flush in flight.
 */
static inline bool flush_can_wait(const struct rc_conn *conn)
{
	return conn->unflushed + 1 < FLUSH_EVERY &&
	       (conn->flushes || conn->link->link.set->in_pass);
}

static inline void want_flush(struct rc_conn *conn)
{
	if (!conn->unflushed++)
		rc_defer(conn);
}

/* The response goes to the descriptor, and is copied out when the request completes. */
WEFT_INLINE struct rc_desc *get_bounce(struct rc_conn *conn, enum rc_desc_kind kind,
				       const struct weft_offload *offload, size_t length)
{
	struct rc_desc *desc = rc_desc_get(conn->link, kind, length, offload->cookie);

	desc->destination = offload->local;
	conn->reads += kind == RC_DESC_READ;
	rc_canary_set(conn->link, desc, length);
	return desc;
}
