#include <string.h>
#include <weft/base/iov.h>
#include "proto/core/av_cache.h"
#include "proto/core/ctrl_queue.h"
#include "ack.h"
#include "deliver.h"
#include "recv.h"
#include "recv_complete.h"
#include "send.h"

static inline bool deliver_to(struct weft_matcher *matcher, struct weft_recv *receive,
			      const struct weft_arrival *arrival)
{
	if (receive->request.flags & FI_MULTI_RECV)
		return weft_deliver_multi(arrival, receive);
	if (unlikely(!weft_deliver(arrival, &receive->request)))
		return false;
	weft_posted_remove(matcher, &receive->posted);
	weft_recv_free(receive);
	return true;
}

/* Fills in the sender. Returns where to look for its receive. */
static inline struct weft_matcher *note_sender(struct weft_peer *peer, struct weft_arrival *arrival)
{
	bool tagged = arrival->rts.eager.hdr.flags & WEFT_IS_TAGGED;

	arrival->ep = peer->ep;
	arrival->peer = peer;
	arrival->name = &peer->channel.name;
	arrival->source = peer->channel.name_id;
	if (!tagged)
		arrival->rts.eager.tag = 0;
	return weft_matcher_for(peer->ep->rxq, tagged);
}

/* Returns whether it was taken. */
static inline bool arrive(struct weft_peer *peer, struct weft_arrival *arrival)
{
	struct weft_rxq *rxq = peer->ep->rxq;
	struct weft_matcher *matcher;
	struct weft_posted *posted;

	/* The endpoint is closing, and the sender learns that from the loss of the connection. */
	if (unlikely(peer->ep->closing)) {
		weft_ack_close(peer);
		return false;
	}
	matcher = note_sender(peer, arrival);
	posted = weft_posted_find(matcher, arrival->source, arrival->rts.eager.tag);
	if (!posted && unlikely(rxq->unexpected.records.used >= WEFT_RX_SIZE_MAX)) {
		weft_channel_fail(&peer->channel, FI_ENOSPC,
				  "too many messages wait for a receive");
		return false;
	}
	if (posted ?
		    deliver_to(matcher, weft_container(posted, struct weft_recv, posted), arrival) :
		    weft_unexpected_add(&rxq->unexpected, arrival)) {
		weft_ack_note(peer);
		return true;
	}
	weft_peer_out_of_memory(peer);
	return false;
}

void weft_eager_match(struct weft_peer *peer, struct weft_eager *eager, size_t length)
{
	struct weft_arrival arrival = { .rts = { .eager = *eager, .length = length } };
	struct weft_matcher *matcher;
	struct weft_recv *receive;
	struct weft_posted *posted;
	struct weft_op *op;

	/*
	 * A receive is tied to its sender from here on, and fails with it. That is worth it where the
	 * message might have been a rendezvous, or would have to be put together from fragments.
	 */
	if ((length <= WEFT_STREAMED_EAGER_MAX && !weft_channel_has_offloads(&peer->channel)) ||
	    peer->ep->closing || weft_credit_cost(length) > peer->msg.granted)
		return;
	matcher = note_sender(peer, &arrival);
	posted = weft_posted_find(matcher, arrival.source, arrival.rts.eager.tag);
	if (!posted)
		return;
	receive = weft_container(posted, struct weft_recv, posted);
	if (receive->request.flags & FI_MULTI_RECV || length > receive->request.length)
		return;
	op = weft_deliver_later(&arrival, &receive->request);
	if (!op)
		return;
	weft_posted_remove(matcher, posted);
	weft_recv_free(receive);
	eager->hdr.flags |= WEFT_MATCHED;
	eager->hdr.id = op->id;
}

struct weft_op *weft_eager_get(struct weft_peer *peer, const struct weft_eager *eager,
			       size_t length)
{
	struct weft_op *op =
		eager->hdr.flags & WEFT_MATCHED ? weft_op_find(peer, eager->hdr.id) : NULL;

	if (!op || !op->is.get || op->msg.rts.type == WEFT_TYPE_RTS)
		return NULL;
	return op->received + length == op->sent ? op : NULL;
}

static void take_rest(struct weft_peer *peer, const struct weft_eager *eager, const void *payload,
		      size_t length)
{
	struct weft_op *op = weft_eager_get(peer, eager, length);

	if (!op) {
		weft_peer_reject(peer);
		return;
	}
	weft_buffers_write(&op->request.result, op->received, payload, length);
	weft_op_finish(op, WEFT_SUCCESS);
	weft_ack_note(peer);
}

static WEFT_NOINLINE void take_eager(struct weft_peer *peer, const struct weft_eager *eager,
				     const void *payload, size_t length)
{
	struct weft_arrival arrival;
	struct weft_hdr *hdr = &arrival.rts.eager.hdr;

	if (eager->hdr.flags & WEFT_AFTER_MATCHES)
		weft_unexpected_fence(peer, eager->hdr.id);
	if (eager->hdr.flags & WEFT_MATCHED) {
		take_rest(peer, eager, payload, length);
		return;
	}
	arrival.rts.eager = *eager;
	/* The type that chose this handler may have changed since. */
	hdr->type = WEFT_OP_SEND;
	hdr->flags &= ~WEFT_SHORT;
	arrival.rts.length = length;
	arrival.payload = payload;
	if (arrive(peer, &arrival) && (hdr->flags & WEFT_REPLY_WANTED) == WEFT_REPLY_ON_ARRIVAL)
		weft_reply_done(peer, hdr->id, WEFT_OK);
}

