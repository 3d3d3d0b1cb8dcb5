/* The initiator's side of RMA and atomics on the NIC, and the NIC's reads for a rendezvous. */
#pragma once

#include "proto/atomic/arbiter.h"
#include "path.h"

/* The first starts an RMA or atomic operation. The second posts what it can, from op->sent on. */
void weft_nic_start(struct weft_op *op, const struct weft_choice *choice);
enum weft_step weft_nic_emit(struct weft_op *op);
/* For an operation that is not fast. */
void weft_offload_done(struct weft_peer *peer, struct weft_op *op, enum weft_offload_status status);
/* The same for one that was in doubt. Of a write that is not done, that many last bytes are missing. */
WEFT_COLD void weft_offload_settled(struct weft_op *op, enum weft_offload_status status,
				    size_t missing);

/* An operation that is part way through being posted sends its rest as messages. */
WEFT_COLD void weft_nic_interrupt(struct weft_peer *peer);

static inline bool weft_op_notifies(const struct weft_op *op)
{
	return op->is.rma.notifies;
}

/* The result may be NULL. */
WEFT_INLINE void weft_offload_atomic(struct weft_offload *offload, struct weft_word_update update,
				     void *result)
{
	offload->kind = update.swap ? WEFT_OFFLOAD_SWAP : WEFT_OFFLOAD_ADD;
	offload->local = result;
	offload->length = sizeof(uint64_t);
	offload->operand = update.operand;
	offload->compare = update.compare;
}

static inline unsigned int weft_offload_pin_access(enum weft_opcode opcode)
{
	return opcode == WEFT_OP_READ ? WEFT_PIN_LOCAL_WRITE : 0;
}

/* The flags are the request's, and the region is the buffer's descriptor. */
WEFT_INLINE void weft_offload_transfer(struct weft_offload *offload, const struct weft_peer *peer,
				       enum weft_opcode opcode, uint64_t flags, struct iovec local,
				       const struct weft_region *region)
{
	/* Copying a few bytes costs less than checking a descriptor. */
	bool copied =
		local.iov_len <= WEFT_CACHE_LINE || (opcode != WEFT_OP_READ && flags & FI_INJECT);

	offload->kind = opcode == WEFT_OP_READ ? WEFT_OFFLOAD_READ : WEFT_OFFLOAD_WRITE;
	offload->local = local.iov_base;
	offload->length = local.iov_len;
	offload->pin = copied ? NULL :
				weft_region_pin(region, weft_worker_of(peer)->md,
						weft_peer_rail(peer), local.iov_base, local.iov_len,
						weft_offload_pin_access(opcode));
}

/* For a request's last offload. A counter promises delivery, whatever the request's flags say. */
WEFT_INLINE unsigned int weft_offload_last_flags(const struct weft_ep_state *ep,
						 enum weft_opcode opcode, uint64_t flags,
						 uint64_t counter)
{
	if (weft_opcode_has_result(opcode))
		return WEFT_SIGNALED;
	if (counter || ep->counters[WEFT_EVENT_WRITE] ||
	    flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE))
		return WEFT_SIGNALED | WEFT_REMOTE_FLUSH;
	return weft_cq_wants(&ep->cqs[WEFT_TX], flags) ? WEFT_SIGNALED : 0;
}

/* For one that the link has taken. Only an atomic has a lent mr. */
WEFT_INLINE void weft_offload_note(struct weft_peer *peer, struct weft_remote_mr *lent)
{
	peer->active->offloads++;
	if (lent)
		lent->uses++;
}

/* The offload has all but its target. False for back-pressure. */
WEFT_INLINE bool weft_offload_post(struct weft_peer *peer, struct weft_offload *offload,
				   struct weft_rkey target, struct weft_remote_mr *lent)
{
	offload->iova = target.iova;
	offload->rkey = target.rkey;
	if (unlikely(!weft_channel_offload(&peer->channel, offload)))
		return false;
	weft_offload_note(peer, lent);
	return true;
}
