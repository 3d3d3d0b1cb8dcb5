/*
 * Lending records to busy peers. Finishing an operation gives nothing back, so a peer in steady use
 * keeps its record for free. Idle ones are collected when the pool is empty, and it therefore grows
 * only with the number of peers that are busy at once.
 */
#include "core.h"

/* Sweeps are at least this part of the lent records apart, which bounds their cost per loan. */
enum {
	SWEEP_SHARE = 4
};

#define EMPTY(list) .list = { (void *)&weft_idle.list, (void *)&weft_idle.list }

const struct weft_busy weft_idle = {
	EMPTY(queue),	 EMPTY(again), EMPTY(replies), EMPTY(pulls),
	EMPTY(awaiting), EMPTY(lent),  EMPTY(blocked),
};

static bool is_unused(const struct weft_busy *busy)
{
	return weft_list_empty(&busy->queue) && weft_list_empty(&busy->again) &&
	       weft_list_empty(&busy->replies) && weft_list_empty(&busy->pulls) &&
	       weft_list_empty(&busy->awaiting) && !busy->sender && !busy->fenced_sender &&
	       !busy->held.count && !weft_list_linked(&busy->blocked) &&
	       !busy->descriptions.count && !busy->told.count && !busy->clients.count &&
	       !busy->withdrawals && !busy->withdrawals_heard && !busy->postponed;
}

void weft_peer_give_back(struct weft_peer *peer)
{
	struct weft_busy *busy = peer->busy;

	if (busy == &weft_idle)
		return;
	weft_map_clear(&busy->descriptions);
	weft_map_clear(&busy->told);
	weft_map_clear(&busy->clients);
	weft_map_clear(&busy->held);
	weft_map_clear(&busy->kept_offers);
	weft_list_remove(&busy->lent);
	weft_list_remove(&busy->blocked);
	peer->transport->lent_count--;
	weft_pool_put(&peer->transport->records, busy);
	peer->busy = (struct weft_busy *)&weft_idle;
}

static void sweep(struct weft_transport *transport)
{
	struct weft_busy *busy, *next;

	weft_list_for_each_safe(busy, next, &transport->lent, lent) {
		if (is_unused(busy))
			weft_peer_give_back(busy->peer);
	}
	transport->next_sweep = transport->lent_count + transport->lent_count / SWEEP_SHARE;
}

bool weft_peer_borrow(struct weft_peer *peer)
{
	struct weft_transport *transport = peer->transport;
	struct weft_busy *busy;

	if (!transport->records.free && transport->lent_count >= transport->next_sweep)
		sweep(transport);
	busy = weft_pool_get(&transport->records);
	if (!busy)
		return false;
	*busy = (struct weft_busy){
		.peer = peer,
		.queue = WEFT_LIST_INIT(busy->queue),
		.again = WEFT_LIST_INIT(busy->again),
		.replies = WEFT_LIST_INIT(busy->replies),
		.pulls = WEFT_LIST_INIT(busy->pulls),
		.awaiting = WEFT_LIST_INIT(busy->awaiting),
		.blocked = WEFT_LIST_INIT(busy->blocked),
	};
	weft_list_add_tail(&transport->lent, &busy->lent);
	transport->lent_count++;
	peer->busy = busy;
	return true;
}
