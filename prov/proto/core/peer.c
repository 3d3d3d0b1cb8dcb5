/*
 * Lending records to busy peers. Finishing an operation gives nothing back, so a peer in steady use
 * keeps its record for free. Idle ones are collected when the pool is empty, and it therefore grows
 * only with the number of peers that are busy at once.
 */
#include "worker.h"

/* Sweeps are at least this part of the lent records apart, which bounds their cost per loan. */
enum {
	SWEEP_SHARE = 4
};

#define EMPTY(list) .list = { (void *)&weft_peer_idle.list, (void *)&weft_peer_idle.list }

const struct weft_peer_active weft_peer_idle = {
	EMPTY(queue),	 EMPTY(retry),	     EMPTY(ctrl),    EMPTY(gets),
	EMPTY(awaiting), EMPTY(node_active), EMPTY(backlog),
};

static bool is_unused(const struct weft_peer_active *active)
{
	return weft_list_empty(&active->queue) && weft_list_empty(&active->retry) &&
	       weft_list_empty(&active->ctrl) && weft_list_empty(&active->gets) &&
	       weft_list_empty(&active->awaiting) && !active->sender && !active->fenced_sender &&
	       !active->held.count && !weft_list_linked(&active->backlog) && !active->rkeys.count &&
	       !active->told.count && !active->clients.count && !active->revokes &&
	       !active->revokes_heard && !active->postponed;
}

void weft_peer_deactivate(struct weft_peer *peer)
{
	struct weft_peer_active *active = peer->active;

	if (active == &weft_peer_idle)
		return;
	weft_map_clear(&active->rkeys);
	weft_map_clear(&active->told);
	weft_map_clear(&active->clients);
	weft_map_clear(&active->held);
	weft_map_clear(&active->rts_by_id);
	weft_list_remove(&active->node_active);
	weft_list_remove(&active->backlog);
	peer->worker->active_count--;
	weft_pool_put(&peer->worker->active_pool, active);
	peer->active = (struct weft_peer_active *)&weft_peer_idle;
}

static void sweep(struct weft_worker *worker)
{
	struct weft_peer_active *active, *next;

	weft_list_for_each_safe(active, next, &worker->node_active, node_active) {
		if (is_unused(active))
			weft_peer_deactivate(active->peer);
	}
	worker->next_sweep = worker->active_count + worker->active_count / SWEEP_SHARE;
}

bool weft_peer_activate_slow(struct weft_peer *peer)
{
	struct weft_worker *worker = peer->worker;
	struct weft_peer_active *active;

	if (!worker->active_pool.free && worker->active_count >= worker->next_sweep)
		sweep(worker);
	active = weft_pool_get(&worker->active_pool);
	if (!active)
		return false;
	*active = (struct weft_peer_active){
		.peer = peer,
		.queue = WEFT_LIST_INIT(active->queue),
		.retry = WEFT_LIST_INIT(active->retry),
		.ctrl = WEFT_LIST_INIT(active->ctrl),
		.gets = WEFT_LIST_INIT(active->gets),
		.awaiting = WEFT_LIST_INIT(active->awaiting),
		.backlog = WEFT_LIST_INIT(active->backlog),
	};
	weft_list_add_tail(&worker->node_active, &active->node_active);
	worker->active_count++;
	peer->active = active;
	return true;
}
