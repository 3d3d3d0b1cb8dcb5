/*
 * Messages that came before their receive. A program may leave millions, so their records are
 * small, and share what they know of their sender.
 *
 * Locking: the receive queue's.
 */
#pragma once

#include "credit.h"
#include "match/unmatched.h"

struct weft_aliased;
struct weft_arrival;

/* Ownership: its messages'. It goes with the last, and may outlive its peer. */
struct weft_sender {
	uint64_t source; /* first: see struct weft_record */
	struct weft_ep_state *ep;
	struct weft_list node;	      /* among that one's */
	struct weft_peer *peer;	      /* NULL once it is lost */
	struct weft_aliased *aliased; /* its aliases, which it holds, or NULL */
	struct weft_name name;
	enum weft_link_kind link;
	uint32_t index, messages;
	uint32_t fence_id; /* of the send that waits until these are matched */
};

struct weft_unexpected {
	struct weft_record record;
	uint32_t id;
	uint32_t length : 19; /* of the payload that is here */
	uint32_t flags : 8;
	uint32_t rndv : 1;
	uint32_t orphaned : 1; /* its payload cannot be had any more */
	uint32_t charged : 1;  /* to the budget */
	uint32_t claimed : 1;
	uint32_t outside : 1; /* the payload, or where an RTS's is, lies at more */
	uint64_t data;
	union {
		char bytes[WEFT_RECORD_BYTES];
		uint64_t rts_length;
		void *more;
	};
};

struct weft_unexpected_queue {
	struct weft_unmatched unmatched[2]; /* untagged, tagged */
	struct weft_map claimed;	    /* by the context that claimed them */
	struct weft_pool records, bodies, senders;
	uint64_t seed;
	bool lists_offers; /* each peer's rts_by_id is kept up to date */
};

void weft_unexpected_queue_init(struct weft_unexpected_queue *unexpected, uint64_t seed);
void weft_unexpected_queue_fini(struct weft_unexpected_queue *unexpected);
/* False when memory has run out. */
bool weft_unexpected_add(struct weft_unexpected_queue *unexpected,
			 const struct weft_arrival *arrival);
/* The oldest that fits, or NULL. A source of 0 is any. */
struct weft_unexpected *weft_unexpected_find(struct weft_unexpected_queue *unexpected, bool tagged,
					     uint64_t source, uint64_t tag, uint64_t ignore);
/* Valid until the message is freed. */
void weft_unexpected_view(const struct weft_unexpected_queue *unexpected,
			  const struct weft_unexpected *msg, struct weft_arrival *arrival);
/* Takes it out of matching. False when memory has run out. */
bool weft_unexpected_claim(struct weft_unexpected_queue *unexpected, struct weft_unexpected *msg,
			   uint64_t key);
/* The caller takes a claimed one out of that map. */
void weft_unexpected_free(struct weft_unexpected_queue *unexpected, struct weft_unexpected *msg);
/* The messages whose senders hold those aliases are from that name now. */
void weft_unexpected_rename(struct weft_unexpected_queue *unexpected,
			    const struct weft_aliased *aliased, const struct weft_name *name);
void weft_unexpected_drop_ep(struct weft_unexpected_queue *unexpected, struct weft_ep_state *ep);

/* The peer's RTS of that id, unless it has been received. Ends the channel without memory. */
struct weft_unexpected *weft_unexpected_find_rts(struct weft_peer *peer, uint32_t id);
uint64_t weft_unexpected_rts_length(const struct weft_unexpected *msg);
/* These two leave the RTS's sender waiting for an answer. The first gives false without memory. */
bool weft_unexpected_fill(struct weft_peer *peer, struct weft_unexpected *msg, const void *payload,
			  size_t length, bool charged);
void weft_unexpected_orphan(struct weft_peer *peer, struct weft_unexpected *msg);
/* Tells the send with that id when all that the peer has sent so far is matched. */
void weft_unexpected_fence(struct weft_peer *peer, uint32_t id);
/* Its eager messages can still be received. Its rendezvous sends give their receives an error. */
void weft_unexpected_forget_peer(struct weft_peer *peer);
