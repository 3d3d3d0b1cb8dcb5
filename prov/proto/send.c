/*
 * A message goes whole if it fits one active message and the allowance. Otherwise only an offer
 * goes, and the payload stays until it is matched. Either way the receiver meets messages in the
 * order of their posting.
 */
#include "allowance.h"
#include "describe.h"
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
	struct weft_eager head = envelope_of(request, id, request->verb, reply);

	if (unlikely(!weft_peer_send(peer, &head, sizeof(head), request->source.iov,
				     request->source.count, request->length, 0)))
		return false;
	weft_note_eager(peer, request->length);
	return true;
}

bool weft_send_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	if (unlikely(request->length > peer->allowance ||
		     weft_reply_wanted(peer->port, request->flags, request->counter) ||
		     !send_whole(peer, request, 0, 0)))
		return false;
	weft_report_success(peer->port, request->verb, request->flags, request->context,
			    request->length, request->counter);
	return true;
}

static inline enum weft_step_result send_eager(struct weft_op *op)
{
	unsigned int reply =
		weft_reply_wanted(op->peer->port, op->request.flags, op->request.counter);

	if (!send_whole(op->peer, &op->request, op->id, reply))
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

static enum weft_step_result send_offer(struct weft_op *op, bool starved)
{
	const struct weft_request *request = &op->request;
	const struct weft_pin *pin = readable_pin(op);
	struct weft_peer *peer = op->peer;
	struct weft_offer offer = {
		.eager = envelope_of(request, op->id, WEFT_TYPE_OFFER,
				     (pin ? WEFT_READABLE : 0) | (starved ? WEFT_STARVED : 0)),
		.length = request->length,
		.iova = pin ? weft_pin_iova(pin, request->source.iov->iov_base) : 0,
		.rkey = pin ? pin->rkey : 0,
	};

	/* An injected buffer is about to be copied elsewhere. */
	if (weft_channel_is_neighbour(&peer->channel) && request->source.count == 1 &&
	    !(request->flags & FI_INJECT)) {
		offer.eager.head.flags |= WEFT_READABLE;
		offer.iova = (uintptr_t)request->source.iov->iov_base;
		weft_expose(peer);
	}
	if (!weft_peer_send(peer, &offer, sizeof(offer), NULL, 0, 0, 0))
		return WEFT_HELD;
	peer->sends++;
	weft_count(&peer->transport->stats, send_rendezvous);
	weft_stats_add(&peer->transport->stats, WEFT_STAT_sends_held, starved);
	op->is.offered = true;
	op->is.copied = request->flags & FI_INJECT;
	peer->busy->copies += op->is.copied;
	weft_op_park(op);
	return weft_op_leave(op);
}

enum weft_step_result weft_send_emit(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	size_t length = op->request.length;

	if (!weft_may_go_whole(peer, length))
		return send_offer(op, false);
	if (likely(length <= peer->allowance))
		return send_eager(op);
	if (peer->denied)
		return send_offer(op, true);
	weft_allowance_ask(peer, length);
	return WEFT_HELD;
}

void weft_pull_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_pull pull;
	struct weft_op *op;

	weft_read_once(&pull, message, sizeof(pull));
	op = weft_op_find(peer, pull.offer_id);
	if (op && op->is.offered && !op->is.streaming && pull.offset <= pull.end &&
	    pull.end <= op->request.length)
		weft_reply_payload(peer, pull.head.id, op, pull.offset, pull.end);
	else
		weft_peer_reject(peer);
}
