/*
 * A message goes whole if it fits one active message and the allowance. Otherwise only an offer
 * goes, and the payload stays until it is matched. Either way the receiver meets messages in the
 * order of their posting.
 */
#include "allowance.h"
#include "describe.h"
#include "held.h"
#include "reply.h"
#include "send.h"

static inline struct weft_eager envelope_of(const struct weft_request *request, uint32_t id,
					    unsigned int type, unsigned int flags)
{
	struct weft_head head = { .type = (uint8_t)type, .flags = (uint8_t)flags, .id = id };

	return weft_envelope(request->verb, request->flags, request->tag, request->data, head);
}

/* It fits the allowance and the link's payload. */
static inline bool send_whole(struct weft_peer *peer, const struct weft_request *request,
			      uint32_t id, unsigned int reply)
{
	struct weft_eager head =
		envelope_of(request, reply ? id : peer->received, request->verb, reply);

	if (unlikely(!weft_peer_send(peer, &head, sizeof(head), request->source.iov,
				     request->source.count, request->length, 0)))
		return false;
	weft_note_eager(peer, request->length, reply);
	return true;
}

bool weft_send_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	if (unlikely(weft_allowance_cost(request->length) > peer->allowance ||
		     weft_reply_wanted(peer->port, request->flags, request->counter) ||
		     !send_whole(peer, request, 0, 0)))
		return false;
	weft_report_success(peer->port, request->verb, request->flags, request->context,
			    request->length, request->counter);
	return true;
}

static inline unsigned int fence_flag(const struct weft_op *op)
{
	return op->is.after_matches ? WEFT_AFTER_MATCHES : 0;
}

static inline enum weft_step_result send_eager(struct weft_op *op)
{
	unsigned int reply =
		weft_reply_wanted(op->peer->port, op->request.flags, op->request.counter);

	op->is.after_matches &= reply != 0;
	if (!send_whole(op->peer, &op->request, op->id, reply | fence_flag(op)))
		return WEFT_HELD;
	if (!reply) {
		weft_op_finish(op, WEFT_SUCCESS);
		return WEFT_LEFT;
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
	pin = weft_region_pin(source->region[0], peer->transport->space, source->iov->iov_base,
			      source->iov->iov_len, WEFT_PIN_REMOTE_READ);
	return pin ? pin :
		     weft_op_pin(op, source->iov->iov_base, source->iov->iov_len,
				 WEFT_PIN_REMOTE_READ);
}

static bool send_offer(struct weft_op *op, struct weft_offer *offer)
{
	struct weft_peer *peer = op->peer;

	if (!weft_peer_send(peer, offer, sizeof(*offer), NULL, 0, 0, 0))
		return false;
	peer->sends++;
	weft_count(&peer->transport->stats, send_rendezvous);
	if (offer->eager.head.flags & WEFT_STARVED && offer->length)
		weft_count(&peer->transport->stats, sends_held);
	return true;
}

static enum weft_step_result offer_held(struct weft_op *op, uint32_t id)
{
	struct weft_offer offer = {
		.eager = envelope_of(&op->request, id, WEFT_TYPE_OFFER, WEFT_STARVED),
		.length = op->request.length,
	};
	struct weft_peer *peer = op->peer;

	if (!send_offer(op, &offer)) {
		weft_held_remove(peer, id);
		return WEFT_HELD;
	}
	if (weft_held_counts_late(&op->request)) {
		weft_sink_skip(&peer->port->sinks[WEFT_TX]);
		weft_op_free(op);
	} else {
		weft_op_finish(op, WEFT_SUCCESS);
	}
	weft_hub_chase(&peer->transport->hub);
	return WEFT_LEFT;
}

static enum weft_step_result offer(struct weft_op *op, unsigned int flags)
{
	const struct weft_request *request = &op->request;
	const struct weft_pin *pin = readable_pin(op);
	struct weft_peer *peer = op->peer;
	struct weft_offer offer = {
		.eager = envelope_of(request, op->id, WEFT_TYPE_OFFER,
				     flags | fence_flag(op) | (pin ? WEFT_READABLE : 0)),
		.length = request->length,
		.iova = pin ? weft_pin_iova(pin, request->source.iov->iov_base) : 0,
		.rkey = pin ? pin->rkey : 0,
	};

	/* An injected buffer is about to be copied elsewhere. */
	if (weft_channel_is_neighbour(&peer->channel) && request->source.count == 1 &&
	    request->length > WEFT_INJECT_MAX) {
		offer.eager.head.flags |= WEFT_READABLE;
		offer.iova = (uintptr_t)request->source.iov->iov_base;
		weft_expose(peer);
	}
	if (!send_offer(op, &offer))
		return WEFT_HELD;
	op->is.offered = true;
	op->is.readable = offer.eager.head.flags & WEFT_READABLE;
	peer->busy->offers++;
	weft_op_park(op);
	return weft_op_leave(op);
}

enum weft_step_result weft_send_emit(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	size_t length = op->request.length;
	uint32_t id;

	if (!weft_may_go_whole(peer, length))
		return offer(op, 0);
	if (likely(weft_allowance_cost(length) <= peer->allowance))
		return send_eager(op);
	if (!peer->denied) {
		weft_allowance_ask(peer, weft_allowance_cost(length));
		return WEFT_HELD;
	}
	id = weft_held_add(op);
	return id ? offer_held(op, id) : offer(op, WEFT_STARVED);
}

void weft_pull_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	const struct weft_held *held;
	struct weft_pull pull;
	struct weft_op *op;

	weft_read_once(&pull, message, sizeof(pull));
	op = weft_op_find(peer, pull.offer_id);
	held = op ? NULL : weft_map_get(&peer->busy->held, pull.offer_id);
	if ((!held && (!op || !op->is.offered || op->is.streaming || op->is.answered)) ||
	    pull.offset > pull.end || pull.end > (held ? held->length : op->request.length)) {
		weft_peer_reject(peer);
	} else if (held) {
		weft_reply_held(peer, pull.head.id, pull.offer_id, pull.offset, pull.end);
	} else if (op->is.abandoned) {
		weft_reply(peer, pull.head.id, WEFT_LAST, WEFT_SEND_CANCELLED, pull.offset, NULL,
			   0);
	} else {
		weft_op_stop_cancelling(op);
		op->is.pulled = true;
		weft_reply_payload(peer, pull.head.id, op, pull.offset, pull.end);
	}
}
