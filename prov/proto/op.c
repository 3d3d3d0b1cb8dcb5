/* The end of an operation, and its report. */
#include "receive.h"

/* Below this, copying through the link's buffers is faster than a registration. */
#define PIN_MIN (256 << 10)

struct weft_op *weft_op_find(struct weft_peer *peer, uint32_t id)
{
	struct weft_op *op = weft_pool_at(&peer->transport->ops, id);

	return weft_op_awaits(op, peer) ? op : NULL;
}

void weft_report_entry(struct weft_port *port, enum weft_verb verb, void *context, size_t length,
		       struct weft_counter *counter)
{
	struct weft_completion completion = weft_success_of(verb, context, length);

	weft_sink_push(&port->sinks[WEFT_TX], &completion);
	weft_count_event(port, weft_verb_event(verb), counter, false);
}

void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_outcome outcome)
{
	struct weft_completion completion = {
		.context = request->context,
		.flags = weft_verb_flags(request->verb),
		.source = FI_ADDR_NOTAVAIL,
		.error = outcome.error,
	};

	if (likely(!outcome.error)) {
		weft_report_success(peer->port, request->verb, request->flags, request->context,
				    request->length, request->counter);
		return;
	}
	completion.detail = weft_outcome_detail(peer, outcome);
	weft_sink_push(&peer->port->sinks[WEFT_TX], &completion);
	weft_count_event(peer->port, weft_verb_event(request->verb), request->counter, true);
}

void weft_op_park(struct weft_op *op)
{
	if (op->is.parked)
		return;
	op->is.parked = true;
	op->peer->busy->active--;
	op->peer->port->active--;
}

void weft_op_finish(struct weft_op *op, struct weft_outcome outcome)
{
	struct weft_peer *peer = op->peer;
	struct weft_transport *transport = peer->transport;

	weft_list_remove(&op->node);
	weft_op_unstart(op);
	if (unlikely(op->pin.handle))
		weft_nic_unpin(&op->pin);
	if (unlikely(op->copy)) {
		weft_pool_put(&transport->copies, op->copy);
		op->copy = NULL;
	}
	peer->busy->copies -= op->is.copied;
	transport->injects_held -= op->is.held;

	if (op->is.pull) {
		weft_pull_report(op, outcome);
	} else {
		weft_op_park(op);
		weft_request_report(peer, &op->request, outcome);
	}
	op->peer = NULL;
	weft_pool_put(&transport->ops, op);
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
