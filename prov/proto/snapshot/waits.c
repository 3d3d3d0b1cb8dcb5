#include <weft/proto/av_table.h>
#include "proto/core/order.h"
#include "proto/msg/cancel.h"
#include "proto/msg/held.h"
#include "proto/msg/rndv.h"
#include "proto/msg/send.h"
#include "proto/rma/initiator_shm.h"
#include "proto/rma/postpone.h"
#include "waits.h"

/* Of one list, since the worker's lock is held meanwhile. The oldest come first. */
#define LOOKS_MAX 1024

static const char no_credit[] = "no credit", no_receive[] = "no matching receive",
		  link_is_full[] = "the link is full", latch[] = "latch", send_text[] = "send",
		  receive_text[] = "receive", atomic_text[] = "atomic",
		  pieces[] = "pieces are under way";

struct search {
	struct weft_waits *waits;
	uint64_t now;
	size_t looks;
};

void weft_waits_add(struct weft_waits *waits, const struct weft_waiting *waiting)
{
	struct weft_waiting *youngest = waits->entries, *entry;

	for (entry = waits->entries; entry < waits->entries + waits->count; entry++) {
		if (entry->peer_id == waiting->peer_id && entry->what == waiting->what &&
		    entry->why == waiting->why) {
			uint64_t count = entry->count + waiting->count;

			if (waiting->since < entry->since)
				*entry = *waiting;
			entry->count = count;
			return;
		}
		if (entry->since >= youngest->since)
			youngest = entry;
	}
	if (waits->count < WEFT_SNAPSHOT_WAITS)
		waits->entries[waits->count++] = *waiting;
	else if (waiting->since < youngest->since)
		*youngest = *waiting;
}

static void add_for_peer(struct search *search, const struct weft_peer *peer,
			 struct weft_waiting waiting)
{
	const struct weft_channel *channel = &peer->channel;

	waiting.peer_id = channel->name_id;
	waiting.peer = *weft_peer_name(peer);
	if (channel->opened)
		waiting.link = weft_channel_link(channel);
	weft_waits_add(search->waits, &waiting);
}

/* NULL if the channel is up. */
static const char *why_down(const struct weft_channel *channel)
{
	if (channel->up)
		return NULL;
	if (channel->error || channel->fin_sent)
		return "disconnecting";
	return channel->opened ? "reconnecting" : "connecting";
}

/* For the first of a list that has not left. */
static const char *why_unsent(const struct weft_op *op)
{
	if (op->is.striped)
		return pieces;
	if (op->is.copying)
		return "the peer's share of a copy";
	if (op->is.pinned && op->pins.request)
		return "registration";
	if (weft_op_awaits_latch(op))
		return latch;
	if (op->is.get)
		return link_is_full;
	if (!op->is.path)
		return op->request.flags & FI_FENCE ? "fence" :
		       op->peer->active->unfinished ? "earlier operations" :
						      "no rkey";
	if (weft_opcode_is_send(op->request.opcode) && weft_peer_lacks_credit(op->peer))
		return no_credit;
	return link_is_full;
}

static const char *why_unanswered(const struct weft_op *op)
{
	const struct weft_peer *peer = op->peer;

	if (weft_op_has_pieces(op))
		return pieces;
	if (op->is.path == WEFT_PATH_NIC)
		return "the NIC has not finished";
	if (op->is.get)
		return "rendezvous waits for the sender";
	if (weft_send_is_streaming(op))
		return link_is_full;
	if (!weft_send_is_rndv(op))
		return op->is.parked ? no_receive : "no reply";
	return weft_peer_lacks_credit(peer) && weft_may_go_eager(peer, op->request.length) ?
		       no_credit :
		       "rendezvous waits for the receiver";
}

static const char *kind_of(const struct weft_op *op)
{
	enum weft_opcode opcode = op->request.opcode;

	if (op->is.get)
		return receive_text;
	if (weft_opcode_is_send(opcode))
		return send_text;
	return weft_opcode_is_atomic(opcode) ? atomic_text :
	       opcode == WEFT_OP_READ	     ? "read" :
					       "write";
}

static void see_op(struct search *search, struct weft_op *op, const char *why)
{
	const struct weft_request *request = &op->request;
	struct weft_waiting waiting;

	if (!op->is.seen)
		op->seen_at = search->now;
	op->is.seen = true;
	waiting = WEFT_WAITING(kind_of(op), why, op->seen_at);
	waiting.length = op->is.fast && weft_opcode_is_atomic(request->opcode) ? sizeof(uint64_t) :
										 request->length;
	waiting.has_tag = !op->is.get && request->opcode == WEFT_OP_TSEND;
	waiting.tag = waiting.has_tag ? request->tag : 0;
	add_for_peer(search, op->peer, waiting);
}

/* Those that have not left all wait for the first. */
static void see_ops(struct search *search, const struct weft_peer *peer, struct weft_list *ops)
{
	const char *why = why_down(&peer->channel);
	size_t last = search->looks + LOOKS_MAX;
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (++search->looks > last)
			return;
		if (op->is.piece)
			continue;
		if (!why && ops != &peer->active->awaiting)
			why = why_unsent(op);
		if (op->is.get || weft_op_is_pending(op))
			see_op(search, op, why ?: why_unanswered(op));
	}
}

