/*
 * An operation that this side has accepted, or the fetching of a matched message's payload.
 *
 * Ownership: it is in one of its peer's lists until weft_op_finish(), its only end.
 */
#pragma once

#include "core.h"

struct weft_receive;

struct weft_op {
	struct weft_list node;
	struct weft_peer *peer; /* NULL while it is free */
	uint32_t id;
	uint32_t offloads; /* in flight */
	size_t sent;	   /* bytes that have been sent, offloaded or asked for */
	size_t received;
	uint64_t sends_before; /* the peer's sends when this left */
	uint64_t mark;	       /* the link's, after the last piece of its buffers; or 0 */
	struct weft_op_state {
		uint8_t path;
		bool left;		/* whole: it is in the awaiting list */
		bool by_message;	/* the NIC is out of the question */
		bool asked;		/* for a description */
		bool fenced;		/* its next offload is */
		bool announces;		/* a message follows its offloads */
		bool placed;		/* only that message is left: an empty last fragment */
		bool not_done, unknown; /* the worst fate of its offloads */
		bool pin_tried;
		bool parked; /* it waits for a match, and is not active */
		bool offered, streaming;
		bool copied; /* it counts among the peer's copies */
		bool held;   /* it counts among the transport's injects_held */
		bool pull;
	} is;
	char *copy;	     /* of injected data, from the pool */
	struct weft_pin pin; /* of a buffer that came without one */
	struct weft_request request;
	union {
		uint64_t small_copy[4];
		/* A pull's request is a read into the receive's buffers. */
		struct {
			struct weft_receive *multi; /* the buffer that it is a part of, or NULL */
			uint64_t iova;
			size_t lost;
			uint32_t rkey;
			struct weft_head offer;
		} pull;
	};
};

/* How far an attempt to send came. */
enum weft_step_result {
	WEFT_LEFT,
	WEFT_HELD,    /* an event will let it go on */
	WEFT_YIELDED, /* it has had its share of this pass */
};

/* Fragments of one transfer in a row, before other work gets a turn. */
#define WEFT_BURST 32

/* It has no request yet, and goes into one of the peer's lists next. NULL without memory. */
struct weft_op *weft_op_get(struct weft_peer *peer);
/* The peer's operation that waits for an answer under that id, or NULL. */
struct weft_op *weft_op_find(struct weft_peer *peer, uint32_t id);
void weft_op_finish(struct weft_op *op, struct weft_outcome outcome);
/* Ends a claim on the transmit sink. */
void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_outcome outcome);
/* It no longer counts against the transmit size. */
void weft_op_park(struct weft_op *op);
/* Pins a large buffer for this operation alone, at most once. NULL: it has to be copied. */
const struct weft_pin *weft_op_pin(struct weft_op *op, void *buffer, size_t length,
				   unsigned int access);

/* A pull is no operation of the caller's, so nothing is ordered after it. */
static inline void weft_op_start(struct weft_op *op, enum weft_path path)
{
	op->is.path = path;
	if (op->is.pull)
		return;
	op->peer->busy->unfinished++;
	op->peer->busy->started[path][op->request.verb]++;
}

static inline void weft_op_unstart(struct weft_op *op)
{
	if (op->is.path && !op->is.pull) {
		op->peer->busy->unfinished--;
		op->peer->busy->started[op->is.path][op->request.verb]--;
	}
	op->is.path = WEFT_PATH_NONE;
}

static inline enum weft_step_result weft_op_leave(struct weft_op *op)
{
	op->is.left = true;
	op->sends_before = op->peer->sends;
	weft_list_move_tail(&op->peer->busy->awaiting, &op->node);
	return WEFT_LEFT;
}

/* Follows each steady message from its buffers. */
static inline void weft_op_mark(struct weft_op *op)
{
	struct weft_conn *conn = op->peer->channel.conn;

	if (conn->ops->mark)
		op->mark = conn->ops->mark(conn);
}

static inline bool weft_op_is_released(const struct weft_op *op)
{
	struct weft_conn *conn = op->peer->channel.conn;

	return !op->mark || !conn->ops->has_released || conn->ops->has_released(conn, op->mark);
}

static inline bool weft_verb_is_send(enum weft_verb verb)
{
	return verb >= WEFT_SEND;
}

static inline bool weft_verb_is_atomic(enum weft_verb verb)
{
	return verb >= WEFT_ATOMIC && verb <= WEFT_COMPARE_ATOMIC;
}

static inline bool weft_verb_fetches(enum weft_verb verb)
{
	return verb == WEFT_FETCH_ATOMIC || verb == WEFT_COMPARE_ATOMIC;
}

static inline enum weft_event weft_verb_event(enum weft_verb verb)
{
	if (weft_verb_is_send(verb))
		return WEFT_EVENT_SEND;
	return verb == WEFT_WRITE || verb == WEFT_ATOMIC ? WEFT_EVENT_WRITE : WEFT_EVENT_READ;
}

static inline bool weft_request_is_counted(const struct weft_port *port,
					   const struct weft_request *request)
{
	return request->counter || port->counters[weft_verb_event(request->verb)];
}

static inline void weft_buffers_copy(struct weft_buffers *to, const struct weft_buffers *from)
{
	to->count = from->count;
	if (!from->count)
		return;
	to->iov[0] = from->iov[0];
	to->region[0] = from->region[0];
	for (size_t i = 1; unlikely(i < from->count); i++) {
		to->iov[i] = from->iov[i];
		to->region[i] = from->region[i];
	}
}
