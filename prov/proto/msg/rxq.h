/*
 * The receiver's side of messages: the receive queue (inbox.c), arrivals (arrive.c), kept.h, and moving a matched
 * message into its buffer (deliver.c).
 */
#pragma once

#include <weft/proto/rxq.h>
#include "unexpected.h"
#include "match.h"
#include "proto/core/op.h"

/* See vigil.h. */
struct weft_sender_watch {
	uint64_t due; /* 0 only while no receive is directed */
	uint8_t round;
};

struct weft_rxq {
	struct weft_owner_lock
		*lock; /* the owner lock of all its endpoints: its own, or a worker's */
	struct weft_owner_lock own_lock;
	struct weft_matcher matchers[2]; /* untagged, tagged */
	struct weft_unexpected_queue unexpected;
	struct weft_pool receives;
	size_t receive_count;
	bool disconnected;
	struct weft_list eps;
	struct weft_sender_watch sender_watch;
	struct weft_map aliases; /* see aliases.h */
};

struct weft_recv {
	struct weft_posted posted;
	struct weft_rxq *rxq;
	struct weft_recv_request request;
	/* Of a multi-receive buffer, which is released when it is retired and has no gets. */
	size_t used;
	unsigned int gets;
	bool retired, cancelled;
};

/* A message that has arrived. */
struct weft_arrival {
	struct weft_ep_state *ep;
	struct weft_peer *peer; /* NULL once it is lost, or has taken its RTS back */
	const struct weft_name *name;
	uint64_t source;
	struct weft_rts rts; /* an eager one fills the head and the length */
	const void *payload;
};

static inline bool weft_arrival_is_rts(const struct weft_arrival *arrival)
{
	return arrival->rts.eager.hdr.type == WEFT_TYPE_RTS;
}

static inline struct weft_matcher *weft_matcher_for(struct weft_rxq *rxq, bool tagged)
{
	return tagged ? &rxq->matchers[1] : &rxq->matchers[0];
}

static inline void weft_recv_free(struct weft_recv *receive)
{
	receive->rxq->receive_count--;
	weft_pool_put(&receive->rxq->receives, receive);
}

static inline uint64_t weft_recv_flags(const struct weft_hdr *hdr)
{
	return FI_RECV | (hdr->flags & WEFT_IS_TAGGED ? FI_TAGGED : FI_MSG) |
	       (hdr->flags & WEFT_HAS_DATA ? FI_REMOTE_CQ_DATA : 0);
}

/* inbox.c */
void weft_rxq_join(struct weft_rxq *rxq, struct weft_ep_state *ep);
/* Drops the messages that came through it. Later ones are dropped as they arrive. */
void weft_rxq_leave(struct weft_ep_state *ep);
/* Without completions. */
void weft_rxq_drop_posted(struct weft_rxq *rxq);
/* Its only sender is gone: receives that no kept message matches are cancelled, now and later. */
void weft_rxq_disconnect(struct weft_rxq *rxq);
/* For an entry that concerns no message: the first endpoint with a queue, else any, else NULL. */
struct weft_ep_state *weft_rxq_reporter(struct weft_rxq *rxq);
/* Ends a multi-receive buffer's matching. */
void weft_recv_retire(struct weft_recv *receive);
/* Ends a posted receive that has no gets. The peer may be NULL. False if memory has run out. */
bool weft_recv_fail(struct weft_recv *receive, const struct weft_peer *peer,
		    struct weft_error error);

/* arrive.c */
void weft_eager_arrived(struct weft_peer *peer, const void *message, size_t length);
/*
 * For an eager message whose payload is still arriving. If a receive waits that holds it all, that
 * becomes a get, and the head says so.
 */
void weft_eager_match(struct weft_peer *peer, struct weft_eager *eager, size_t length);
/* That get, if it lacks just so many bytes. Else NULL. */
struct weft_op *weft_eager_pull(struct weft_peer *peer, const struct weft_eager *eager,
				size_t length);
void weft_rts_arrived(struct weft_peer *peer, const void *message, size_t length);

/* deliver.c. The first two give false, with nothing changed, when memory has run out. */
bool weft_deliver(const struct weft_arrival *arrival, const struct weft_recv_request *request);
/* Into the next part of a posted buffer, which this may retire and free. */
bool weft_deliver_multi(const struct weft_arrival *arrival, struct weft_recv *multi);
/* A get that asks for nothing, since its payload is on its way. NULL when memory has run out. */
struct weft_op *weft_deliver_later(const struct weft_arrival *arrival,
				   const struct weft_recv_request *request);
/* The entry of a peek, which ends a claim on the CQ. */
void weft_report_found(const struct weft_arrival *arrival, void *context);
/* Tells the sender that its message was matched, if it asked. */
void weft_acknowledge_match(const struct weft_arrival *arrival);
void weft_pull_report(struct weft_op *op, struct weft_error error);
/* FI_ADDR_NOTAVAIL unless the endpoint has FI_SOURCE and the sender is in its AV table. */
fi_addr_t weft_sender_address(struct weft_ep_state *ep, uint64_t source,
			      const struct weft_name *name);
