#include <weft/proto/ep_state.h>
#include "proto/msg/cancel.h"

/* What took the fast path has left, and cannot be cancelled. */
static void list_all(struct weft_list *ops)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (!op->is.fast && !op->is.get && !op->is.piece && !op->by_context.next)
			weft_op_list_context(op);
	}
}

static struct weft_op *find_listed(const struct weft_ep_state *ep, const void *context)
{
	struct weft_list *oldest = weft_map_get(&ep->worker->ops_by_context, (uintptr_t)context);

	for (struct weft_list *node = oldest; node; node = weft_ring_next(oldest, node)) {
		struct weft_op *op = weft_container(node, struct weft_op, by_context);

		if (op->peer->ep == ep && weft_op_is_pending(op))
			return op;
	}
	return NULL;
}

/* Few programs cancel, so a worker lists its operations only once one has. */
static int find(struct weft_ep_state *ep, const void *context, struct weft_op **found)
{
	struct weft_worker *worker = ep->worker;
	struct weft_peer_active *active;

	if (!worker->lists_contexts) {
		worker->lists_contexts = true;
		weft_list_for_each(active, &worker->active_peers, node) {
			list_all(&active->awaiting);
			list_all(&active->retry);
			list_all(&active->queue);
		}
	}
	*found = find_listed(ep, context);
	return *found || worker->lists_contexts ? 0 : -FI_ENOMEM;
}

int weft_ep_cancel(struct weft_ep_state *ep, void *context)
{
	struct weft_op *op;
	int err;

	weft_owner_enter(ep->worker->links.lock);
	err = find(ep, context, &op);
	if (op && op->is.left) {
		weft_send_cancel(op);
	} else if (op && weft_op_is_untouched(op)) {
		/* What it held up may go now. */
		weft_progress_wake(&ep->worker->links);
		weft_op_finish(op, WEFT_CANCELLED_OP);
	} else if (!op && ep->cqs[WEFT_TX].ring) {
		weft_cq_ring_cancel(ep->cqs[WEFT_TX].ring, context);
	}
	weft_owner_exit(ep->worker->links.lock);
	return err;
}