static void see_peer(struct search *search, struct weft_peer *peer)
{
	struct weft_peer_active *active = peer->active;

	search->looks++;
	see_ops(search, peer, &active->awaiting);
	see_ops(search, peer, &active->retry);
	see_ops(search, peer, &active->queue);
	see_ops(search, peer, &active->gets);
	if (weft_peer_has_held(peer)) {
		struct weft_waiting held = WEFT_WAITING(send_text, no_credit, 0);

		held.count = weft_held_see(peer, search->now, &held.since);
		add_for_peer(search, peer, held);
	}
	if (weft_peer_has_postponed(peer))
		add_for_peer(search, peer,
			     WEFT_WAITING("peer's atomic", latch, weft_postponed_since(peer)));
}

static void see_receive(struct search *search, const struct weft_ep_state *ep,
			struct weft_recv *receive, bool tagged)
{
	/* The two matchers count apart, and share their pool. */
	uint64_t age = 2 * receive->posted.age + tagged + 1;
	struct weft_waiting waiting;

	if (receive->seen_age != age)
		receive->seen_at = search->now;
	receive->seen_age = age;
	waiting = WEFT_WAITING(receive_text, "no matching send", receive->seen_at);
	waiting.length = receive->request.length;
	waiting.has_tag = tagged;
	waiting.tag = receive->posted.tag;
	waiting.ignore = receive->posted.ignore;
	if (receive->request.source) {
		waiting.peer_id = receive->request.source;
		waiting.index = receive->request.source_index;
	} else if (ep->peer && ep->rxq->eps.next == ep->rxq->eps.prev) {
		add_for_peer(search, ep->peer, waiting);
		return;
	}
	weft_waits_add(search->waits, &waiting);
}

/* A multi-receive buffer is there for whatever may come, and so waits for nothing. */
static void see_receives(struct search *search, const struct weft_ep_state *ep, bool tagged)
{
	size_t last = search->looks + LOOKS_MAX;
	struct weft_recv *receive;

	weft_list_for_each(receive, &weft_matcher_for(ep->rxq, tagged)->posted, posted.by_age) {
		if (++search->looks > last)
			return;
		if (!(receive->request.flags & FI_MULTI_RECV))
			see_receive(search, ep, receive, tagged);
	}
}

/* Only the oldest has an age. It stands for all, whoever has sent them. */
static void see_unexpected(struct search *search, struct weft_unexpected_queue *queue, bool tagged)
{
	struct weft_unmatched *unmatched = &queue->unmatched[tagged];
	struct weft_waiting waiting;
	struct weft_arrival arrival;

	if (!unmatched->count)
		return;
	weft_unexpected_view(queue, weft_unexpected_find(queue, tagged, 0, 0, UINT64_MAX),
			     &arrival);
	unmatched->oldest_seen_at = unmatched->oldest_seen_at ?: search->now;
	waiting = WEFT_WAITING("peer's message", no_receive, unmatched->oldest_seen_at);
	waiting.count = unmatched->count;
	waiting.length = arrival.rts.length;
	waiting.has_tag = tagged;
	waiting.tag = arrival.rts.eager.tag;
	waiting.peer_id = arrival.source;
	waiting.peer = *arrival.name;
	if (arrival.peer)
		waiting.link = weft_channel_link(&arrival.peer->channel);
	weft_waits_add(search->waits, &waiting);
}

/* A shared one is left to the first of its endpoints. */
static void see_rxq(struct search *search, const struct weft_ep_state *ep)
{
	if (ep->closing || ep->rxq->eps.next != &ep->rxq_node)
		return;
	for (int tagged = 0; tagged < 2; tagged++) {
		see_receives(search, ep, tagged);
		see_unexpected(search, &ep->rxq->unexpected, tagged);
	}
}

/* For a worker whose own endpoint is closed: it is lingering, or has connected endpoints. */
static void see_channels(struct search *search, struct weft_worker *worker)
{
	uint64_t since = worker->sample.close_seen_at ?: search->now;
	struct weft_channel *channel;

	worker->sample.close_seen_at = 0;
	weft_list_for_each(channel, &worker->links.channels, node) {
		struct weft_peer *peer = weft_peer_of(channel);

		search->looks++;
		see_rxq(search, peer->ep);
		if (peer->ep->closing && weft_send_is_unconfirmed(peer, peer->sends_completed)) {
			worker->sample.close_seen_at = since;
			add_for_peer(search, peer,
				     WEFT_WAITING("close",
						  why_down(channel) ?: "sends are not acknowledged",
						  since));
		}
	}
}

/* Gives each a name and an index where it has only one. The index may have been reused. */
static void look_up_peer(struct weft_av_table *av, struct weft_waiting *waiting)
{
	struct weft_name name;

	if (waiting->peer.family)
		waiting->index = weft_av_table_find(av, &waiting->peer);
	else if (waiting->peer_id && !weft_av_table_get(av, waiting->index, &name) &&
		 weft_name_id(&name) == waiting->peer_id)
		waiting->peer = name;
}

size_t weft_waits_find(struct weft_waits *waits, struct weft_worker *worker, uint64_t now)
{
	struct search search = { waits, now, 0 };
	struct weft_peer_active *active;

	waits->count = 0;
	weft_list_for_each(active, &worker->active_peers, node)
		see_peer(&search, active->peer);
	see_rxq(&search, &worker->ep);
	if (worker->ep.closing)
		see_channels(&search, worker);
	for (size_t i = 0; worker->av && i < waits->count; i++)
		look_up_peer(worker->av, &waits->entries[i]);
	return search.looks;
}
