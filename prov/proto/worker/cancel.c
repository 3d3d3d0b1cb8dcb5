#include <weft/proto/ep_state.h>
#include "proto/msg/cancel.h"

static struct weft_op *find(struct weft_list *ops, const void *context)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (op->request.context == context && weft_op_is_pending(op))
			break;
	}
	return op;
}

static bool cancel(struct weft_peer_active *active, const void *context)
{
	struct weft_op *op = find(&active->queue, context) ?: find(&active->awaiting, context);

	if (op && op->is.left) {
		weft_send_cancel(op);
	} else if (op && weft_op_is_untouched(op)) {
		/* What it held up may go now. */
		weft_progress_wake(active->peer->channel.set);
		weft_op_finish(op, WEFT_CANCELLED_OP);
	}
	return op;
}

void weft_ep_cancel(struct weft_ep_state *ep, void *context)
{
	struct weft_peer_active *active;

	weft_owner_enter(ep->worker->links.lock);
	weft_list_for_each(active, &ep->worker->active_peers, node) {
		if (active->peer->ep == ep && cancel(active, context))
			break;
	}
	if (!active && ep->cqs[WEFT_TX].ring)
		weft_cq_ring_cancel(ep->cqs[WEFT_TX].ring, context);
	weft_owner_exit(ep->worker->links.lock);
}
