/* The receive queue: posted receives, and the messages that came before theirs. */
#pragma once

#include <weft/proto/rxq.h>
#include "match/posted.h"
#include "unexpected.h"

/* See sender_watch.h. */
struct weft_sender_watch {
	uint64_t due; /* 0 only while no receive is directed */
	uint8_t round;
};

struct weft_rxq {
	struct weft_owner_lock
		*lock; /* the owner lock of all its endpoints: its own, or a worker's */
	struct weft_owner_lock own_lock;
	struct weft_pool receives;
	bool disconnected;
	struct weft_list eps;
	struct weft_sender_watch sender_watch;
	struct weft_map aliases;	 /* see aliases.h */
	struct weft_matcher matchers[2]; /* untagged, tagged */
	struct weft_unexpected_queue unexpected;
};

struct weft_recv {
	struct weft_posted posted;
	struct weft_rxq *rxq;
	struct weft_recv_request request;
	/* Of a multi-receive buffer, which is released when it is retired and has no gets. */
	size_t used;
	unsigned int gets;
	bool retired, cancelled;
	/* When a snapshot first saw it, if seen_age is its own age and not an earlier receive's. */
	uint64_t seen_at, seen_age;
};

/* A message that has arrived. */
struct weft_arrival {
	struct weft_ep_state *ep;
	struct weft_peer *peer; /* NULL once it is lost, or has taken its RTS back */
	const struct weft_name *name;
	uint64_t source;
	struct weft_rts rts; /* an eager one fills the header and the length */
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
	weft_pool_put(&receive->rxq->receives, receive);
}

static inline struct weft_matcher *weft_matcher_of(struct weft_rxq *rxq,
						   const struct weft_recv_request *request)
{
	return weft_matcher_for(rxq, request->flags & FI_TAGGED);
}

/* It matches no more messages. */
static inline void weft_recv_retire(struct weft_recv *receive)
{
	receive->retired = true;
	weft_posted_remove(weft_matcher_of(receive->rxq, &receive->request), &receive->posted);
}

void weft_rxq_join(struct weft_rxq *rxq, struct weft_ep_state *ep);
/* Drops the messages that came through it. Later ones are dropped as they arrive. */
void weft_rxq_leave(struct weft_ep_state *ep);
/* Without completions. */
void weft_rxq_drop_posted(struct weft_rxq *rxq);
/*
 * Its only sender is gone: receives that no unexpected message matches are cancelled, now and
 * later.
 */
void weft_rxq_disconnect(struct weft_rxq *rxq);
