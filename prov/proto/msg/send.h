/*
 * The sender's side of messages. One goes eagerly if it fits one active message and the credit, and
 * else by rendezvous. Either way the receiver meets messages in the order of their posting.
 */
#pragma once

#include "proto/core/op_pin.h"
#include "proto/core/order.h"
#include "credit.h"

#define WEFT_ARRIVAL_LEVELS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

/* Chooses how a send that has started goes, and sends it if it can. */
enum weft_step weft_send_emit(struct weft_op *op);
/* For a send that has no operation before it. False, with nothing done, if it needs one itself. */
bool weft_send_at_once(struct weft_peer *peer, const struct weft_request *request);
/* The operations before its FI_FENCE have ended. */
void weft_send_pass_fence(struct weft_op *op);
/* A send behind a fence may have two replies, which come in either order. */
void weft_send_take_fenced_reply(struct weft_op *op, const struct weft_hdr *reply);

static inline bool weft_send_has_two_replies(const struct weft_op *op)
{
	return op->is.msg.after_matches;
}

static inline unsigned int weft_fence_flag(const struct weft_op *op)
{
	return weft_send_has_two_replies(op) ? WEFT_AFTER_MATCHES : 0;
}

WEFT_INLINE struct weft_eager weft_envelope(enum weft_opcode opcode, uint64_t request_flags,
					    uint64_t tag, uint64_t data, struct weft_hdr hdr)
{
	bool has_data = request_flags & FI_REMOTE_CQ_DATA;
	bool tagged = opcode == WEFT_OP_TSEND;

	hdr.flags |= (has_data ? WEFT_HAS_DATA : 0) | (tagged ? WEFT_IS_TAGGED : 0);
	return (struct weft_eager){ hdr, tagged ? tag : 0, has_data ? data : 0 };
}

static inline struct weft_eager weft_envelope_of(const struct weft_request *request, uint32_t id,
						 unsigned int type, unsigned int flags)
{
	struct weft_hdr hdr = { .type = (uint8_t)type, .flags = (uint8_t)flags, .id = id };

	return weft_envelope(request->opcode, request->flags, request->tag, request->data, hdr);
}

/* Gives it the short form, if it can have that. Receiving in place needs the long one. */
WEFT_INLINE bool weft_eager_shorten(struct weft_eager *eager, size_t length)
{
	if (eager->data > UINT16_MAX || length > WEFT_SMALL_MAX)
		return false;
	eager->hdr.flags |= WEFT_SHORT;
	eager->hdr.count = (uint8_t)eager->data;
	eager->hdr.status = (uint8_t)(eager->data >> 8);
	return true;
}

/*
 * For a send with these fields. Without an answer, a failure could not be reported under its context.
 * An inject has none, so only a counter makes it ask.
 */
static inline unsigned int weft_reply_wanted(const struct weft_ep_state *ep, uint64_t flags,
					     uint64_t counter)
{
	if (likely(!(flags & (WEFT_ARRIVAL_LEVELS | FI_MATCH_COMPLETE))) ||
	    (flags & WEFT_SILENT && !counter && !ep->counters[WEFT_EVENT_SEND]))
		return 0;
	return flags & FI_MATCH_COMPLETE ? WEFT_REPLY_ON_MATCH : WEFT_REPLY_ON_ARRIVAL;
}

/* In a stream, copying a larger message costs more than a rendezvous, whose round trips overlap. */
#define WEFT_STREAMED_EAGER_MAX (64 << 10)

static inline bool weft_may_go_eager(const struct weft_peer *peer, size_t length)
{
	struct weft_conn *conn = peer->channel.conn;

	if (length > weft_channel_max_payload(&peer->channel))
		return false;
	return length <= WEFT_STREAMED_EAGER_MAX ||
	       weft_zcopy_unacked(conn) <= WEFT_STREAMED_EAGER_MAX;
}

/* Whether one that could go eagerly is better read by the receiver's NIC, if its buffer is pinned. */
static inline bool weft_prefers_rndv(const struct weft_peer *peer, size_t length)
{
	return length > WEFT_COPY_MAX && weft_channel_has_offloads(&peer->channel);
}

/* One that is not answered has completed, and has had an ack in place of its id. */
WEFT_INLINE void weft_spend_on_eager(struct weft_peer *peer, size_t cost, bool answered)
{
	peer->msg.credit -= cost;
	peer->sends++;
	if (!answered) {
		peer->sends_completed = peer->sends;
		peer->msg.acked = peer->msg.received;
	}
	weft_count(weft_peer_stats(peer), send_eager);
}

WEFT_INLINE void weft_note_eager(struct weft_peer *peer, size_t length, bool answered)
{
	weft_spend_on_eager(peer, weft_credit_cost(length), answered);
}

/* Whether an eager send with these fields may leave now, and is complete when it has. */
WEFT_INLINE bool weft_send_needs_no_op(const struct weft_peer *peer, enum weft_opcode opcode,
				       uint64_t flags, uint64_t counter, size_t length)
{
	return weft_message_may_start(peer, opcode) &&
	       weft_credit_cost(length) <= peer->msg.credit &&
	       !weft_reply_wanted(peer->ep, flags, counter);
}

_Static_assert(WEFT_SHORT_EAGER_SIZE == sizeof(struct weft_short_hdr) &&
		       WEFT_SMALL_MAX <= WEFT_SHORT_PAYLOAD_MAX,
	       "a small send suits weft_channel_send_short()");

/* weft_send_at_once() for a small request, but for the report. The caps are a constant. */
WEFT_INLINE bool weft_send_small(struct weft_peer *peer, enum weft_opcode opcode,
				 const struct weft_small_request *small, unsigned int caps)
{
	size_t cost = weft_credit_cost(small->length);
	struct weft_eager hdr;
	bool sent;

	if (unlikely(!weft_send_needs_no_op(peer, opcode, small->flags, 0, small->length)))
		return false;
	hdr = weft_envelope(opcode, small->flags, small->tag, small->data,
			    (struct weft_hdr){ .type = (uint8_t)opcode, .id = peer->msg.received });
	if (unlikely(!weft_eager_shorten(&hdr, 0)))
		sent = weft_peer_send_short(peer, &hdr, sizeof(hdr), small->buffer, small->length);
	else if (caps & WEFT_CAP_OFFLOAD)
		sent = weft_channel_send_short(
			&peer->channel, (struct weft_short_hdr){ weft_hdr_word(&hdr.hdr), hdr.tag },
			small->buffer, small->length);
	else
		sent = weft_peer_send_short(peer, &hdr, WEFT_SHORT_EAGER_SIZE, small->buffer,
					    small->length);
	if (unlikely(!sent))
		return false;
	weft_spend_on_eager(peer, cost, false);
	return true;
}
