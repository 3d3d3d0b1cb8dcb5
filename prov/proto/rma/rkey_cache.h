/*
 * The rkeys that this side holds of its peers' regions. An rkey is what an initiator needs to hand an
 * access to its NIC, or to do it itself on a neighbour. It is asked for with the first access.
 */
#pragma once

#include "proto/core/op.h"
#include "proto/mem/peer_map.h"

/* A peer's region. It has no rights while its rkey is on the way. */
struct weft_remote_mr {
	uint64_t origin, length;
	struct weft_rkey start;
	uint64_t uses; /* NIC atomics that the owner has not been told of */
	uint32_t rights;
	bool asking, loan_asked;
	struct weft_peer_map map;
};

/* Adds an empty one if there is none. NULL without memory. */
struct weft_remote_mr *weft_rkey_cache_add(struct weft_peer *peer, uint64_t key);
void weft_rkey_cache_clear(struct weft_peer *peer);
/* Asks unless it has an rkey for that range, or has asked. Returns whether the answer is still to come. */
bool weft_rkey_ask(struct weft_peer *peer, struct weft_range range);
/* The same on behalf of a large transfer, once. */
bool weft_rkey_await(struct weft_op *op);
/* All that a revocation asks for but its answer. It may be done twice. */
void weft_rkey_invalidate(struct weft_peer *peer, struct weft_ctrl_msg ctrl);
/* A neighbour has revoked something, and this side has heeded it. False if the connection ends. */
bool weft_revoke_heard(struct weft_peer *peer);

void weft_rkey_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_revoke_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_recall_arrived(struct weft_peer *peer, const void *message, size_t length);

/* Whether its present connection can use an rkey. */
static inline bool weft_peer_takes_rkeys(const struct weft_peer *peer)
{
	return weft_channel_is_neighbour(&peer->channel) || weft_channel_has_qp(&peer->channel);
}

static inline uint32_t weft_right_for(enum weft_opcode opcode)
{
	static const uint8_t rights[WEFT_OPCODES] = {
		[WEFT_OP_WRITE] = WEFT_MAY_WRITE,   [WEFT_OP_READ] = WEFT_MAY_READ,
		[WEFT_OP_ATOMIC] = WEFT_MAY_ADD,    [WEFT_OP_FETCH] = WEFT_MAY_FETCH,
		[WEFT_OP_COMPARE] = WEFT_MAY_FETCH,
	};

	return rights[opcode];
}

/* One that does not cover an access may be that of an earlier region with the same key. */
static inline bool weft_rkey_covers(const struct weft_remote_mr *mr, struct weft_range range)
{
	uint64_t offset = range.address - mr->origin;

	return offset <= mr->length && range.length <= mr->length - offset;
}

static inline struct weft_remote_mr *weft_rkey_cache_find(struct weft_peer *peer, uint64_t key)
{
	return weft_map_get_cached(&peer->active->rma.rkeys, key);
}

/* What reaches that remote address. */
static inline struct weft_rkey weft_rkey_at(const struct weft_remote_mr *mr, uint64_t address)
{
	return (struct weft_rkey){ mr->start.iova + (address - mr->origin), mr->start.rkey };
}

/* Where a remote address of a mapped region lies here. */
static inline char *weft_rkey_mapped_at(const struct weft_remote_mr *mr, uint64_t address)
{
	return mr->map.base + (address - mr->origin);
}
