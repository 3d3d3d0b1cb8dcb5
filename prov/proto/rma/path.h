/*
 * The choice of a path for an RMA or atomic operation, which the fast and the general path both make
 * here. It leaves order aside: see core/order.h for what may make an operation follow earlier messages.
 */
#pragma once

#include <weft/proto/kernels.h>
#include "rkey_cache.h"

/* The links on which an rkey opens another path than messages. */
#define WEFT_RKEY_CAPS (WEFT_CAP_SHM | WEFT_CAP_OFFLOAD)

/* Below this, a system call and pinning the pages cost more than the second copy. */
#define WEFT_SINGLE_COPY_MIN (16 << 10)
/* A write that the target must hear of takes a second round trip on the NIC. */
#define WEFT_NOTIFIED_NIC_MIN (32 << 10)

/* The part of a request that decides its path. Where it is made of constants, the rest falls away. */
struct weft_access_attr {
	enum weft_opcode opcode;
	uint8_t datatype, op;
	bool has_data;	 /* for the target's CQ */
	bool contiguous; /* it has one range, which is not empty */
	struct weft_range range;
};

struct weft_choice {
	enum weft_path path;
	struct weft_remote_mr *mr; /* or NULL */
	bool lacks_rkey;	   /* with one, it might not have to go as messages */
	bool notifies;		   /* if it does not, a message has to follow */
};

static inline struct weft_access_attr weft_access_attr_of(const struct weft_request *request)
{
	return (struct weft_access_attr){
		.opcode = request->opcode,
		.datatype = request->datatype,
		.op = request->op,
		.has_data = request->flags & FI_REMOTE_CQ_DATA,
		.contiguous = request->range_count == 1 && request->length,
		.range = *request->range,
	};
}

/* A peer that may hold a stale rkey may break the queue pair under this side's offloads. */
static inline bool weft_peer_may_offload(const struct weft_peer *peer, unsigned int caps)
{
	return caps & WEFT_CAP_OFFLOAD && !peer->active->rma.revokes;
}

/* Whether the NIC could do this atomic, if its word were aligned and lent. */
WEFT_INLINE bool weft_nic_has_atomic(const struct weft_peer *peer, struct weft_access_attr access)
{
	if (!peer->channel.conn->atomics || access.range.length != sizeof(uint64_t) ||
	    access.has_data)
		return false;
	if (access.op == FI_ATOMIC_READ)
		return weft_datatype_size(access.datatype) == sizeof(uint64_t);
	return weft_is_nic_update(access.datatype, access.op);
}

static inline bool weft_is_nic_aligned(const struct weft_choice *choice, uint64_t address)
{
	return !(weft_rkey_at(choice->mr, address).iova % sizeof(uint64_t));
}

WEFT_INLINE enum weft_path weft_path_to_neighbour(const struct weft_peer *peer,
						  const struct weft_choice *choice,
						  struct weft_access_attr access)
{
	bool large = access.range.length >= WEFT_SINGLE_COPY_MIN, mapped = choice->mr->map.base;

	if (weft_opcode_is_atomic(access.opcode))
		return mapped && !access.has_data ? WEFT_PATH_MAPPED : WEFT_PATH_AM;
	if (mapped)
		return large || !choice->notifies ? WEFT_PATH_MAPPED : WEFT_PATH_AM;
	return large && peer->channel.conn->single_copy ? WEFT_PATH_SINGLE_COPY : WEFT_PATH_AM;
}

WEFT_INLINE bool weft_suits_nic(const struct weft_choice *choice, struct weft_access_attr access)
{
	if (weft_opcode_is_atomic(access.opcode))
		return weft_is_nic_aligned(choice, access.range.address);
	return !choice->notifies || access.range.length >= WEFT_NOTIFIED_NIC_MIN;
}

/* The caps are those of the peer's channel, which is up. */
WEFT_INLINE struct weft_choice weft_choose_path(struct weft_peer *peer, unsigned int caps,
						struct weft_access_attr access)
{
	struct weft_choice choice = { .path = WEFT_PATH_AM };
	const struct weft_remote_mr *mr;

	if (caps & WEFT_CAP_SELF)
		choice.path = WEFT_PATH_SELF;
	if (!(caps & WEFT_RKEY_CAPS) || !access.contiguous)
		return choice;
	mr = choice.mr = weft_rkey_cache_find(peer, access.range.key);
	if (caps & WEFT_CAP_OFFLOAD &&
	    unlikely(!weft_peer_may_offload(peer, caps) ||
		     (weft_opcode_is_atomic(access.opcode) && !weft_nic_has_atomic(peer, access))))
		return choice;
	choice.lacks_rkey = !mr || !weft_rkey_covers(mr, access.range);
	if (unlikely(choice.lacks_rkey) || !(mr->rights & weft_right_for(access.opcode)))
		return choice;
	choice.notifies = access.opcode == WEFT_OP_WRITE &&
			  (access.has_data || mr->rights & WEFT_MUST_NOTIFY);
	if (caps & WEFT_CAP_SHM)
		choice.path = weft_path_to_neighbour(peer, &choice, access);
	else if (likely(weft_suits_nic(&choice, access)))
		choice.path = WEFT_PATH_NIC;
	return choice;
}

/* The flags with which a contiguous access that goes as a message asks for an rkey, or for the loan. */
WEFT_INLINE unsigned int weft_rkey_wanted(const struct weft_peer *peer, unsigned int caps,
					  const struct weft_choice *choice,
					  struct weft_access_attr access)
{
	const struct weft_remote_mr *mr = choice->mr;
	bool nic_atomic = caps & WEFT_CAP_OFFLOAD && weft_opcode_is_atomic(access.opcode) &&
			  weft_nic_has_atomic(peer, access);

	if (nic_atomic && !mr->loan_asked && access.op != FI_ATOMIC_READ)
		return WEFT_WANT_RKEY | WEFT_WANT_LOAN;
	if (!weft_rkey_covers(mr, access.range))
		return mr->asking ? 0 : WEFT_WANT_RKEY;
	if (nic_atomic && mr->rights & WEFT_MAY_ASK_LOAN &&
	    weft_is_nic_aligned(choice, access.range.address))
		return WEFT_WANT_LOAN;
	return 0;
}
