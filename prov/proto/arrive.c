/* Messages as they arrive: matched at once, or kept. */
#include <string.h>
#include <weft/base/iov.h>
#include "allowance.h"
#include "receipt.h"
#include "receive.h"
#include "reply.h"
#include "send.h"

static inline bool give(struct weft_matcher *matcher, struct weft_receive *receive,
			const struct weft_arrival *arrival)
{
	if (receive->request.flags & FI_MULTI_RECV)
		return weft_deliver_multi(arrival, receive);
	if (unlikely(!weft_deliver(arrival, &receive->request)))
		return false;
	weft_wanted_remove(matcher, &receive->wanted);
	weft_receive_free(receive);
	return true;
}

/* Fills in the sender. Returns where to look for its receive. */
static inline struct weft_matcher *address(struct weft_peer *peer, struct weft_arrival *arrival)
{
	bool tagged = arrival->offer.eager.head.flags & WEFT_IS_TAGGED;

	arrival->port = peer->port;
	arrival->peer = peer;
	arrival->name = &peer->channel.name;
	arrival->source = peer->channel.name_id;
	if (!tagged)
		arrival->offer.eager.tag = 0;
	return weft_matcher_for(peer->port->inbox, tagged);
}

/* Returns whether it was taken. */
static inline bool arrive(struct weft_peer *peer, struct weft_arrival *arrival)
{
	struct weft_inbox *inbox = peer->port->inbox;
	struct weft_matcher *matcher;
	struct weft_wanted *wanted;

	/* The endpoint is closing, and the sender learns that from the loss of the connection. */
	if (unlikely(peer->port->muted)) {
		weft_receipt_close(peer);
		return false;
	}
	matcher = address(peer, arrival);
	wanted = weft_wanted_find(matcher, arrival->source, arrival->offer.eager.tag);
	if (!wanted && unlikely(inbox->store.count >= WEFT_RX_SIZE_MAX)) {
		weft_channel_fail(&peer->channel, FI_ENOSPC,
				  "too many messages wait for a receive");
		return false;
	}
	if (wanted ? give(matcher, weft_container(wanted, struct weft_receive, wanted), arrival) :
		     weft_store_keep(&inbox->store, arrival)) {
		weft_receipt_note(peer);
		return true;
	}
	weft_peer_out_of_memory(peer);
	return false;
}

void weft_eager_match(struct weft_peer *peer, struct weft_eager *eager, size_t length)
{
	struct weft_arrival arrival = { .offer = { .eager = *eager, .length = length } };
	struct weft_matcher *matcher;
	struct weft_receive *receive;
	struct weft_wanted *wanted;
	struct weft_op *op;

	/* Only a message that might have been a rendezvous may tie a receive to its sender. */
	if (length <= WEFT_STREAMED_WHOLE_MAX || peer->port->muted ||
	    weft_allowance_cost(length) > peer->granted)
		return;
	matcher = address(peer, &arrival);
	wanted = weft_wanted_find(matcher, arrival.source, arrival.offer.eager.tag);
	if (!wanted)
		return;
	receive = weft_container(wanted, struct weft_receive, wanted);
	if (receive->request.flags & FI_MULTI_RECV || length > receive->request.length)
		return;
	op = weft_deliver_later(&arrival, &receive->request);
	if (!op)
		return;
	weft_wanted_remove(matcher, wanted);
	weft_receive_free(receive);
	eager->head.flags |= WEFT_MATCHED;
	eager->head.id = op->id;
}

struct weft_op *weft_eager_pull(struct weft_peer *peer, const struct weft_eager *eager,
				size_t length)
{
	struct weft_op *op =
		eager->head.flags & WEFT_MATCHED ? weft_op_find(peer, eager->head.id) : NULL;

	if (!op || !op->is.pull || op->pull.offer.type == WEFT_TYPE_OFFER)
		return NULL;
	return op->received + length == op->sent ? op : NULL;
}

static void take_rest(struct weft_peer *peer, const struct weft_eager *eager, const void *payload,
		      size_t length)
{
	struct weft_op *op = weft_eager_pull(peer, eager, length);

	if (!op) {
		weft_peer_reject(peer);
		return;
	}
	weft_iov_scatter(op->request.result.iov, op->received, payload, length);
	weft_op_finish(op, WEFT_SUCCESS);
	weft_receipt_note(peer);
}

