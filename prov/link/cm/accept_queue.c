/* Authenticated callers, on their way from the listener to a hub. */
#include "listener.h"

int weft_accept_queue_attach(struct weft_listener *listener, unsigned int ctx_index,
			     struct weft_link_set *set)
{
	int err = -FI_EINVAL;

	weft_lock(&listener->lock);
	if (ctx_index < listener->ctx_count && !listener->queues[ctx_index].set) {
		listener->queues[ctx_index].set = set;
		listener->queues[ctx_index].closed = false;
		atomic_store(&set->called, true);
		atomic_fetch_or(&listener->links, set->usable);
		err = 0;
	}
	weft_unlock(&listener->lock);
	return err;
}

struct weft_handshake *weft_accept_queue_pop(struct weft_listener *listener, unsigned int ctx_index)
{
	struct weft_handshake *call;

	weft_lock(&listener->lock);
	call = weft_list_pop(&listener->queues[ctx_index].callers, struct weft_handshake, node);
	if (call && listener->queues[ctx_index].counted) {
		listener->queues[ctx_index].counted--;
		atomic_fetch_sub(&listener->queued, 1);
	}
	weft_unlock(&listener->lock);
	return call;
}

void weft_accept_queue_detach(struct weft_listener *listener, unsigned int ctx_index)
{
	struct weft_handshake *call;

	weft_lock(&listener->lock);
	listener->queues[ctx_index].set = NULL;
	listener->queues[ctx_index].closed = true;
	weft_unlock(&listener->lock);
	while ((call = weft_accept_queue_pop(listener, ctx_index)))
		weft_caller_turn_away(call);
}

/* A lane that has not started yet finds its callers waiting when it does. */
void weft_accept_queue_push(struct weft_listener *listener, struct weft_handshake *call)
{
	unsigned int index = call->talk.step.to_ctx;
	struct weft_accept_queue *queue =
		index < listener->ctx_count ? &listener->queues[index] : NULL;
	bool taken;

	weft_lock(&listener->lock);
	taken = queue && !queue->closed;
	if (taken) {
		weft_list_add_tail(&queue->callers, &call->node);
		if (queue->set) {
			queue->counted++;
			atomic_fetch_add(&listener->queued, 1);
			atomic_store(&queue->set->called, true);
			weft_progress_tick_soon(queue->set);
		}
	}
	weft_unlock(&listener->lock);
	if (!taken)
		weft_caller_turn_away(call);
}
