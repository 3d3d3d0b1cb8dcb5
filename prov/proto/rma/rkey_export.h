/* Giving out the rkeys of this side's regions, and revoking them. */
#pragma once

#include "proto/core/peer.h"

/* That a peer has had an rkey, and may still be acting on it. */
struct weft_export {
	struct weft_list
		ring; /* of those with the same key, so that a revocation meets no others */
	struct weft_peer *peer;
};

/* Answers the flags of an access. */
void weft_rkey_export(struct weft_peer *peer, uint64_t key, enum weft_opcode opcode,
		      unsigned int wants);
/* These two leave the exports, since the peers may not have stopped yet. */
void weft_rkey_revoke(struct weft_worker *worker, uint64_t key, unsigned int flags);
void weft_rkey_revoke_all(struct weft_ep_state *ep, unsigned int flags);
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
void weft_revoke_ack_arrived(struct weft_peer *peer, const void *message, size_t length);

static inline bool weft_peer_has_exports(const struct weft_peer *peer)
{
	return peer->active->rma.exports.count || peer->active->rma.revokes;
}
