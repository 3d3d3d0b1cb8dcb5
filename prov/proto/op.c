/* The end of an operation, and its report. */
#include "held.h"
#include "receive.h"

/* Below this, copying through the link's buffers is faster than a registration. */
#define PIN_MIN (256 << 10)

struct weft_op *weft_op_find(struct weft_peer *peer, uint32_t id)
{
	struct weft_op *op = weft_pool_at(&peer->transport->ops, id);

	return weft_op_awaits(op, peer) ? op : NULL;
}

void weft_report_entry(struct weft_port *port, enum weft_verb verb, void *context, size_t length,
		       uint64_t counter)
{
	struct weft_completion completion = weft_success_of(verb, context, length);

	weft_sink_push(&port->sinks[WEFT_TX], &completion);
	weft_count_event(port, weft_verb_event(verb), counter, false);
}

void weft_request_fail(struct weft_port *port, const struct weft_request *request, int error,
		       char *detail)
{
	struct weft_completion completion = {
		.context = request->context,
		.flags = weft_verb_flags(request->verb),
		.source = FI_ADDR_NOTAVAIL,
		.error = error,
	};

	completion.detail = detail;
	weft_sink_push(&port->sinks[WEFT_TX], &completion);
	weft_count_event(port, weft_verb_event(request->verb), request->counter, true);
}

void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_outcome outcome)
{
	if (likely(!outcome.error))
		weft_report_success(peer->port, request->verb, request->flags, request->context,
				    request->length, request->counter);
	else
		weft_request_fail(peer->port, request, outcome.error,
				  weft_outcome_detail(peer, outcome));
}

void weft_op_park(struct weft_op *op)
{
	if (op->is.parked)
		return;
	op->is.parked = true;
	op->peer->busy->active--;
	op->peer->port->active--;
}

void weft_op_stop_cancelling(struct weft_op *op)
{
	op->peer->busy->cancels -= op->is.cancelling;
	op->is.cancelling = false;
}

static inline void let_go(struct weft_op *op)
{
	struct weft_transport *transport = op->peer->transport;

	if (unlikely(op->pin.handle))
		weft_nic_unpin(&op->pin);
	if (unlikely(op->copy)) {
		weft_pool_put(&transport->copies, op->copy);
		op->copy = NULL;
	}
	transport->injects_held -= op->is.held;
	op->is.held = false;
	weft_op_stop_cancelling(op);
}

void weft_op_abandon(struct weft_op *op, struct weft_outcome outcome)
{
	if (op->is.abandoned)
		return;
	op->is.abandoned = true;
	op->request.source.count = 0;
	let_go(op);
	weft_op_park(op);
	weft_request_report(op->peer, &op->request, outcome);
}

static inline void put(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	weft_list_remove(&op->node);
	weft_op_unstart(op);
	if (!op->is.pull)
		weft_op_park(op);
	if (op->is.offered) {
		peer->busy->offers--;
		weft_offers_moved(peer->busy);
	}
	op->peer = NULL;
	weft_pool_put(&peer->transport->ops, op);
}

/* Reporting posts nothing, so the operation keeps its place meanwhile. */
void weft_op_finish(struct weft_op *op, struct weft_outcome outcome)
{
	let_go(op);
	if (op->is.pull)
		weft_pull_report(op, outcome);
	else if (likely(!op->is.abandoned))
		weft_request_report(op->peer, &op->request, outcome);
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
	struct weft_transport *transport = op->peer->transport;
	struct weft_pin *pin = &op->pin;

	if (length >= PIN_MIN && !op->is.pin_tried) {
		op->is.pin_tried = true;
		if (!weft_nic_pin(transport->space->nic, buffer, length, access, pin))
			weft_count(&transport->stats, transient_pins);
	}
	if (pin->handle &&
	    weft_within((uintptr_t)buffer, length, (uintptr_t)pin->base, pin->length))
		return pin;
	return NULL;
}
