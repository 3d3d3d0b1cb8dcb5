/* The sender's side of messages. Where a verb is passed beside a request, it is that request's. */
#pragma once

#include "op.h"

#define WEFT_ARRIVAL_LEVELS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

enum weft_step_result weft_send_emit(struct weft_op *op);
void weft_pull_arrived(struct weft_peer *peer, const void *message, size_t length);

static inline struct weft_eager weft_envelope(const struct weft_request *request,
					      enum weft_verb verb, uint32_t id, unsigned int type,
					      unsigned int flags)
{
	bool has_data = request->flags & FI_REMOTE_CQ_DATA;
	bool tagged = verb == WEFT_SEND_TAGGED;

	flags |= (has_data ? WEFT_HAS_DATA : 0) | (tagged ? WEFT_IS_TAGGED : 0);
	return (struct weft_eager){
		.head = { .type = (uint8_t)type, .flags = (uint8_t)flags, .id = id },
		.tag = tagged ? request->tag : 0,
		.data = has_data ? request->data : 0,
	};
}

/* An answer is asked for only if somebody will learn of it. */
static inline unsigned int weft_reply_wanted(const struct weft_port *port,
					     const struct weft_request *request)
{
	if (!(request->flags & (WEFT_ARRIVAL_LEVELS | FI_MATCH_COMPLETE)) ||
	    (!weft_sink_wants(&port->sinks[WEFT_TX], request->flags) &&
	     !weft_request_is_counted(port, request)))
		return 0;
	return request->flags & FI_MATCH_COMPLETE ? WEFT_REPLY_ON_MATCH : WEFT_REPLY_ON_ARRIVAL;
}

/* In a stream, copying a larger message costs more than a rendezvous, whose round trips overlap. */
#define WEFT_STREAMED_WHOLE_MAX (64 << 10)

static inline bool weft_may_go_whole(const struct weft_peer *peer, size_t length)
{
	struct weft_conn *conn = peer->channel.conn;

	if (length > weft_channel_max_payload(&peer->channel))
		return false;
	return length <= WEFT_STREAMED_WHOLE_MAX || !conn->ops->kept ||
	       conn->ops->kept(conn) <= WEFT_STREAMED_WHOLE_MAX;
}

/* It fits the allowance and the link's payload. */
WEFT_INLINE bool weft_send_whole(struct weft_peer *peer, const struct weft_request *request,
				 enum weft_verb verb, uint32_t id, unsigned int reply)
{
	struct weft_eager head = weft_envelope(request, verb, id, verb, reply);

	if (unlikely(!weft_peer_send(peer, &head, sizeof(head), request->source.iov,
				     request->source.count, request->length, 0)))
		return false;
	peer->allowance -= request->length;
	peer->sends++;
	weft_count(&peer->transport->stats, send_eager);
	return true;
}

/* For a send that fits the link's payload, and that nothing holds up. False if it needs an operation. */
WEFT_INLINE bool weft_send_at_once(struct weft_peer *peer, const struct weft_request *request,
				   enum weft_verb verb)
{
	if (unlikely(request->length > peer->allowance || weft_reply_wanted(peer->port, request) ||
		     !weft_send_whole(peer, request, verb, 0, 0)))
		return false;
	weft_report_success(peer->port, request, verb, request->counter);
	return true;
}
