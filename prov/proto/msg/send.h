/* The sender's side of messages. */
#pragma once

#include "credit.h"
#include "proto/core/op.h"

#define WEFT_ARRIVAL_LEVELS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

enum weft_step weft_send_emit(struct weft_op *op);
/* For a send that fits the link's payload, and that nothing holds up. False if it needs an operation. */
bool weft_send_at_once(struct weft_peer *peer, const struct weft_request *request);
void weft_get_arrived(struct weft_peer *peer, const void *message, size_t length);

WEFT_INLINE struct weft_eager weft_envelope(enum weft_opcode opcode, uint64_t request_flags,
					    uint64_t tag, uint64_t data, struct weft_hdr hdr)
{
	bool has_data = request_flags & FI_REMOTE_CQ_DATA;
	bool tagged = opcode == WEFT_OP_TSEND;

	hdr.flags |= (has_data ? WEFT_HAS_DATA : 0) | (tagged ? WEFT_IS_TAGGED : 0);
	return (struct weft_eager){ hdr, tagged ? tag : 0, has_data ? data : 0 };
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

/* One that is not answered has completed, and has had an ack in place of its id. */
WEFT_INLINE void weft_note_eager(struct weft_peer *peer, size_t length, bool answered)
{
	peer->credit -= weft_credit_cost(length);
	peer->sends++;
	if (!answered) {
		peer->sends_completed = peer->sends;
		peer->acked = peer->received;
	}
	weft_count(&peer->worker->stats, send_eager);
}
