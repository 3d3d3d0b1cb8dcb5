/* Messages as they arrive: matched at once, or kept. */
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include "allowance.h"
#include "receive.h"
#include "reply.h"
#include "send.h"

static size_t kept_bytes(const struct weft_arrival *arrival)
{
	return weft_arrival_is_offer(arrival) ? 0 : arrival->offer.length;
}

void weft_kept_free(struct weft_inbox *inbox, struct weft_kept *kept)
{
	struct weft_transport *transport = kept->arrival.port->transport;
	size_t bytes = kept_bytes(&kept->arrival);

	transport->budget += bytes;
	weft_stats_add(&transport->stats, WEFT_STAT_unexpected_bytes, -bytes);
	if (kept->arrival.payload != kept->small)
		free((void *)kept->arrival.payload);
	weft_list_remove(&kept->owed);
	inbox->message_count--;
	weft_pool_put(&inbox->messages, kept);
}

static bool keep(struct weft_inbox *inbox, struct weft_matcher *matcher,
		 const struct weft_arrival *arrival)
{
	struct weft_transport *transport = arrival->port->transport;
	bool owed = weft_arrival_is_offer(arrival) ||
		    arrival->offer.eager.head.flags & WEFT_REPLY_ON_MATCH;
	size_t bytes = kept_bytes(arrival);
	struct weft_kept *kept;
	void *payload;

	if (owed && !weft_peer_engage(arrival->peer))
		return false;
	kept = weft_pool_get(&inbox->messages);
	if (!kept)
		return false;
	payload = bytes > sizeof(kept->small) ? weft_malloc(bytes) : kept->small;
	kept->unmatched.source = arrival->source;
	kept->unmatched.tag = arrival->offer.eager.tag;
	kept->name = *(arrival->port->peer_name ?: arrival->name);
	kept->link = arrival->peer->channel.conn->ops->kind;
	kept->arrival = *arrival;
	kept->arrival.name = &kept->name;
	kept->arrival.payload = payload;
	weft_list_init(&kept->owed);
	inbox->message_count++;
	transport->budget -= bytes;
	weft_stats_add(&transport->stats, WEFT_STAT_unexpected_bytes, bytes);
	if (!payload || weft_unmatched_add(matcher, &kept->unmatched)) {
		weft_kept_free(inbox, kept);
		return false;
	}

	if (arrival->payload)
		memcpy(payload, arrival->payload, bytes);
	if (owed)
		weft_list_add_tail(&arrival->peer->busy->waiting, &kept->owed);
	else
		kept->arrival.peer = NULL;
	weft_count(&transport->stats, unexpected);
	return true;
}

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
	if (unlikely(peer->port->muted))
		return false;
	matcher = address(peer, arrival);
	wanted = weft_wanted_find(matcher, arrival->source, arrival->offer.eager.tag);
	if (!wanted && unlikely(inbox->message_count >= WEFT_RX_SIZE_MAX)) {
		weft_channel_fail(&peer->channel, FI_ENOSPC,
				  "too many messages wait for a receive");
		return false;
	}
	if (wanted ? give(matcher, weft_container(wanted, struct weft_receive, wanted), arrival) :
		     keep(inbox, matcher, arrival))
		return true;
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
	if (length <= WEFT_STREAMED_WHOLE_MAX || peer->port->muted || length > peer->granted)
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
}

static WEFT_NOINLINE void take_eager(struct weft_peer *peer, const struct weft_eager *eager,
				     const void *payload, size_t length)
{
	struct weft_arrival arrival;
	struct weft_head *head = &arrival.offer.eager.head;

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
	return true;
}

void weft_eager_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	const char *payload = (const char *)message + sizeof(struct weft_eager);
	struct weft_eager eager;

	length -= sizeof(eager);
	if (unlikely(length > peer->granted)) {
		weft_peer_reject(peer);
		return;
	}
	weft_allowance_spend(peer, length);

	weft_read_once(&eager, message, sizeof(eager));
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
	arrive(peer, &arrival);
	if (arrival.offer.eager.head.flags & WEFT_STARVED &&
	    peer->granted < weft_channel_max_payload(&peer->channel))
		weft_allowance_top_up(peer);
}

/* Its eager messages can still be received. Its offers give their receives an error. */
void weft_receive_forget_peer(struct weft_peer *peer)
{
	struct weft_kept *kept;

	while ((kept = weft_list_pop(&peer->busy->waiting, struct weft_kept, owed)))
		kept->arrival.peer = NULL;
}
