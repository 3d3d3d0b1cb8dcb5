/*
 * Active states for the peers that need one. Finishing an operation gives nothing back, so a peer in
 * steady use keeps its state for free. Unused ones are collected when the pool is empty, which
 * therefore grows only with the number of peers that are active at once.
 */
#include "peer.h"

enum {
	/* Sweeps are at least this part of the active peers apart, which bounds their cost per activation. */
	SWEEP_SHARE = 4,
	/* A trim stops when it has met so many in use, and the next one goes on from there. */
	TRIM_MISSES = 256,
};

#define EMPTY(state, list) .list = { (void *)&(state).list, (void *)&(state).list }
#define EMPTY_LISTS(state)                                                                    \
	EMPTY(state, queue), EMPTY(state, retry), EMPTY(state, gets), EMPTY(state, awaiting), \
		EMPTY(state, doubts), EMPTY(state, ctrl), EMPTY(state, node),                 \
		EMPTY(state, backlog)

const struct weft_peer_active weft_peer_idle = { EMPTY_LISTS(weft_peer_idle) };

static bool is_unused(const struct weft_peer *peer)
{
	const struct weft_peer_active *active = peer->active;
	const struct weft_protocol *protocol;
	bool used = weft_peer_has_unsent(peer) || !weft_list_empty(&active->awaiting) ||
		    weft_list_linked(&active->backlog);

	weft_for_each_protocol(protocol, weft_worker_of(peer), peer_is_active)
		used = used || protocol->peer_is_active(peer);
	return !used;
}

void weft_peer_unstall(struct weft_peer_active *active)
{
	struct weft_worker *worker = weft_worker_of(active->peer);

	active->stalled = false;
	worker->stalled_count--;
	weft_list_move_tail(&worker->backlog, &active->backlog);
}

void weft_peer_deactivate(struct weft_peer *peer)
{
	struct weft_worker *worker = weft_worker_of(peer);
	struct weft_peer_active *active = peer->active;
	const struct weft_protocol *protocol;

	if (active == &weft_peer_idle)
		return;
	weft_for_each_protocol(protocol, worker, peer_deactivate)
		protocol->peer_deactivate(peer);
	weft_list_remove(&active->node);
	weft_list_remove(&active->backlog);
	worker->stalled_count -= active->stalled;
	worker->active_count--;
	weft_pool_put(&worker->active_pool, active);
	peer->active = (struct weft_peer_active *)&weft_peer_idle;
}

static void sweep(struct weft_worker *worker)
{
	struct weft_peer_active *active, *next;

	weft_list_for_each_safe(active, next, &worker->active_peers, node) {
		if (is_unused(active->peer))
			weft_peer_deactivate(active->peer);
	}
	worker->next_sweep = worker->active_count + worker->active_count / SWEEP_SHARE;
}

void weft_peers_trim(struct weft_worker *worker)
{
	struct weft_peer_active *active;
	size_t misses = 0;

	if (!worker->active_pool.segments)
		return;
	while (misses < TRIM_MISSES &&
	       (active = weft_list_first(&worker->active_peers, struct weft_peer_active, node))) {
		if (is_unused(active->peer)) {
			weft_peer_deactivate(active->peer);
		} else {
			weft_list_move_tail(&worker->active_peers, &active->node);
			misses++;
		}
	}
	worker->next_sweep = worker->active_count + worker->active_count / SWEEP_SHARE;
}

bool weft_peer_activate_slow(struct weft_peer *peer)
{
	struct weft_worker *worker = weft_worker_of(peer);
	struct weft_peer_active *active;

	if (!worker->active_pool.free && worker->active_count >= worker->next_sweep)
		sweep(worker);
	active = weft_pool_get(&worker->active_pool);
	if (!active)
		return false;
	*active = (struct weft_peer_active){ .peer = peer, EMPTY_LISTS(*active) };
	weft_list_add_tail(&worker->active_peers, &active->node);
	worker->active_count++;
	peer->active = active;
	return true;
}

void weft_peer_reject(struct weft_peer *peer)
{
	weft_channel_fail(&peer->channel, FI_EIO, "the peer broke the wire protocol");
}

void weft_peer_out_of_memory(struct weft_peer *peer)
{
	weft_channel_fail(&peer->channel, FI_ENOMEM, "no memory for what the peer sent");
}