/* The fast path for a message that wants no answer, and fits the one buffer that waits for it. */
WEFT_INLINE bool deliver_fast(struct weft_peer *peer, const struct weft_eager *eager,
			      const void *payload, size_t length)
{
	bool tagged = eager->hdr.flags & WEFT_IS_TAGGED;
	uint64_t tag = tagged ? eager->tag : 0;
	struct weft_ep_state *ep = peer->ep;
	struct weft_cq_producer *cq = &ep->cqs[WEFT_RX];
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	struct weft_matcher *matcher;
	struct weft_recv *receive;
	struct weft_posted *posted;

	if (unlikely(eager->hdr.flags & (WEFT_REPLY_WANTED | WEFT_MATCHED) || ep->closing))
		return false;
	if (ep->attr.caps & (FI_SOURCE | FI_SOURCE_ERR)) {
		source = weft_sender_address(ep, peer->channel.name_id, &peer->channel.name);
		if (unlikely(source == FI_ADDR_NOTAVAIL))
			return false;
	}
	matcher = weft_matcher_for(ep->rxq, tagged);
	posted = weft_posted_find(matcher, peer->channel.name_id, tag);
	if (!posted)
		return false;
	receive = weft_container(posted, struct weft_recv, posted);
	if (unlikely(receive->request.flags & FI_MULTI_RECV ||
		     receive->request.buffers.count != 1 || length > receive->request.length ||
		     (receive->request.buffers.region[0] && weft_worker_of(peer)->md->remaps) ||
		     !weft_cq_reserve(cq)))
		return false;

	weft_posted_remove(matcher, posted);
	weft_host_copy(receive->request.buffers.iov->iov_base, payload, length);
	if (weft_cq_wants(cq, receive->request.flags)) {
		struct weft_completion completion = weft_recv_entry(
			eager, receive->request.context, &receive->request.buffers, length);

		completion.source = source;
		weft_cq_push(cq, &completion);
	} else {
		weft_cq_unreserve(cq);
	}
	weft_count_event(ep, WEFT_EVENT_RECV, receive->request.counter, false);
	weft_recv_free(receive);
	weft_ack_note(peer);
	return true;
}

/* Reads either form. Returns its size, which may be more than has arrived. */
static inline size_t read_eager(struct weft_eager *eager, const char *message, size_t length)
{
	weft_read_once(eager, message, WEFT_SHORT_EAGER_SIZE);
	if (likely(eager->hdr.flags & WEFT_SHORT)) {
		eager->data = eager->hdr.count | eager->hdr.status << 8;
		return WEFT_SHORT_EAGER_SIZE;
	}
	if (likely(length >= sizeof(*eager)))
		weft_read_once(&eager->data, message + WEFT_SHORT_EAGER_SIZE, sizeof(eager->data));
	return sizeof(*eager);
}

void weft_eager_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_eager eager;
	size_t size = read_eager(&eager, message, length), cost;
	const char *payload = (const char *)message + size;

	if (unlikely(length < size)) {
		weft_peer_reject(peer);
		return;
	}
	length -= size;
	/* What was received in place is paid for already. */
	cost = unlikely(eager.hdr.flags & WEFT_MATCHED) ? WEFT_RECORD_SIZE + length :
							  weft_credit_cost(length);
	if (unlikely(cost > peer->msg.granted)) {
		weft_peer_reject(peer);
		return;
	}
	weft_credit_spend(peer, cost);
	if (likely(!(eager.hdr.flags & (WEFT_REPLY_WANTED | WEFT_MATCHED))))
		weft_ack_confirm(peer, eager.hdr.id);
	if (unlikely(weft_no_fast_path) || !deliver_fast(peer, &eager, payload, length))
		take_eager(peer, &eager, payload, length);
	if (unlikely(peer->msg.granted < peer->msg.grant_window / 2))
		weft_credit_top_up(peer);
}

void weft_rts_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_arrival arrival = { 0 };

	weft_read_once(&arrival.rts, message, sizeof(arrival.rts));
	arrival.rts.eager.hdr.type = WEFT_TYPE_RTS;
	if (arrival.rts.length > WEFT_TRANSFER_MAX) {
		weft_peer_reject(peer);
		return;
	}
	if (arrival.rts.eager.hdr.flags & WEFT_AFTER_MATCHES)
		weft_unexpected_fence(peer, arrival.rts.eager.hdr.id);
	arrive(peer, &arrival);
	if (arrival.rts.eager.hdr.flags & WEFT_NO_CREDIT &&
	    peer->msg.granted < weft_channel_max_payload(&peer->channel))
		weft_credit_top_up(peer);
}
