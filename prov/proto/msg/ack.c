#include <weft/base/file.h>
#include "cancel.h"
#include "disconnect.h"
#include "ack.h"
#include "proto/core/ctrl_queue.h"

void weft_ack_send(struct weft_peer *peer, unsigned int flags)
{
	struct weft_hdr hdr = { .type = WEFT_TYPE_ACK,
				.flags = (uint8_t)flags,
				.id = peer->received };

	peer->acked = peer->received;
	weft_count(&peer->worker->stats, receipts);
	weft_ctrl_send(peer, &hdr, sizeof(hdr), 0);
}

void weft_ack_close(struct weft_peer *peer)
{
	if (peer->said_closing || !peer->channel.opened || peer->channel.error ||
	    peer->channel.fin_sent)
		return;
	peer->said_closing = true;
	weft_ack_send(peer, WEFT_CLOSING);
}

/* It shares the farewell's system call. */
void weft_ack_last(struct weft_peer *peer)
{
	if (peer->acked == peer->received)
		return;
	weft_batch_cork(&peer->worker->links, true);
	weft_ack_close(peer);
	weft_batch_cork(&peer->worker->links, false);
}

void weft_ack_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_hdr hdr;

	weft_read_once(&hdr, message, sizeof(hdr));
	weft_peer_confirm(peer, hdr.id);
	if (hdr.flags & WEFT_DISCONNECT)
		weft_disconnect_heard(peer);
	if (!(hdr.flags & WEFT_CLOSING) || peer->closing)
		return;
	/* It waits for this side to read, which under manual progress nobody else might do. */
	peer->closing = true;
	peer->worker->closing_peers++;
	weft_progress_poll_later(&peer->worker->links);
	if (peer->ep->closing)
		weft_ack_close(peer);
}

void weft_peer_review_later(struct weft_peer *peer)
{
	if (weft_map_put_dense(&peer->worker->in_review, peer->channel.id, peer)) {
		weft_peer_out_of_memory(peer);
		return;
	}
	peer->in_review = true;
	weft_progress_slow_tick_later(&peer->worker->links);
}

/* Returns whether it needs another. */
static bool review_peer(struct weft_peer *peer)
{
	if (peer->channel.error || peer->channel.fin_sent)
		return false;
	if (peer->acked != peer->received)
		weft_ack_send(peer, 0);
	if (peer->active->cancels)
		weft_cancel_review(peer);
	return weft_disconnect_review(peer) || peer->active->cancels;
}

/* A review follows each that had work, so a steady receiver need not wake the service thread. */
bool weft_review(struct weft_link_set *links)
{
	struct weft_map *peers = &weft_worker_of(links)->in_review;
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
		peer->in_review = review_peer(peer);
		if (peer->in_review)
			index++;
		else
			weft_map_remove(peers, slot->key);
	}
	return true;
}

static bool has_inject(const struct weft_list *ops)
{
	const struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (weft_op_is_inject(op))
			return true;
	}
	return false;
}

bool weft_peer_is_in_doubt(const struct weft_peer *peer)
{
	const struct weft_peer_active *active = peer->active;

	return weft_send_is_unconfirmed(peer, peer->sends_completed) || active->held.count ||
	       has_inject(&active->queue) || has_inject(&active->retry) ||
	       has_inject(&active->awaiting);
}

static uint64_t key_of(const struct weft_peer *peer)
{
	return weft_ctx_key(peer->channel.name_id, peer->channel.ctx_index);
}

void weft_gap_unlisted(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	if (weft_peer_is_in_doubt(peer))
		weft_map_put(&peer->worker->doubted, key_of(peer), peer);
}

static void stop_doubting(struct weft_peer *peer)
{
	struct weft_map *doubted = &peer->worker->doubted;

	if (weft_map_get(doubted, key_of(peer)) == peer)
		weft_map_remove(doubted, key_of(peer));
	if (!doubted->count)
		weft_map_clear(doubted);
}

struct weft_peer *weft_gap_peer(struct weft_worker *worker, uint64_t key)
{
	struct weft_peer *peer = weft_map_get(&worker->doubted, key);

	if (!peer || weft_peer_is_in_doubt(peer))
		return peer;
	stop_doubting(peer);
	return NULL;
}

static void forget_known_gaps(struct weft_worker *worker)
{
	struct weft_cq_ring *queue = worker->ep.cqs[WEFT_TX].ring;

	if (!queue || atomic_load(&queue->taken) >= worker->last_gap)
		weft_map_clear(&worker->gaps);
}

int weft_gap_refuse(struct weft_ep_state *ep, const struct weft_request *request,
		    const struct weft_name *name)
{
	struct weft_worker *worker = ep->worker;
	struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];
	uintptr_t gap;

	if (likely(!worker->gaps.count))
		return 0;
	forget_known_gaps(worker);
	gap = (uintptr_t)weft_map_get(&worker->gaps,
				      weft_ctx_key(weft_name_id(name), request->ctx_index));
	if (!gap || atomic_load(&cq->ring->taken) >= gap)
		return 0;
	if (!weft_cq_reserve(cq))
		return -FI_ENOMEM;
	weft_request_fail(
		ep, request, FI_ECONNRESET,
		weft_format_detail(name, WEFT_LINK_KINDS,
				   "it would have passed earlier messages that may be lost"));
	return 1;
}

bool weft_gap_exists(struct weft_peer *peer)
{
	struct weft_conn *conn = peer->channel.conn;

	stop_doubting(peer);
	if (peer->channel.opened && weft_conn_was_read(conn))
		weft_peer_confirm(peer, peer->sends);
	/* This side ends a connection only when they have left. */
	return peer->channel.error != FI_ECANCELED && weft_peer_is_in_doubt(peer);
}

void weft_gap_report(struct weft_peer *peer, bool told)
{
	struct weft_error error = { peer->channel.error, peer->channel.cause };
	struct weft_worker *worker = peer->worker;
	struct weft_ep_state *ep = peer->ep;
	struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];
	char name[WEFT_NAME_TEXT_MAX];

	/* Two sides that close at once both discard, and FI_SHUTDOWN says that one has. */
	if (peer->closing && (ep->closing || ep->peer_name))
		return;
	weft_count(&worker->stats, gaps);
	if (ep->closing || !cq->ring || (!told && !weft_cq_reserve(cq))) {
		weft_print_stderr("peer %s: %s", weft_name_text(&peer->channel.name, name),
				  error.cause);
		if (!told)
			weft_count_event(ep, WEFT_EVENT_SEND, 0, true);
		return;
	}
	if (!told)
		weft_request_report(peer, &(struct weft_request){ .opcode = WEFT_OP_SEND }, error);
	if (ep != &worker->ep)
		return;
	forget_known_gaps(worker);
	worker->last_gap = atomic_load(&cq->ring->pushed);
	weft_map_put(&worker->gaps, key_of(peer), (void *)(uintptr_t)worker->last_gap);
}
