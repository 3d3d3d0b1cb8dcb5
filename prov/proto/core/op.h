/*
 * An operation that this side has accepted, or the fetching of a matched message's payload.
 *
 * Ownership: it is in one of its peer's lists until it ends.
 */
#pragma once

#include "worker.h"

struct weft_recv;

struct weft_op {
	struct weft_list node;
	struct weft_peer *peer; /* NULL while it is free */
	uint32_t id;
	uint32_t offloads; /* in flight */
	size_t sent;	   /* bytes that have been sent, offloaded or asked for */
	size_t received;
	uint32_t sends_before; /* the peer's sends when this left */
	uint64_t mark;	       /* the link's, after the last piece of its buffers; or 0 */
	uint64_t cancelled_at;
	struct weft_op_state {
		uint8_t path;
		bool left : 1;	   /* whole: it is in the awaiting list */
		bool am_only : 1;  /* the NIC is out of the question */
		bool asked : 1;	   /* for an rkey */
		bool fenced : 1;   /* its next offload is */
		bool notifies : 1; /* a message follows its offloads */
		bool placed : 1;   /* only that message is left: an empty last fragment */
		bool not_done : 1, unknown : 1; /* the worst fate of its offloads */
		bool pin_tried : 1;
		bool parked : 1; /* it waits for a match, and is not active */
		bool rndv : 1, streaming : 1;
		bool readable : 1; /* the RTS lets the receiver read it */
		bool streamed : 1; /* the link may refer to its buffers, so it cannot be cancelled */
		bool cancelling : 1, revoked : 1; /* see cancel.h */
		bool abandoned : 1; /* it has been reported, and only its id is still in use */
		/* It waits to hear that all earlier sends are matched, perhaps with its own answer here. */
		bool after_matches : 1, answered : 1;
		bool held : 1; /* it counts among the worker's injects_held */
		bool get : 1;
		bool stalled : 1; /* its visit has to be tried again */
		/* A neighbour may still touch its buffers. It has no path, but cannot be cancelled. */
		bool helped : 1;
		/*
		 * It has left in one piece, and holds nothing that must be freed. As a message, it has
		 * only the outline of its request.
		 */
		bool fast : 1;
	} is;
	char *copy;	     /* of injected data, from the pool */
	struct weft_pin pin; /* of a buffer that came without one */
	struct weft_request request;
	union {
		uint64_t small_copy[4];
		/* A get's request is a read into the receive's buffers. */
		struct {
			struct weft_recv *multi; /* the buffer that it is a part of, or NULL */
			uint64_t iova;
			size_t lost;
			uint32_t rkey;
			struct weft_hdr rts;
		} get;
	};
};

/* How far an attempt to send came. */
enum weft_step {
	WEFT_STEP_DONE,
	WEFT_STEP_BLOCKED, /* an event will let it go on */
	WEFT_STEP_YIELD,   /* it has had its share of this pass */
};

/* Fragments of one transfer in a row, before other work gets a turn. */
#define WEFT_BURST 32

/* The peer's operation that waits for an answer under that id, or NULL. */
struct weft_op *weft_op_find(struct weft_peer *peer, uint32_t id);
void weft_op_finish(struct weft_op *op, struct weft_error error);
/* The same with no report. */
void weft_op_free(struct weft_op *op);
/* Ends a claim on the transmit CQ. */
void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_error error);
/* The same for a failure. The detail becomes the queue's. */
void weft_request_fail(struct weft_ep_state *ep, const struct weft_request *request, int error,
		       char *detail);
/* Reports a send that has left, and lets go of its buffers. The peer's answer frees it. */
void weft_op_abandon(struct weft_op *op, struct weft_error error);
/* It is matched after all, or has ended. */
void weft_op_stop_cancelling(struct weft_op *op);
/* It no longer counts against the transmit size. */
void weft_op_park(struct weft_op *op);
/* Pins a large buffer for this operation alone, at most once. NULL: it has to be copied. */
const struct weft_pin *weft_op_pin(struct weft_op *op, void *buffer, size_t length,
				   unsigned int access);

/* It has no request yet, and goes into one of the peer's lists next. NULL without memory. */
static inline struct weft_op *weft_op_get(struct weft_peer *peer)
{
	struct weft_op *op = weft_peer_activate(peer) ? weft_pool_get(&peer->worker->ops) : NULL;

	if (unlikely(!op))
		return NULL;
	op->peer = peer;
	op->offloads = 0;
	op->sent = 0;
	op->received = 0;
	op->mark = 0;
	op->is = (struct weft_op_state){ 0 };
	return op;
}

/* The operation may be NULL, or a free one. */
static inline bool weft_op_awaits(const struct weft_op *op, const struct weft_peer *peer)
{
	return op && op->peer == peer && op->is.path == WEFT_PATH_AM;
}