static WEFT_NOINLINE void take_eager(struct weft_peer *peer, const struct weft_eager *eager,
				     const void *payload, size_t length)
{
	struct weft_arrival arrival;
	struct weft_head *head = &arrival.offer.eager.head;

	if (eager->head.flags & WEFT_AFTER_MATCHES)
		weft_kept_fence(peer, eager->head.id);
	if (eager->head.flags & WEFT_MATCHED) {
		take_rest(peer, eager, payload, length);
		return;
	}
	arrival.offer.eager = *eager;
	/* The type that chose this handler may have changed since. */
	head->type = WEFT_SEND;
	arrival.offer.length = length;
	arrival.payload = payload;
	if (arrive(peer, &arrival) && (head->flags & WEFT_REPLY_WANTED) == WEFT_REPLY_ON_ARRIVAL)
		weft_reply_done(peer, head->id, WEFT_OK);
}

/* The shortcut for a message that wants no answer, and fits the one buffer that waits for it. */
WEFT_INLINE bool deliver_at_once(struct weft_peer *peer, const struct weft_eager *eager,
				 const void *payload, size_t length)
{
	bool tagged = eager->head.flags & WEFT_IS_TAGGED;
	uint64_t tag = tagged ? eager->tag : 0;
	struct weft_port *port = peer->port;
	struct weft_sink *sink = &port->sinks[WEFT_RX];
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	struct weft_matcher *matcher;
	struct weft_receive *receive;
	struct weft_wanted *wanted;

	if (unlikely(eager->head.flags & (WEFT_REPLY_WANTED | WEFT_MATCHED) || port->muted))
		return false;
	if (port->attr.caps & (FI_SOURCE | FI_SOURCE_ERR)) {
		source = weft_sender_address(port, peer->channel.name_id, &peer->channel.name);
		if (unlikely(source == FI_ADDR_NOTAVAIL))
			return false;
	}
	matcher = weft_matcher_for(port->inbox, tagged);
	wanted = weft_wanted_find(matcher, peer->channel.name_id, tag);
	if (!wanted)
		return false;
	receive = weft_container(wanted, struct weft_receive, wanted);
	if (unlikely(receive->request.flags & FI_MULTI_RECV ||
		     receive->request.buffers.count != 1 || length > receive->request.length ||
		     (receive->request.buffers.region[0] && peer->transport->space->remaps) ||
		     !weft_sink_claim(sink)))
		return false;

	weft_wanted_remove(matcher, wanted);
	weft_copy(receive->request.buffers.iov->iov_base, payload, length);
	if (weft_sink_wants(sink, receive->request.flags)) {
		struct weft_completion completion = {
			.context = receive->request.context,
			.flags = weft_receive_flags(&eager->head),
			.length = length,
			.buffer = receive->request.buffers.iov->iov_base,
			.data = eager->data,
			.tag = tag,
			.source = source,
		};

		weft_sink_push(sink, &completion);
	} else {
		weft_sink_skip(sink);
	}
	weft_count_event(port, WEFT_EVENT_RECV, receive->request.counter, false);
	weft_receive_free(receive);
	weft_receipt_note(peer);
	return true;
}

void weft_eager_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	const char *payload = (const char *)message + sizeof(struct weft_eager);
	struct weft_eager eager;
	size_t cost;

	length -= sizeof(eager);
	weft_read_once(&eager, message, sizeof(eager));
	/* What has landed is paid for already. */
	cost = unlikely(eager.head.flags & WEFT_MATCHED) ? WEFT_RECORD_SIZE + length :
							   weft_allowance_cost(length);
	if (unlikely(cost > peer->granted)) {
		weft_peer_reject(peer);
		return;
	}
	weft_allowance_spend(peer, cost);
	if (likely(!(eager.head.flags & (WEFT_REPLY_WANTED | WEFT_MATCHED))))
		weft_peer_confirm(peer, eager.head.id);
	if (!deliver_at_once(peer, &eager, payload, length))
		take_eager(peer, &eager, payload, length);
	if (unlikely(peer->granted < peer->grant_window / 2))
		weft_allowance_top_up(peer);
}

void weft_offer_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_arrival arrival = { 0 };

	weft_read_once(&arrival.offer, message, sizeof(arrival.offer));
	arrival.offer.eager.head.type = WEFT_TYPE_OFFER;
	if (arrival.offer.length > WEFT_TRANSFER_MAX) {
		weft_peer_reject(peer);
		return;
	}
	if (arrival.offer.eager.head.flags & WEFT_AFTER_MATCHES)
		weft_kept_fence(peer, arrival.offer.eager.head.id);
	arrive(peer, &arrival);
	if (arrival.offer.eager.head.flags & WEFT_STARVED &&
	    peer->granted < weft_channel_max_payload(&peer->channel))
		weft_allowance_top_up(peer);
}
