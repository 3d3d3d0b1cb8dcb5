#include <stdio.h>
#include <string.h>
#include <weft/base/alloc.h>
#include "receive.h"

/* Below this, copying through the link's buffers is faster than a registration. */
#define PIN_MIN (256 << 10)

struct weft_outcome weft_outcome_of(enum weft_status status)
{
	static const struct weft_outcome outcomes[WEFT_STATUSES] = {
		[WEFT_NO_KEY] = { FI_EKEYREJECTED, "the target has no region with that key" },
		[WEFT_OUT_OF_RANGE] = { FI_EACCES, "the range is outside the region" },
		[WEFT_NO_RIGHT] = { FI_EACCES, "the region does not allow that access" },
		[WEFT_UNMAPPED] = { FI_EFAULT, "the target has no such memory mapped there" },
		[WEFT_ARBITER_FAILED] = { FI_EIO,
					  "the target's loopback or lock failed; some elements may have changed" },
		[WEFT_NO_MEMORY] = { FI_ENOMEM, "the target has run out of memory" },
		[WEFT_OTHER_FLOATS] = { FI_EOPNOTSUPP, "the target has another long double" },
	};

	return outcomes[status];
}

char *weft_outcome_detail(const struct weft_peer *peer, struct weft_outcome outcome)
{
	char *detail = outcome.cause ? weft_malloc(WEFT_DETAIL_MAX) : NULL;
	char name[WEFT_NAME_TEXT_MAX];

	if (detail && peer)
		snprintf(detail, WEFT_DETAIL_MAX, "peer %s%s%s: %s",
			 weft_name_text(&peer->channel.name, name),
			 peer->channel.opened ? " over " : "",
			 peer->channel.opened ? weft_link_name(peer->channel.conn->ops->kind) : "",
			 outcome.cause);
	else if (detail)
		snprintf(detail, WEFT_DETAIL_MAX, "%s", outcome.cause);
	return detail;
}

struct weft_op *weft_op_get(struct weft_peer *peer)
{
	struct weft_op *op = weft_peer_engage(peer) ? weft_pool_get(&peer->transport->ops) : NULL;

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

struct weft_op *weft_op_find(struct weft_peer *peer, uint32_t id)
{
	struct weft_op *op = weft_pool_at(&peer->transport->ops, id);

	return op && op->peer == peer && op->is.path == WEFT_PATH_MESSAGE ? op : NULL;
}

void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_outcome outcome)
{
	static const uint64_t flags[WEFT_VERBS] = {
		[WEFT_WRITE] = FI_RMA | FI_WRITE,
		[WEFT_READ] = FI_RMA | FI_READ,
		[WEFT_ATOMIC] = FI_ATOMIC | FI_WRITE,
		[WEFT_FETCH_ATOMIC] = FI_ATOMIC | FI_READ,
		[WEFT_COMPARE_ATOMIC] = FI_ATOMIC | FI_READ,
		[WEFT_SEND] = FI_MSG | FI_SEND,
		[WEFT_SEND_TAGGED] = FI_TAGGED | FI_SEND,
	};
	struct weft_port *port = peer->port;
	struct weft_sink *sink = &port->sinks[WEFT_TX];

	if (unlikely(outcome.error) || weft_sink_wants(sink, request->flags)) {
		struct weft_completion completion = {
			.context = request->context,
			.flags = flags[request->verb],
			.length = outcome.error ? 0 : request->length,
			.source = FI_ADDR_NOTAVAIL,
			.error = outcome.error,
			.detail = outcome.error ? weft_outcome_detail(peer, outcome) : NULL,
		};

		weft_sink_push(sink, &completion);
	} else {
		weft_sink_skip(sink);
	}
	weft_count_event(port, weft_verb_event(request->verb), request->counter, outcome.error);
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
