/*
 * Flow control for eager messages. A receiver has one budget, from which it grants each sender
 * credit. A byte is in the budget, in credit, or in an unmatched message, so the unmatched ones
 * never pass the limit. Credit grow with use, and idle ones are taken back when the budget runs
 * low.
 */
#pragma once

#include "proto/core/peer.h"

/* An unexpected message takes a record, which has room for a short payload. */
#define WEFT_RECORD_SIZE 64
#define WEFT_RECORD_BYTES 8

/* What a message of that length takes of credit. */
static inline size_t weft_credit_cost(size_t length)
{
	if (likely(length <= WEFT_RECORD_BYTES))
		return WEFT_RECORD_SIZE;
	return WEFT_RECORD_SIZE + weft_max(length, WEFT_RECORD_SIZE);
}

/* The sender's side: asks for at least that much. The answer is a grant, or sets denied. */
void weft_credit_ask(struct weft_peer *peer, size_t need);

/* The receiver's side. */
void weft_credit_top_up(struct weft_peer *peer);
/* A first grant, which the caller tells the peer of in the handshake. */
uint32_t weft_credit_open(struct weft_peer *peer);
void weft_credit_forget_peer(struct weft_peer *peer);

void weft_credit_request_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_credit_grant_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_credit_reclaim_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_credit_return_arrived(struct weft_peer *peer, const void *message, size_t length);

/* The peer's first grant, from the handshake. */
static inline void weft_credit_add(struct weft_peer *peer, uint32_t amount)
{
	peer->msg.credit += amount;
}

/* That much has arrived, no more than was granted. If it is unexpected, it leaves the budget again. */
static inline void weft_credit_spend(struct weft_peer *peer, size_t length)
{
	peer->msg.granted -= length;
	weft_worker_of(peer)->msg.budget += length;
}

/* This side has asked for credit, and has had no answer or a refusal. */
static inline bool weft_peer_lacks_credit(const struct weft_peer *peer)
{
	return peer->msg.asked || peer->msg.denied;
}
