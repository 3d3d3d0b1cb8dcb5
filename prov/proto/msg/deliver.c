#include "proto/core/ctrl_queue.h"
#include "deliver.h"
#include "recv_complete.h"
#include "rndv.h"

void weft_reply_to_match(const struct weft_arrival *arrival)
{
	const struct weft_hdr *hdr = &arrival->rts.eager.hdr;

	if (arrival->peer && (weft_arrival_is_rts(arrival) || hdr->flags & WEFT_REPLY_ON_MATCH))
		weft_reply_done(arrival->peer, hdr->id, WEFT_OK);
}

/* For an eager message, and for an RTS with nothing to fetch or nobody to fetch it from. */
static inline void deliver_now(const struct weft_arrival *arrival,
			       const struct weft_recv_request *request, struct weft_recv *multi,
			       bool hole)
{
	static const struct weft_error unmapped = { FI_EFAULT,
						    "the receive's buffer is not mapped" };
	static const struct weft_error orphaned = {
		FI_ECONNRESET, "the sender was lost, or gave its message up, before the match"
	};
	size_t length = weft_min(arrival->rts.length, request->length);
	struct weft_recv_end end = {
		.ep = arrival->ep,
		.peer = arrival->peer,
		.name = arrival->name,
		.source = arrival->source,
		.flags = request->flags,
		.counter = request->counter,
		.multi = multi,
		.error = WEFT_SUCCESS,
		.completion = weft_recv_entry(&arrival->rts.eager, request->context,
					      &request->buffers, length),
	};

	end.completion.lost = arrival->rts.length - length;
	if (unlikely(hole))
		end.error = unmapped;
	else if (likely(!weft_arrival_is_rts(arrival)))
		weft_buffers_write(&request->buffers, 0, arrival->payload, length);
	else if (length)
		end.error = orphaned;
	weft_reply_to_match(arrival);
	weft_recv_report(&end);
}

/* The buffer may have lost its pages since it was posted. */
static inline bool meets_hole(const struct weft_arrival *arrival,
			      const struct weft_recv_request *request)
{
	return unlikely(arrival->ep->worker->md->remaps) &&
	       !weft_buffers_are_mapped(&request->buffers, arrival->rts.length, true);
}

/* Takes what delivering needs, so that it cannot fail half way. */
static inline bool prepare(const struct weft_arrival *arrival, size_t room, bool multi,
			   struct weft_op **op)
{
	struct weft_cq_producer *cq = &arrival->ep->cqs[WEFT_RX];

	*op = NULL;
	if (unlikely(!weft_cq_cover(cq, cq->pending + 1 + multi)))
		return false;
	if (weft_arrival_is_rts(arrival) && arrival->peer && room && arrival->rts.length) {
		*op = weft_op_alloc(arrival->peer);
		if (!*op)
			return false;
	}
	cq->pending += 1 + multi;
	return true;
}

bool weft_deliver(const struct weft_arrival *arrival, const struct weft_recv_request *request)
{
	bool hole = meets_hole(arrival, request);
	struct weft_op *op;

	if (unlikely(!prepare(arrival, hole ? 0 : request->length, false, &op)))
		return false;
	if (op)
		weft_rndv_get(op, arrival, request, NULL);
	else
		deliver_now(arrival, request, NULL, hole);
	return true;
}

bool weft_deliver_multi(const struct weft_arrival *arrival, struct weft_recv *multi)
{
	struct weft_recv_request part = multi->request;
	size_t room = part.length - multi->used;
	struct weft_op *op;
	bool hole;

	part.length = weft_min(room, arrival->rts.length);
	if (room)
		part.buffers.iov[0] =
			(struct iovec){ (char *)part.buffers.iov->iov_base + multi->used,
					part.length };
	hole = room && meets_hole(arrival, &part);
	if (!prepare(arrival, hole ? 0 : room, true, &op))
		return false;
	multi->used += part.length;
	if (room - part.length < weft_max(part.min_free, 1))
		weft_recv_retire(multi);

	if (op)
		weft_rndv_get(op, arrival, &part, multi);
	else
		deliver_now(arrival, &part, multi, hole);
	return true;
}

struct weft_op *weft_deliver_later(const struct weft_arrival *arrival,
				   const struct weft_recv_request *request)
{
	struct weft_cq_producer *cq = &arrival->ep->cqs[WEFT_RX];
	struct weft_op *op;

	if (meets_hole(arrival, request) || !weft_cq_cover(cq, cq->pending + 1))
		return NULL;
	op = weft_op_alloc(arrival->peer);
	if (!op)
		return NULL;
	cq->pending++;
	weft_rndv_expect(op, arrival, request);
	return op;
}
