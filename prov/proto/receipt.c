#include <weft/base/file.h>
#include "cancel.h"
#include "quit.h"
#include "receipt.h"
#include "reply.h"

void weft_receipt_send(struct weft_peer *peer, unsigned int flags)
{
	struct weft_head head = { .type = WEFT_TYPE_RECEIPT,
				  .flags = (uint8_t)flags,
				  .id = peer->received };

	peer->receipted = peer->received;
	weft_count(&peer->transport->stats, receipts);
	weft_reply_head(peer, &head, sizeof(head), 0);
}

void weft_receipt_close(struct weft_peer *peer)
{
	if (peer->said_closing || !peer->channel.opened || peer->channel.error ||
	    peer->channel.parted)
		return;
	peer->said_closing = true;
	weft_receipt_send(peer, WEFT_CLOSING);
}

/* It shares the farewell's system call. */
void weft_receipt_last(struct weft_peer *peer)
{
	struct weft_batch *batch = &peer->transport->hub.batch;

	if (peer->receipted == peer->received)
		return;
	batch->open = true;
	weft_receipt_close(peer);
	batch->open = false;
}

void weft_receipt_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_head head;

	weft_read_once(&head, message, sizeof(head));
	weft_peer_confirm(peer, head.id);
	if (head.flags & WEFT_QUITS)
		weft_quit_heard(peer);
	if (!(head.flags & WEFT_CLOSING) || peer->closing)
		return;
	/* It waits for this side to read, which under manual progress nobody else might do. */
	peer->closing = true;
	peer->transport->closing_peers++;
	weft_hub_chase(&peer->transport->hub);
	if (peer->port->muted)
		weft_receipt_close(peer);
}

void weft_peer_review_later(struct weft_peer *peer)
{
	if (weft_map_put_dense(&peer->transport->in_review, peer->channel.id, peer)) {
		weft_peer_out_of_memory(peer);
		return;
	}
	peer->in_review = true;
	weft_hub_review_later(&peer->transport->hub);
}

/* Returns whether it needs another. */
static bool review_peer(struct weft_peer *peer)
{
	if (peer->channel.error || peer->channel.parted)
		return false;
	if (peer->receipted != peer->received)
		weft_receipt_send(peer, 0);
	if (peer->busy->cancels)
		weft_cancel_review(peer);
	return weft_quit_review(peer) || peer->busy->cancels;
}

/* A review follows each that had work, so a steady receiver need not wake the service thread. */
bool weft_review(struct weft_hub *hub)
{
	struct weft_map *peers = &weft_transport_of(hub)->in_review;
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
	const struct weft_busy *busy = peer->busy;

	return weft_send_is_unconfirmed(peer, peer->sends_completed) || busy->held.count ||
	       has_inject(&busy->queue) || has_inject(&busy->again) || has_inject(&busy->awaiting);
}

static uint64_t key_of(const struct weft_peer *peer)
{
	return weft_lane_key(peer->channel.name_id, peer->channel.lane);
}

void weft_gap_unlisted(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	if (weft_peer_is_in_doubt(peer))
		weft_map_put(&peer->transport->doubted, key_of(peer), peer);
}

static void stop_doubting(struct weft_peer *peer)
{
	struct weft_map *doubted = &peer->transport->doubted;

	if (weft_map_get(doubted, key_of(peer)) == peer)
		weft_map_remove(doubted, key_of(peer));
	if (!doubted->count)
		weft_map_clear(doubted);
}

struct weft_peer *weft_gap_peer(struct weft_transport *transport, uint64_t key)
{
	struct weft_peer *peer = weft_map_get(&transport->doubted, key);

	if (!peer || weft_peer_is_in_doubt(peer))
		return peer;
	stop_doubting(peer);
	return NULL;
}

static void forget_known_gaps(struct weft_transport *transport)
{
	struct weft_queue *queue = transport->port.sinks[WEFT_TX].queue;

	if (!queue || atomic_load(&queue->taken) >= transport->last_gap)
		weft_map_clear(&transport->gaps);
}

int weft_gap_refuse(struct weft_port *port, const struct weft_request *request,
		    const struct weft_name *name)
{
	struct weft_transport *transport = port->transport;
	struct weft_sink *sink = &port->sinks[WEFT_TX];
	uintptr_t gap;

	if (likely(!transport->gaps.count))
		return 0;
	forget_known_gaps(transport);
	gap = (uintptr_t)weft_map_get(&transport->gaps,
				      weft_lane_key(weft_name_id(name), request->lane));
	if (!gap || atomic_load(&sink->queue->taken) >= gap)
		return 0;
	if (!weft_sink_claim(sink))
		return -FI_ENOMEM;
	weft_request_fail(port, request, FI_ECONNRESET,
			  weft_detail(name, WEFT_LINK_KINDS,
				      "it would have passed earlier messages that may be lost"));
	return 1;
}

bool weft_gap_exists(struct weft_peer *peer)
{
	struct weft_conn *conn = peer->channel.conn;

	stop_doubting(peer);
	if (peer->channel.opened && conn->ops->was_read && conn->ops->was_read(conn))
		weft_peer_confirm(peer, peer->sends);
	/* This side ends a connection only when they have left. */
	return peer->channel.error != FI_ECANCELED && weft_peer_is_in_doubt(peer);
}

void weft_gap_report(struct weft_peer *peer, bool told)
{
	struct weft_outcome outcome = { peer->channel.error, peer->channel.cause };
	struct weft_transport *transport = peer->transport;
	struct weft_port *port = peer->port;
	struct weft_sink *sink = &port->sinks[WEFT_TX];
	char name[WEFT_NAME_TEXT_MAX];

	/* Two sides that close at once both discard, and FI_SHUTDOWN says that one has. */
	if (peer->closing && (port->muted || port->peer_name))
		return;
	weft_count(&transport->stats, gaps);
	if (port->muted || !sink->queue || (!told && !weft_sink_claim(sink))) {
		weft_tell("peer %s: %s", weft_name_text(&peer->channel.name, name), outcome.cause);
		if (!told)
			weft_count_event(port, WEFT_EVENT_SEND, 0, true);
		return;
	}
	if (!told)
		weft_request_report(peer, &(struct weft_request){ .verb = WEFT_SEND }, outcome);
	if (port != &transport->port)
		return;
	forget_known_gaps(transport);
	transport->last_gap = atomic_load(&sink->queue->pushed);
	weft_map_put(&transport->gaps, key_of(peer), (void *)(uintptr_t)transport->last_gap);
}
