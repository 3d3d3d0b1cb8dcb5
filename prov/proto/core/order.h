/*
 * Operations to one peer start in the order of their posting. Messages are then handled in that
 * order, and so are offloads, with a fence after atomics and reads. Between the two there is no
 * order, so an operation that must not pass an unfinished one takes its path, or waits for it.
 */
#pragma once

#include "peer.h"

#define WEFT_OPCODE_BIT(opcode) (1U << (opcode))
#define WEFT_SENDS (WEFT_OPCODE_BIT(WEFT_OP_SEND) | WEFT_OPCODE_BIT(WEFT_OP_TSEND))
#define WEFT_FETCHES (WEFT_OPCODE_BIT(WEFT_OP_FETCH) | WEFT_OPCODE_BIT(WEFT_OP_COMPARE))
#define WEFT_RMA_READS WEFT_OPCODE_BIT(WEFT_OP_READ)
#define WEFT_RMA_WRITES WEFT_OPCODE_BIT(WEFT_OP_WRITE)
#define WEFT_ATOMIC_READS WEFT_FETCHES
#define WEFT_ATOMIC_WRITES (WEFT_FETCHES | WEFT_OPCODE_BIT(WEFT_OP_ATOMIC))
#define WEFT_READS (WEFT_RMA_READS | WEFT_ATOMIC_READS)
#define WEFT_WRITES (WEFT_RMA_WRITES | WEFT_ATOMIC_WRITES)

void weft_order_init(struct weft_ep_state *ep);

/* The opcodes of the unfinished accesses on a path that an operation must not pass. */
static inline unsigned int weft_ahead(const struct weft_peer *peer, enum weft_opcode later,
				      enum weft_path path)
{
	unsigned int follows = peer->ep->follows[later], opcodes = 0;

	if (likely(!follows) || !peer->active->unfinished)
		return 0;
	for (enum weft_opcode opcode = 0; opcode < WEFT_OP_SEND; opcode++)
		opcodes |= peer->active->started[path][opcode] ? WEFT_OPCODE_BIT(opcode) : 0;
	return opcodes & follows;
}

/* Whether it must not pass a message. A send is done here before the peer has handled it. */
static inline bool weft_behind_messages(const struct weft_peer *peer, enum weft_opcode opcode)
{
	bool follows = peer->ep->follows[opcode] & WEFT_SENDS;

	if (unlikely(peer->sends != peer->sends_arrived) &&
	    (follows || weft_send_is_unconfirmed(peer, peer->sends_fenced)))
		return true;
	return weft_ahead(peer, opcode, WEFT_PATH_AM);
}

/* The target takes a read's bytes as the link has room for them, so only reads can follow it. */
static inline bool weft_behind_streamed_read(const struct weft_peer *peer, enum weft_opcode opcode)
{
	return opcode != WEFT_OP_READ && weft_ahead(peer, opcode, WEFT_PATH_AM) & WEFT_RMA_READS;
}

/* Whether a message may go now. An offload before it may yet be refused, and go again after it. */
static inline bool weft_message_may_start(const struct weft_peer *peer, enum weft_opcode opcode)
{
	return !weft_ahead(peer, opcode, WEFT_PATH_NIC) && !weft_behind_streamed_read(peer, opcode);
}

/*
 * Whether an offload needs a fence to stay behind the NIC's reads and atomics. Other bytes count too:
 * a write may be the flag that lets the target reuse what is being read.
 */
static inline bool weft_needs_fence(const struct weft_peer *peer, enum weft_opcode opcode)
{
	unsigned int ahead = weft_ahead(peer, opcode, WEFT_PATH_NIC);

	return ahead & WEFT_ATOMIC_WRITES || (ahead & WEFT_RMA_READS && opcode != WEFT_OP_READ);
}
