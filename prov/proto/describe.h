/*
 * Descriptions of regions: what an initiator needs to hand an access to its NIC, or to do it itself
 * on a neighbour. describe.c gives them, and known.c holds them.
 */
#pragma once

#include "op.h"
#include "window.h"

/* A peer's region. It has no rights while the first description is on its way. */
struct weft_known_region {
	uint64_t origin, length, iova;
	uint64_t uses; /* NIC atomics that the owner has not been told of */
	uint32_t rkey, rights;
	bool asking, loan_asked;
	struct weft_window window;
};

static inline uint32_t weft_right_for(enum weft_verb verb)
{
	static const uint8_t rights[WEFT_VERBS] = {
		[WEFT_WRITE] = WEFT_MAY_WRITE,		[WEFT_READ] = WEFT_MAY_READ,
		[WEFT_ATOMIC] = WEFT_MAY_ADD,		[WEFT_FETCH_ATOMIC] = WEFT_MAY_FETCH,
		[WEFT_COMPARE_ATOMIC] = WEFT_MAY_FETCH,
	};

	return rights[verb];
}

/* For an access with one range. There may be no description. */
static inline bool weft_description_allows(const struct weft_known_region *known,
					   const struct weft_request *request)
{
	return known && known->rights & weft_right_for(request->verb) &&
	       weft_within(request->range->address, request->length, known->origin, known->length);
}

/* Whether the target must hear of an access that its CPU has no part in. */
static inline bool weft_must_announce(const struct weft_known_region *known,
				      const struct weft_request *request)
{
	return request->verb == WEFT_WRITE &&
	       (request->flags & FI_REMOTE_CQ_DATA || known->rights & WEFT_MUST_ANNOUNCE);
}

static inline bool weft_peer_takes_descriptions(const struct weft_peer *peer)
{
	return weft_channel_has_offloads(&peer->channel) ||
	       weft_channel_is_neighbour(&peer->channel);
}

/* The flags with which an access that goes as a message should ask. If it is sent, say so. */
unsigned int weft_description_wanted(struct weft_op *op, struct weft_known_region **found);
void weft_description_asked(struct weft_known_region *known, unsigned int wants);
/* Asks on behalf of a large transfer, once. Returns whether the answer is still to come. */
bool weft_description_await(struct weft_op *op);
void weft_descriptions_forget(struct weft_peer *peer);
/* All that a withdrawal asks for but its answer. It may be done twice. */
void weft_withdrawal_heed(struct weft_peer *peer, struct weft_note note);

/* Goes with a description or an offer to a neighbour, whose copies this side may then share. */
void weft_expose(struct weft_peer *peer);
/* Answers the flags of an access. */
void weft_describe(struct weft_peer *peer, uint64_t key, enum weft_verb verb, unsigned int wants);
/* These two leave the holdings, since the peers may not have stopped yet. */
void weft_withdraw(struct weft_transport *transport, uint64_t key, unsigned int flags);
void weft_withdraw_all(struct weft_port *port, unsigned int flags);
void weft_holdings_init(struct weft_transport *transport);
/* Tells the peer nothing. */
void weft_holdings_forget(struct weft_peer *peer);
/* After a withdrawal: ends the key's holdings as far as it can. True once the region may go. */
bool weft_holdings_end(struct weft_transport *transport, uint64_t key);
/* After a withdrawal for a new counter: whether it will miss nothing that is posted from now on. */
bool weft_holders_are_told(struct weft_transport *transport, uint64_t key);
bool weft_all_holders_are_told(struct weft_port *port);
/* When to give up waiting for those three. */
uint64_t weft_withdrawal_deadline(const struct weft_space *space);

void weft_describe_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_description_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_withdraw_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_recall_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_release_arrived(struct weft_peer *peer, const void *message, size_t length);
