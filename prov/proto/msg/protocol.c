#include "ack.h"
#include "aliases.h"
#include "cancel.h"
#include "disconnect.h"
#include "held.h"
#include "protocol.h"
#include "sender_watch.h"

static void init(struct weft_worker *worker)
{
	worker->msg.budget = worker->md->unexpected_limit;
	weft_list_init(&worker->msg.holders);
	worker->av_cache.find_alias = weft_aliases_index;
}

static void fini(struct weft_worker *worker)
{
	weft_map_clear(&worker->msg.departed);
	weft_map_clear(&worker->msg.wants_tick);
}

static bool needs_polling(const struct weft_worker *worker)
{
	return worker->msg.closing_peers;
}

/* Returns whether it needs another. */
static bool tick_peer(struct weft_peer *peer)
{
	if (peer->channel.error || peer->channel.fin_sent)
		return false;
	if (peer->msg.acked != peer->msg.received)
		weft_ack_send(peer, 0);
	if (peer->active->msg.cancels)
		weft_cancel_tick(peer);
	return weft_disconnect_tick(peer) || peer->active->msg.cancels;
}

/* A tick follows each that had work, so a steady receiver need not wake the service thread. */
bool weft_msg_slow_tick(struct weft_link_set *links)
{
	struct weft_map *peers = &weft_worker_of_links(links)->msg.wants_tick;
	struct weft_map_slot *slot;
	size_t index = 0;

	if (!peers->count) {
		weft_map_clear(peers);
		return false;
	}
	/* A removal may move another entry into the slot, so that one is looked at again. */
	while ((slot = weft_map_scan(peers, index))) {
		struct weft_peer *peer = slot->value;

		index = (size_t)(slot - peers->slots);
		peer->msg.wants_tick = tick_peer(peer);
		if (peer->msg.wants_tick)
			index++;
		else
			weft_map_remove(peers, slot->key);
	}
	return true;
}

static bool uses_aliases(const struct weft_peer *peer)
{
	return weft_worker_of(peer)->av && !peer->ep->closing;
}

void weft_msg_peer_init(struct weft_peer *peer)
{
	weft_list_init(&peer->msg.holder);
}

void weft_msg_peer_opened(struct weft_peer *peer)
{
	if (uses_aliases(peer))
		weft_aliases_peer_opened(peer);
	if (peer->ep->attr.caps & (FI_MSG | FI_TAGGED))
		weft_credit_top_up(peer);
}

bool weft_msg_peer_lost(struct weft_peer *peer, bool told, bool gap)
{
	struct weft_msg_worker *msg = &weft_worker_of(peer)->msg;
	const struct weft_cq_producer *cqs = peer->ep->cqs;

	weft_unexpected_forget_peer(peer);
	told |= !peer->channel.is_lane && weft_sender_watch_peer_lost(peer, told || !gap) &&
		cqs[WEFT_RX].ring == cqs[WEFT_TX].ring;
	weft_held_forget_peer(peer, told);
	weft_map_remove(&msg->wants_tick, peer->channel.id);
	msg->closing_peers -= peer->msg.closing;
	if (uses_aliases(peer))
		weft_aliases_peer_lost(peer);
	weft_credit_forget_peer(peer);
	return told;
}

static bool peer_is_expected(const struct weft_peer *peer)
{
	return weft_peer_has_held(peer) || weft_peer_is_watched(peer);
}

static bool peer_is_active(const struct weft_peer *peer)
{
	return peer->active->msg.sender || peer->active->msg.fenced_sender ||
	       weft_peer_has_held(peer);
}

static void peer_deactivate(struct weft_peer *peer)
{
	weft_map_clear(&peer->active->msg.held);
	weft_map_clear(&peer->active->msg.rts_by_id);
}

const struct weft_protocol weft_msg_protocol = {
	.init = init,
	.fini = fini,
	.tick = weft_sender_watch_tick,
	.needs_polling = needs_polling,
	.peer_is_expected = peer_is_expected,
	.peer_is_active = peer_is_active,
	.peer_deactivate = peer_deactivate,
};
