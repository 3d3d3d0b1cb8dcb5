/* The end of an operation, and its report. */
#include "proto/msg/held.h"
#include "proto/msg/rxq.h"

/* Below this, copying through the link's buffers is faster than a registration. */
#define PIN_MIN (256 << 10)

struct weft_op *weft_op_find(struct weft_peer *peer, uint32_t id)
{
	struct weft_op *op = weft_pool_at(&peer->worker->ops, id);

	return weft_op_awaits(op, peer) ? op : NULL;
}

void weft_report_entry(struct weft_ep_state *ep, enum weft_opcode opcode, void *context,
		       size_t length, uint64_t counter)
{
	struct weft_completion completion = weft_success_of(opcode, context, length);

	weft_cq_push(&ep->cqs[WEFT_TX], &completion);
	weft_count_event(ep, weft_opcode_event(opcode), counter, false);
}

void weft_request_fail(struct weft_ep_state *ep, const struct weft_request *request, int error,
		       char *detail)
{
	struct weft_completion completion = {
		.context = request->context,
		.flags = weft_opcode_flags(request->opcode),
		.source = FI_ADDR_NOTAVAIL,
		.error = error,
	};

	completion.detail = detail;
	weft_cq_push(&ep->cqs[WEFT_TX], &completion);
	weft_count_event(ep, weft_opcode_event(request->opcode), request->counter, true);
}

void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_error error)
{
	if (likely(!error.code))
		weft_report_success(peer->ep, request->opcode, request->flags, request->context,
				    request->length, request->counter);
	else
		weft_request_fail(peer->ep, request, error.code, weft_error_detail(peer, error));
}

void weft_op_park(struct weft_op *op)
{
	if (op->is.parked)
		return;
	op->is.parked = true;
	op->peer->active->tx_count--;
	op->peer->ep->tx_count--;
}

void weft_op_stop_cancelling(struct weft_op *op)
{
	op->peer->active->cancels -= op->is.cancelling;
	op->is.cancelling = false;
}

static inline void let_go(struct weft_op *op)
{
	struct weft_worker *worker = op->peer->worker;

	if (unlikely(op->pin.handle))
		weft_nic_unpin(&op->pin);
	if (unlikely(op->copy)) {
		weft_pool_put(&worker->copies, op->copy);
		op->copy = NULL;
	}
	worker->injects_held -= op->is.held;
	op->is.held = false;
	weft_op_stop_cancelling(op);
}

void weft_op_abandon(struct weft_op *op, struct weft_error error)
{
	if (op->is.abandoned)
		return;
	op->is.abandoned = true;
	op->request.source.count = 0;
	let_go(op);
	weft_op_park(op);
	weft_request_report(op->peer, &op->request, error);
}

static inline void put(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	weft_list_remove(&op->node);
	weft_op_unstart(op);
	if (!op->is.get)
		weft_op_park(op);
	if (op->is.rndv) {
		peer->active->rndv_count--;
		weft_rndv_moved(peer->active);
	}
	op->peer = NULL;
	weft_pool_put(&peer->worker->ops, op);
}

/* Reporting posts nothing, so the operation keeps its place meanwhile. */
void weft_op_finish(struct weft_op *op, struct weft_error error)
{
	let_go(op);
	if (op->is.get)
		weft_pull_report(op, error);
	else if (likely(!op->is.abandoned))
		weft_request_report(op->peer, &op->request, error);
	put(op);
}

void weft_op_free(struct weft_op *op)
{
	let_go(op);
	put(op);
}

const struct weft_pin *weft_op_pin(struct weft_op *op, void *buffer, size_t length,
				   unsigned int access)
{
	struct weft_worker *worker = op->peer->worker;
	struct weft_pin *pin = &op->pin;

	if (length >= PIN_MIN && !op->is.pin_tried) {
		op->is.pin_tried = true;
		if (!weft_nic_pin(worker->md->nic, buffer, length, access, pin))
			weft_count(&worker->stats, transient_pins);
	}
	if (pin->handle &&
	    weft_within((uintptr_t)buffer, length, (uintptr_t)pin->base, pin->length))
		return pin;
	return NULL;
}
