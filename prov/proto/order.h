/*
 * Operations to one peer start in the order of their posting. Messages are then handled in that
 * order, and so are offloads, with a fence after reads and atomics. Between the two there is no
 * order, so an operation that must not pass an unfinished one takes its path, or waits for it.
 */
#pragma once

#include "op.h"

#define WEFT_SENDS (WEFT_VERB_BIT(WEFT_SEND) | WEFT_VERB_BIT(WEFT_SEND_TAGGED))
#define WEFT_FETCHES (WEFT_VERB_BIT(WEFT_FETCH_ATOMIC) | WEFT_VERB_BIT(WEFT_COMPARE_ATOMIC))
#define WEFT_RMA_READS WEFT_VERB_BIT(WEFT_READ)
#define WEFT_RMA_WRITES WEFT_VERB_BIT(WEFT_WRITE)
#define WEFT_ATOMIC_READS WEFT_FETCHES
#define WEFT_ATOMIC_WRITES (WEFT_FETCHES | WEFT_VERB_BIT(WEFT_ATOMIC))
#define WEFT_READS (WEFT_RMA_READS | WEFT_ATOMIC_READS)
#define WEFT_WRITES (WEFT_RMA_WRITES | WEFT_ATOMIC_WRITES)

void weft_order_init(struct weft_port *port);

/* The verbs of the unfinished accesses on a path that an operation must not pass. */
static inline unsigned int weft_ahead(const struct weft_peer *peer, enum weft_verb later,
				      enum weft_path path)
{
	unsigned int follows = peer->port->follows[later], verbs = 0;

	if (likely(!follows) || !peer->busy->unfinished)
		return 0;
	for (enum weft_verb verb = 0; verb < WEFT_SEND; verb++)
		verbs |= peer->busy->started[path][verb] ? WEFT_VERB_BIT(verb) : 0;
	return verbs & follows;
}

/* Whether it must not pass a message. A send is done here before the peer has handled it. */
static inline bool weft_behind_messages(const struct weft_peer *peer, enum weft_verb verb)
{
	bool follows = peer->port->follows[verb] & WEFT_SENDS;

	if (unlikely(peer->sends != peer->sends_arrived) &&
	    (follows || weft_send_is_unconfirmed(peer, peer->sends_fenced)))
		return true;
	return weft_ahead(peer, verb, WEFT_PATH_MESSAGE);
}

/* The target takes a read's bytes as the link has room for them, so only reads can follow it. */
static inline bool weft_behind_streamed_read(const struct weft_peer *peer, enum weft_verb verb)
{
	return verb != WEFT_READ && weft_ahead(peer, verb, WEFT_PATH_MESSAGE) & WEFT_RMA_READS;
}

/* Whether a message may go now. An offload before it may yet be refused, and go again after it. */
static inline bool weft_message_may_start(const struct weft_peer *peer, enum weft_verb verb)
{
	return !weft_ahead(peer, verb, WEFT_PATH_NIC) && !weft_behind_streamed_read(peer, verb);
}

/* Whether an offload needs a fence to stay behind the NIC's reads and atomics. */
static inline bool weft_needs_fence(const struct weft_peer *peer, enum weft_verb verb)
{
	return weft_ahead(peer, verb, WEFT_PATH_NIC) &
	       (verb == WEFT_READ ? WEFT_ATOMIC_WRITES : ~WEFT_RMA_WRITES);
}
