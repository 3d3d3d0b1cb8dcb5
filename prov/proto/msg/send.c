#include "cancel.h"
#include "rndv.h"
#include "send.h"

/* It fits the credit and the link's payload. */
static inline bool send_payload(struct weft_peer *peer, const struct weft_request *request,
				uint32_t id, unsigned int reply)
{
	struct weft_eager hdr =
		weft_envelope_of(request, reply ? id : peer->msg.received, request->opcode, reply);
	size_t size =
		weft_eager_shorten(&hdr, request->length) ? WEFT_SHORT_EAGER_SIZE : sizeof(hdr);

	if (unlikely(!weft_peer_send(peer, &hdr, size, weft_buffers_pieces(&request->source),
				     request->source.count, request->length, 0)))
		return false;
	weft_note_eager(peer, request->length, reply);
	return true;
}

bool weft_send_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	if (unlikely(!weft_may_go_eager(peer, request->length) ||
		     weft_prefers_rndv(peer, request->length) ||
		     !weft_send_needs_no_op(peer, request->opcode, request->flags, request->counter,
					    request->length) ||
		     !send_payload(peer, request, 0, 0)))
		return false;
	weft_report_success(peer->ep, request->opcode, request->flags, request->context,
			    request->length, request->counter);
	return true;
}

static inline enum weft_step send_eager(struct weft_op *op)
{
	unsigned int reply =
		weft_reply_wanted(op->peer->ep, op->request.flags, op->request.counter);

	op->is.msg.after_matches &= reply != 0;
	if (!send_payload(op->peer, &op->request, op->id, reply | weft_fence_flag(op)))
		return WEFT_STEP_BLOCKED;
	if (!reply) {
		weft_op_finish(op, WEFT_SUCCESS);
		return WEFT_STEP_DONE;
	}
	if (reply == WEFT_REPLY_ON_MATCH)
		weft_op_park(op);
	return weft_op_leave(op);
}

enum weft_step weft_send_emit(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	size_t length = op->request.length;

	if (weft_prefers_rndv(peer, length) && !weft_rndv_prepare(op))
		return WEFT_STEP_BLOCKED;
	if (!weft_may_go_eager(peer, length) ||
	    (op->is.readable && weft_prefers_rndv(peer, length)))
		return weft_rndv_send(op, false);
	if (likely(weft_credit_cost(length) <= peer->msg.credit))
		return send_eager(op);
	if (!peer->msg.denied) {
		weft_credit_ask(peer, weft_credit_cost(length));
		return WEFT_STEP_BLOCKED;
	}
	return weft_rndv_send(op, true);
}

/* Earlier sends have completed at their own level, and must meet this one's. */
void weft_send_pass_fence(struct weft_op *op)
{
	op->is.msg.after_matches = op->request.flags & FI_MATCH_COMPLETE;
}

void weft_send_take_fenced_reply(struct weft_op *op, const struct weft_hdr *reply)
{
	if (reply->flags & WEFT_LAST) {
		op->is.msg.answered = true;
		weft_cancel_stop(op);
		if (reply->status)
			weft_send_abandon(op, weft_error_of(reply->status));
		return;
	}
	op->is.msg.after_matches = false;
	if (op->is.msg.answered)
		weft_op_finish(op, WEFT_SUCCESS);
}
