/*
 * Flow control for eager messages. A receiver has one budget, from which it grants each sender an
 * allowance. A byte is in the budget, in an allowance, or in an unmatched message, so the unmatched
 * ones never pass the limit. Allowances grow with use, and idle ones are taken back when the budget
 * runs low.
 */
#pragma once

#include "core.h"

/* An unmatched message takes a record, which has room for a short payload. */
#define WEFT_RECORD_SIZE 64
#define WEFT_RECORD_BYTES 8

/* What a message of that length takes of an allowance. */
static inline size_t weft_allowance_cost(size_t length)
{
	return WEFT_RECORD_SIZE +
	       (length <= WEFT_RECORD_BYTES ? 0 : weft_max(length, WEFT_RECORD_SIZE));
}

/* The sender's side: asks for at least that much. The answer is a grant, or sets denied. */
void weft_allowance_ask(struct weft_peer *peer, size_t need);

/* The receiver's side. */
void weft_allowance_top_up(struct weft_peer *peer);
/* A first grant, which the caller tells the peer of in the handshake. */
uint32_t weft_allowance_open(struct weft_peer *peer);
void weft_allowance_forget_peer(struct weft_peer *peer);

void weft_ask_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_grant_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_reclaim_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_return_arrived(struct weft_peer *peer, const void *message, size_t length);

/* That much has arrived, no more than was granted. If it is kept, it leaves the budget again. */
static inline void weft_allowance_spend(struct weft_peer *peer, size_t length)
{
	peer->granted -= length;
	peer->transport->budget += length;
}
