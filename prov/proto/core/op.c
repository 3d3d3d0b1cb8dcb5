#include "op.h"
#include "op_pin.h"

struct weft_op *weft_op_find(struct weft_peer *peer, uint32_t id)
{
	struct weft_op *op = weft_pool_at(&weft_worker_of(peer)->ops, id);

	return weft_op_awaits(op, peer) ? op : NULL;
}

void weft_op_list_context(struct weft_op *op)
{
	struct weft_worker *worker = weft_worker_of(op->peer);
	uintptr_t context = (uintptr_t)op->request.context;

	if (context && weft_map_link(&worker->ops_by_context, context, &op->by_context)) {
		op->by_context.next = NULL;
		worker->lists_contexts = false;
	}
}

void weft_op_release_buffers(struct weft_op *op)
{
	struct weft_worker *worker = weft_worker_of(op->peer);

	if (unlikely(op->is.pinned))
		weft_op_unpin(op);
	if (unlikely(op->inject_copy)) {
		weft_pool_put(&worker->inject_copies, op->inject_copy);
		op->inject_copy = NULL;
	}
	worker->injects_pending -= op->is.inject_pending;
	op->is.inject_pending = false;
}

static inline void put(struct weft_op *op)
{
	weft_op_unstart(op);
	if (!op->is.get)
		weft_op_park(op);
	op->done = NULL;
	if (unlikely(op->by_context.next)) {
		weft_map_unlink(&weft_worker_of(op->peer)->ops_by_context,
				(uintptr_t)op->request.context, &op->by_context);
		op->by_context.next = NULL;
	}
	weft_op_put(op, op->peer);
}

/* Its pieces still use its buffers. A peer that is lost must find its lists empty. */
static WEFT_COLD void finish_later(struct weft_op *op, struct weft_error error)
{
	if (!op->whole.finished && !op->whole.error.code)
		op->whole.error = error;
	op->whole.finished = true;
	if (op->peer->channel.error)
		weft_list_remove(&op->node);
}

/* Reporting posts nothing, so the operation keeps its place meanwhile. */
void weft_op_finish(struct weft_op *op, struct weft_error error)
{
	if (weft_op_has_pieces(op)) {
		finish_later(op, error);
		return;
	}
	weft_op_release_buffers(op);
	if (op->done)
		op->done(op, error);
	else
		weft_request_report(op->peer, &op->request, error);
	put(op);
}

void weft_op_free(struct weft_op *op)
{
	weft_op_release_buffers(op);
	put(op);
}
