/*
 * A message goes whole if it fits one active message and the credit. Otherwise only an RTS
 * goes, and the payload stays until it is matched. Either way the receiver meets messages in the
 * order of their posting.
 */
#include "credit.h"
#include "proto/rma/rkey_export.h"
#include "held.h"
#include "proto/core/ctrl_queue.h"
#include "send.h"

static inline struct weft_eager envelope_of(const struct weft_request *request, uint32_t id,
					    unsigned int type, unsigned int flags)
{
	struct weft_hdr hdr = { .type = (uint8_t)type, .flags = (uint8_t)flags, .id = id };

	return weft_envelope(request->opcode, request->flags, request->tag, request->data, hdr);
}

/* It fits the credit and the link's payload. */
static inline bool send_whole(struct weft_peer *peer, const struct weft_request *request,
			      uint32_t id, unsigned int reply)
{
	struct weft_eager hdr =
		envelope_of(request, reply ? id : peer->received, request->opcode, reply);

	if (unlikely(!weft_peer_send(peer, &hdr, sizeof(hdr), request->source.iov,
				     request->source.count, request->length, 0)))
		return false;
	weft_note_eager(peer, request->length, reply);
	return true;
}

bool weft_send_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	if (unlikely(weft_credit_cost(request->length) > peer->credit ||
		     weft_reply_wanted(peer->ep, request->flags, request->counter) ||
		     !send_whole(peer, request, 0, 0)))
		return false;
	weft_report_success(peer->ep, request->opcode, request->flags, request->context,
			    request->length, request->counter);
	return true;
}

static inline unsigned int fence_flag(const struct weft_op *op)
{
	return op->is.after_matches ? WEFT_AFTER_MATCHES : 0;
}

static inline enum weft_step send_eager(struct weft_op *op)
{
	unsigned int reply =
		weft_reply_wanted(op->peer->ep, op->request.flags, op->request.counter);

	op->is.after_matches &= reply != 0;
	if (!send_whole(op->peer, &op->request, op->id, reply | fence_flag(op)))
		return WEFT_STEP_BLOCKED;
	if (!reply) {
		weft_op_finish(op, WEFT_SUCCESS);
		return WEFT_STEP_DONE;
	}
	if (reply == WEFT_REPLY_ON_MATCH)
		weft_op_park(op);
	return weft_op_leave(op);
}

static const struct weft_pin *readable_pin(struct weft_op *op)
{
	const struct weft_buffers *source = &op->request.source;
	struct weft_peer *peer = op->peer;
	const struct weft_pin *pin;

	if (!weft_channel_has_offloads(&peer->channel) || source->count != 1 ||
	    op->request.flags & FI_INJECT)
		return NULL;
	pin = weft_region_pin(source->region[0], peer->worker->md, source->iov->iov_base,
			      source->iov->iov_len, WEFT_PIN_REMOTE_READ);
	return pin ? pin :
		     weft_op_pin(op, source->iov->iov_base, source->iov->iov_len,
				 WEFT_PIN_REMOTE_READ);
}

static bool send_offer(struct weft_op *op, struct weft_rts *rts)
{
	struct weft_peer *peer = op->peer;

	if (!weft_peer_send(peer, rts, sizeof(*rts), NULL, 0, 0, 0))
		return false;
	peer->sends++;
	weft_count(&peer->worker->stats, send_rendezvous);
	if (rts->eager.hdr.flags & WEFT_NO_CREDIT && rts->length)
		weft_count(&peer->worker->stats, sends_held);
	return true;
}

static enum weft_step offer_held(struct weft_op *op, uint32_t id)
{
	struct weft_rts rts = {
		.eager = envelope_of(&op->request, id, WEFT_TYPE_RTS, WEFT_NO_CREDIT),
		.length = op->request.length,
	};
	struct weft_peer *peer = op->peer;

	if (!send_offer(op, &rts)) {
		weft_held_remove(peer, id);
		return WEFT_STEP_BLOCKED;
	}
	if (weft_held_counts_late(&op->request)) {
		weft_cq_unreserve(&peer->ep->cqs[WEFT_TX]);
		weft_op_free(op);
	} else {
		weft_op_finish(op, WEFT_SUCCESS);
	}
	weft_progress_poll_later(&peer->worker->links);
	return WEFT_STEP_DONE;
}

static enum weft_step rts(struct weft_op *op, unsigned int flags)
{
	const struct weft_request *request = &op->request;
	const struct weft_pin *pin = readable_pin(op);
	struct weft_peer *peer = op->peer;
	struct weft_rts rts = {
		.eager = envelope_of(request, op->id, WEFT_TYPE_RTS,
				     flags | fence_flag(op) | (pin ? WEFT_READABLE : 0)),
		.length = request->length,
		.iova = pin ? weft_pin_iova(pin, request->source.iov->iov_base) : 0,
		.rkey = pin ? pin->rkey : 0,
	};

	/* An injected buffer is about to be copied elsewhere. */
	if (weft_channel_is_neighbour(&peer->channel) && request->source.count == 1 &&
	    request->length > WEFT_INJECT_MAX) {
		rts.eager.hdr.flags |= WEFT_READABLE;
		rts.iova = (uintptr_t)request->source.iov->iov_base;
		weft_expose(peer);
	}
	if (!send_offer(op, &rts))
		return WEFT_STEP_BLOCKED;
	op->is.rndv = true;
	op->is.readable = rts.eager.hdr.flags & WEFT_READABLE;
	peer->active->rndv_count++;
	weft_op_park(op);
	return weft_op_leave(op);
}

enum weft_step weft_send_emit(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	size_t length = op->request.length;
	uint32_t id;

	if (!weft_may_go_eager(peer, length))
		return rts(op, 0);
	if (likely(weft_credit_cost(length) <= peer->credit))
		return send_eager(op);
	if (!peer->denied) {
		weft_credit_ask(peer, weft_credit_cost(length));
		return WEFT_STEP_BLOCKED;
	}
	id = weft_held_add(op);
	return id ? offer_held(op, id) : rts(op, WEFT_NO_CREDIT);
}

void weft_get_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	const struct weft_held *held;
	struct weft_get get;
	struct weft_op *op;

	weft_read_once(&get, message, sizeof(get));
	op = weft_op_find(peer, get.rts_id);
	held = op ? NULL : weft_map_get(&peer->active->held, get.rts_id);
	if ((!held && (!op || !op->is.rndv || op->is.streaming || op->is.answered)) ||
	    get.offset > get.end || get.end > (held ? held->length : op->request.length)) {
		weft_peer_reject(peer);
	} else if (held) {
		weft_reply_held(peer, get.hdr.id, get.rts_id, get.offset, get.end);
	} else if (op->is.abandoned) {
		weft_reply(peer, get.hdr.id, WEFT_LAST, WEFT_SEND_CANCELLED, get.offset, NULL, 0);
	} else {
		weft_op_stop_cancelling(op);
		op->is.streamed = true;
		weft_reply_payload(peer, get.hdr.id, op, get.offset, get.end);
	}
}