/* Whether the application takes it for done already. */
static inline bool weft_op_is_inject(const struct weft_op *op)
{
	return op->request.flags & FI_INJECT && !op->is.get && !op->is.rndv && !op->is.abandoned &&
	       !weft_opcode_has_result(op->request.opcode) &&
	       !weft_cq_wants(&op->peer->ep->cqs[WEFT_TX], op->request.flags);
}

/* A get is no operation of the caller's, so nothing is ordered after it. */
static inline void weft_op_start(struct weft_op *op, enum weft_path path)
{
	op->is.path = path;
	if (op->is.get)
		return;
	op->peer->active->unfinished++;
	op->peer->active->started[path][op->request.opcode]++;
}

static inline void weft_op_unstart(struct weft_op *op)
{
	if (op->is.path && !op->is.get) {
		op->peer->active->unfinished--;
		op->peer->active->started[op->is.path][op->request.opcode]--;
	}
	op->is.path = WEFT_PATH_NONE;
}

static inline enum weft_step weft_op_leave(struct weft_op *op)
{
	op->is.left = true;
	op->sends_before = op->peer->sends;
	weft_list_move_tail(&op->peer->active->awaiting, &op->node);
	return WEFT_STEP_DONE;
}

/* Follows each steady message from its buffers. */
static inline void weft_op_mark(struct weft_op *op)
{
	struct weft_conn *conn = op->peer->channel.conn;

	op->mark = weft_zcopy_mark(conn);
}

static inline bool weft_op_is_released(const struct weft_op *op)
{
	struct weft_conn *conn = op->peer->channel.conn;

	return !op->mark || weft_zcopy_is_released(conn, op->mark);
}

static inline bool weft_request_is_counted(const struct weft_ep_state *ep,
					   const struct weft_request *request)
{
	return request->counter || ep->counters[weft_opcode_event(request->opcode)];
}

/* Counts an access as it starts. */
static inline void weft_count_path(struct weft_worker *worker, enum weft_opcode opcode,
				   enum weft_path path)
{
	static const enum weft_stat stats[2][WEFT_PATHS] = {
		{ [WEFT_PATH_AM] = WEFT_STAT_rma_message, [WEFT_PATH_NIC] = WEFT_STAT_rma_nic },
		{ [WEFT_PATH_AM] = WEFT_STAT_atomic_message,
		  [WEFT_PATH_NIC] = WEFT_STAT_atomic_nic },
	};

	weft_stats_add(&worker->stats, stats[weft_opcode_is_atomic(opcode)][path], 1);
}

WEFT_INLINE struct weft_completion weft_success_of(enum weft_opcode opcode, void *context,
						   size_t length)
{
	return (struct weft_completion){
		.context = context,
		.flags = weft_opcode_flags(opcode),
		.length = length,
		.source = FI_ADDR_NOTAVAIL,
	};
}

/* weft_report_success() for a request that gives an entry. */
void weft_report_entry(struct weft_ep_state *ep, enum weft_opcode opcode, void *context,
		       size_t length, uint64_t counter);

/*
 * Ends the claim on the transmit CQ of a request with these fields. Each way ends in its only
 * call, so the common one saves no registers.
 */
WEFT_INLINE void weft_report_success(struct weft_ep_state *ep, enum weft_opcode opcode,
				     uint64_t flags, void *context, size_t length, uint64_t counter)
{
	struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];
	enum weft_event event = weft_opcode_event(opcode);

	if (!weft_cq_wants(cq, flags)) {
		weft_cq_unreserve(cq);
		weft_count_event(ep, event, counter, false);
	} else if (likely(!counter && !ep->counters[event] && weft_cq_is_direct(cq))) {
		struct weft_completion completion = weft_success_of(opcode, context, length);

		weft_cq_push_directly(cq, &completion);
	} else {
		weft_report_entry(ep, opcode, context, length, counter);
	}
}

/*
 * All that is left of weft_op_finish() for an express operation that has succeeded on that path. The
 * opcode is its own, or one that is reported alike.
 */
WEFT_INLINE void weft_op_succeed(struct weft_op *op, struct weft_peer *peer, enum weft_path path,
				 enum weft_opcode opcode)
{
	const struct weft_request *request = &op->request;
	struct weft_peer_active *active = peer->active;
	struct weft_ep_state *ep = peer->ep;

	weft_list_unlink(&op->node);
	active->unfinished--;
	active->started[path][request->opcode]--;
	active->tx_count--;
	ep->tx_count--;
	op->peer = NULL;
	weft_pool_put(&peer->worker->ops, op);
	weft_report_success(ep, opcode, request->flags, request->context, request->length, 0);
}

static inline void weft_buffer_copy(struct weft_buffers *to, const struct weft_buffers *from,
				    size_t index)
{
	weft_copy_words(&to->iov[index], &from->iov[index], sizeof(*to->iov));
	to->region[index] = from->region[index];
}

static inline void weft_buffers_copy(struct weft_buffers *to, const struct weft_buffers *from)
{
	to->count = from->count;
	for (size_t i = 0; i < from->count; i++)
		weft_buffer_copy(to, from, i);
}
