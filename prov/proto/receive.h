/*
 * The receiver's side of messages: the inbox (inbox.c), arrivals (arrive.c), kept.h, and moving a matched
 * message into its buffer (deliver.c).
 */
#pragma once

#include <weft/proto/inbox.h>
#include "kept.h"
#include "match.h"
#include "op.h"

/* See vigil.h. */
struct weft_vigil {
	uint64_t due; /* 0 only while no receive is directed */
	uint8_t round;
};

struct weft_inbox {
	struct weft_lock *lock; /* the owner lock of all its ports: its own, or a transport's */
	struct weft_lock own_lock;
	struct weft_matcher matchers[2]; /* untagged, tagged */
	struct weft_store store;
	struct weft_pool receives;
	size_t receive_count;
	bool deserted;
	struct weft_list ports;
	struct weft_vigil vigil;
	struct weft_map aliases; /* see aliases.h */
};

struct weft_receive {
	struct weft_wanted wanted;
	struct weft_inbox *inbox;
	struct weft_receive_request request;
	/* Of a multi-receive buffer, which is released when it is retired and has no pulls. */
	size_t used;
	unsigned int pulls;
	bool retired, cancelled;
};

/* A message that has arrived. */
struct weft_arrival {
	struct weft_port *port;
	struct weft_peer *peer; /* NULL once it is lost, or has taken its offer back */
	const struct weft_name *name;
	uint64_t source;
	struct weft_offer offer; /* an eager one fills the head and the length */
	const void *payload;
};

static inline bool weft_arrival_is_offer(const struct weft_arrival *arrival)
{
	return arrival->offer.eager.head.type == WEFT_TYPE_OFFER;
}

static inline struct weft_matcher *weft_matcher_for(struct weft_inbox *inbox, bool tagged)
{
	return tagged ? &inbox->matchers[1] : &inbox->matchers[0];
}

static inline void weft_receive_free(struct weft_receive *receive)
{
	receive->inbox->receive_count--;
	weft_pool_put(&receive->inbox->receives, receive);
}

static inline uint64_t weft_receive_flags(const struct weft_head *head)
{
	return FI_RECV | (head->flags & WEFT_IS_TAGGED ? FI_TAGGED : FI_MSG) |
	       (head->flags & WEFT_HAS_DATA ? FI_REMOTE_CQ_DATA : 0);
}

/* inbox.c */
void weft_inbox_join(struct weft_inbox *inbox, struct weft_port *port);
/* Drops the messages that came through it. Later ones are dropped as they arrive. */
void weft_inbox_leave(struct weft_port *port);
/* Without completions. */
void weft_inbox_drop_receives(struct weft_inbox *inbox);
/* Its only sender is gone: receives that no kept message matches are cancelled, now and later. */
void weft_inbox_desert(struct weft_inbox *inbox);
/* For an entry that concerns no message: the first port with a queue, else any, else NULL. */
struct weft_port *weft_inbox_reporter(struct weft_inbox *inbox);
/* Ends a multi-receive buffer's matching. */
void weft_receive_retire(struct weft_receive *receive);
/* Ends a posted receive that has no pulls. The peer may be NULL. False if memory has run out. */
bool weft_receive_fail(struct weft_receive *receive, const struct weft_peer *peer,
		       struct weft_outcome outcome);

/* arrive.c */
void weft_eager_arrived(struct weft_peer *peer, const void *message, size_t length);
/*
 * For an eager message whose payload is still arriving. If a receive waits that holds it all, that
 * becomes a pull, and the head says so.
 */
void weft_eager_match(struct weft_peer *peer, struct weft_eager *eager, size_t length);
/* That pull, if it lacks just so many bytes. Else NULL. */
struct weft_op *weft_eager_pull(struct weft_peer *peer, const struct weft_eager *eager,
				size_t length);
void weft_offer_arrived(struct weft_peer *peer, const void *message, size_t length);

/* deliver.c. The first two give false, with nothing changed, when memory has run out. */
bool weft_deliver(const struct weft_arrival *arrival, const struct weft_receive_request *request);
/* Into the next part of a posted buffer, which this may retire and free. */
bool weft_deliver_multi(const struct weft_arrival *arrival, struct weft_receive *multi);
/* A pull that asks for nothing, since its payload is on its way. NULL when memory has run out. */
struct weft_op *weft_deliver_later(const struct weft_arrival *arrival,
				   const struct weft_receive_request *request);
/* The entry of a peek, which ends a claim on the sink. */
void weft_report_found(const struct weft_arrival *arrival, void *context);
/* Tells the sender that its message was matched, if it asked. */
void weft_acknowledge_match(const struct weft_arrival *arrival);
void weft_pull_report(struct weft_op *op, struct weft_outcome outcome);
/* FI_ADDR_NOTAVAIL unless the endpoint has FI_SOURCE and the sender is in its directory. */
fi_addr_t weft_sender_address(struct weft_port *port, uint64_t source,
			      const struct weft_name *name);
