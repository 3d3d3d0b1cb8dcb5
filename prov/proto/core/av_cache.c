#include "av_cache.h"

/* A map holds no NULL, and FI_ADDR_NOTAVAIL is all ones. The user ID of -2 is not cached. */
#define SENDER_BIAS 2
/* Entries of peers that have gone are dropped with all others, once there are this many extra. */
#define SENDERS_SLACK 64

_Static_assert(WEFT_CONTEXTS_MAX == 1 << WEFT_DEST_CTX_BITS, "a key holds any context index");

int weft_av_cache_name(struct weft_worker *worker, fi_addr_t index, struct weft_name *name)
{
	uint64_t removals = atomic_load(&worker->av->removals);

	if (removals != worker->av_cache.removals) {
		weft_map_clear(&worker->av_cache.peers_by_dest);
		worker->av_cache.removals = removals;
	}
	return weft_av_table_get(worker->av, index, name);
}

/* A peer is cached under one index, which is its channel's label. So its loss need not search. */
static uint64_t dest_of(const struct weft_peer *peer)
{
	return weft_dest_key(peer->channel.label, peer->channel.ctx_index);
}

void weft_av_cache_forget(struct weft_peer *peer)
{
	struct weft_map *peers = &weft_worker_of(peer)->av_cache.peers_by_dest;

	if (weft_map_get(peers, dest_of(peer)) == peer)
		weft_map_remove(peers, dest_of(peer));
}

void weft_av_cache_add(struct weft_peer *peer, fi_addr_t index)
{
	weft_av_cache_forget(peer);
	peer->channel.label = (uint32_t)index;
	weft_map_put_dense(&weft_worker_of(peer)->av_cache.peers_by_dest, dest_of(peer), peer);
}

bool weft_sender_look_up(struct weft_worker *worker, const struct weft_name *name,
			 fi_addr_t *address)
{
	fi_addr_t index;
	uint64_t removals;

	/* After a removal, the index may have another peer's ID. */
	do {
		removals = atomic_load(&worker->av->removals);
		index = weft_av_table_find(worker->av, name);
		if (index == FI_ADDR_NOTAVAIL)
			index = worker->av_cache.find_alias(worker, name);
		if (index == FI_ADDR_NOTAVAIL)
			return false;
		*address = weft_av_table_id(worker->av, index);
	} while (!worker->av->shared && removals != atomic_load(&worker->av->removals));
	return true;
}

static WEFT_COLD fi_addr_t find_sender(struct weft_worker *worker, uint64_t source,
				       const struct weft_name *name)
{
	uint64_t changes = atomic_load(&worker->av->changes);
	fi_addr_t address;

	if (!weft_sender_look_up(worker, name, &address))
		address = FI_ADDR_NOTAVAIL;
	if (changes != worker->av_cache.changes ||
	    worker->av_cache.senders.count > 2 * worker->links.by_id.count + SENDERS_SLACK)
		weft_map_clear(&worker->av_cache.senders);
	worker->av_cache.changes = changes;
	if (address + SENDER_BIAS)
		weft_map_put_dense(&worker->av_cache.senders, source,
				   (void *)(uintptr_t)(address + SENDER_BIAS));
	return address;
}

fi_addr_t weft_sender_address(struct weft_ep_state *ep, uint64_t source,
			      const struct weft_name *name)
{
	struct weft_worker *worker = ep->worker;
	void *known;

	if (!(ep->attr.caps & FI_SOURCE))
		return FI_ADDR_NOTAVAIL;
	known = weft_map_get(&worker->av_cache.senders, source);
	if (unlikely(!known || worker->av_cache.changes != atomic_load(&worker->av->changes)))
		return find_sender(worker, source, name);
	return (fi_addr_t)((uintptr_t)known - SENDER_BIAS);
}
