/* Authenticated clients, on their way from the listener to a connection manager. */
#include <stdlib.h>
#include "listener_impl.h"

void weft_incoming_close(struct weft_incoming *client)
{
	weft_close(client->io.fd);
	free(client);
}

void weft_incoming_turn_away(struct weft_incoming *client)
{
	struct weft_cm_msg gone = { .kind = WEFT_CM_GONE };

	weft_cm_io_send(&client->io, &gone);
	weft_incoming_close(client);
}

int weft_accept_queue_attach(struct weft_listener *listener, unsigned int ctx_index,
			     struct weft_link_set *set)
{
	int err = -FI_EINVAL;

	weft_lock(&listener->lock);
	if (ctx_index < listener->id.ctx_count && !listener->queues[ctx_index].set) {
		listener->queues[ctx_index].set = set;
		listener->queues[ctx_index].closed = false;
		atomic_fetch_or(&listener->links, set->usable);
		err = 0;
	}
	weft_unlock(&listener->lock);
	return err;
}

struct weft_incoming *weft_accept_queue_pop(struct weft_listener *listener, unsigned int ctx_index)
{
	struct weft_accept_queue *queue = &listener->queues[ctx_index];
	struct weft_incoming *client;

	if (!atomic_load(&queue->has_clients))
		return NULL;
	weft_lock(&listener->lock);
	client = weft_list_pop(&queue->clients, struct weft_incoming, node);
	atomic_store(&queue->has_clients, !weft_list_empty(&queue->clients));
	if (client && queue->counted) {
		queue->counted--;
		atomic_fetch_sub(&listener->queued, 1);
	}
	weft_unlock(&listener->lock);
	return client;
}

void weft_accept_queue_detach(struct weft_listener *listener, unsigned int ctx_index)
{
	struct weft_incoming *client;

	weft_lock(&listener->lock);
	listener->queues[ctx_index].set = NULL;
	listener->queues[ctx_index].closed = true;
	weft_unlock(&listener->lock);
	while ((client = weft_accept_queue_pop(listener, ctx_index)))
		weft_incoming_turn_away(client);
}

/* A context that has not started yet finds its clients waiting when it does. */
void weft_accept_queue_push(struct weft_listener *listener, struct weft_incoming *client)
{
	unsigned int index = client->io.msg.to_ctx;
	struct weft_accept_queue *queue =
		index < listener->id.ctx_count ? &listener->queues[index] : NULL;
	bool taken;

	weft_lock(&listener->lock);
	taken = queue && !queue->closed;
	if (taken) {
		weft_list_add_tail(&queue->clients, &client->node);
		atomic_store(&queue->has_clients, true);
		if (queue->set) {
			queue->counted++;
			atomic_fetch_add(&listener->queued, 1);
			weft_progress_tick_soon(queue->set);
		}
	}
	weft_unlock(&listener->lock);
	if (!taken)
		weft_incoming_turn_away(client);
}
