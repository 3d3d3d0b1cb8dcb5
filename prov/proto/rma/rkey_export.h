/*
 * Rkeys of regions: what an initiator needs to hand an access to its NIC, or to do it itself
 * on a neighbour. describe.c gives them, and known.c holds them.
 */
#pragma once

#include "proto/core/op.h"
#include "proto/mem/peer_map.h"

/* A peer's region. It has no rights while the first rkey is on its way. */
struct weft_remote_mr {
	uint64_t origin, length, iova;
	uint64_t uses; /* NIC atomics that the owner has not been told of */
	uint32_t rkey, rights;
	bool asking, loan_asked;
	struct weft_peer_map map;
};

static inline uint32_t weft_right_for(enum weft_opcode opcode)
{
	static const uint8_t rights[WEFT_OPCODES] = {
		[WEFT_OP_WRITE] = WEFT_MAY_WRITE,   [WEFT_OP_READ] = WEFT_MAY_READ,
		[WEFT_OP_ATOMIC] = WEFT_MAY_ADD,    [WEFT_OP_FETCH] = WEFT_MAY_FETCH,
		[WEFT_OP_COMPARE] = WEFT_MAY_FETCH,
	};

	return rights[opcode];
}

/* For an access with one range. There may be no rkey. */
static inline bool weft_description_allows(const struct weft_remote_mr *mr,
					   const struct weft_request *request)
{
	return mr && mr->rights & weft_right_for(request->opcode) &&
	       weft_within(request->range->address, request->length, mr->origin, mr->length);
}

/* Whether the target must hear of an access that its CPU has no part in. */
static inline bool weft_must_announce(const struct weft_remote_mr *mr,
				      const struct weft_request *request)
{
	return request->opcode == WEFT_OP_WRITE &&
	       (request->flags & FI_REMOTE_CQ_DATA || mr->rights & WEFT_MUST_NOTIFY);
}

static inline bool weft_peer_uses_rkeys(const struct weft_peer *peer)
{
	return weft_channel_has_offloads(&peer->channel) ||
	       weft_channel_is_neighbour(&peer->channel);
}

/* The flags with which an access that goes as a message should ask. If it is sent, say so. */
unsigned int weft_rkey_wanted(struct weft_op *op, struct weft_remote_mr **found);
void weft_rkey_asked(struct weft_remote_mr *mr, unsigned int wants);
/* Asks on behalf of a large transfer, once. Returns whether the answer is still to come. */
bool weft_rkey_await(struct weft_op *op);
void weft_rkey_cache_clear(struct weft_peer *peer);
/* All that a revocation asks for but its answer. It may be done twice. */
void weft_rkey_invalidate(struct weft_peer *peer, struct weft_ctrl_msg ctrl);

/* Goes with an rkey or an RTS to a neighbour, whose copies this side may then share. */
void weft_expose(struct weft_peer *peer);
/* Answers the flags of an access. */
void weft_rkey_export(struct weft_peer *peer, uint64_t key, enum weft_opcode opcode,
		      unsigned int wants);
/* These two leave the exports, since the peers may not have stopped yet. */
void weft_rkey_revoke(struct weft_worker *worker, uint64_t key, unsigned int flags);
void weft_rkey_revoke_all(struct weft_ep_state *ep, unsigned int flags);
void weft_exports_init(struct weft_worker *worker);
/* Tells the peer nothing. */
void weft_exports_forget(struct weft_peer *peer);
/* After a revocation: ends the key's exports as far as it can. True once the region may go. */
bool weft_exports_end(struct weft_worker *worker, uint64_t key);
/* After a revocation for a new counter: whether it will miss nothing that is posted from now on. */
bool weft_revoke_is_known(struct weft_worker *worker, uint64_t key);
bool weft_revoke_all_is_known(struct weft_ep_state *ep);
/* When to give up waiting for those three. */
uint64_t weft_revoke_deadline(const struct weft_mem_domain *md);

void weft_rkey_request_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_rkey_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_revoke_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_recall_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_revoke_ack_arrived(struct weft_peer *peer, const void *message, size_t length);
