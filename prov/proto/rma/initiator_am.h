/* The initiator's side of RMA and atomics by active message. worker/reply.c takes the replies. */
#pragma once

#include <float.h>
#include "path.h"

/* Sends what it can of an operation that has started, from op->sent on. */
enum weft_step weft_am_emit(struct weft_op *op);

/* For one whose pieces have moved all of its data: has it send an empty last fragment. */
void weft_op_notify_target(struct weft_op *op);

/* How each fragment starts. Unfinished counts the operations to that peer beside this one. */
WEFT_INLINE struct weft_access weft_am_access(struct weft_access_attr access, size_t range_count,
					      uint32_t id, size_t offset, unsigned int flags,
					      uint32_t unfinished)
{
	bool atomic = weft_opcode_is_atomic(access.opcode);

	return (struct weft_access){
		.hdr = { .type = (uint8_t)access.opcode,
			 .flags = (uint8_t)(flags & WEFT_LAST && !unfinished ? flags | WEFT_ALONE :
									       flags),
			 .count = (uint8_t)range_count,
			 .status = atomic ? LDBL_MANT_DIG : 0,
			 .id = id },
		.offset_low = (uint32_t)offset,
		.offset_high = (uint16_t)(offset >> 32),
		.datatype = atomic ? access.datatype : 0,
		.op = atomic ? access.op : 0,
	};
}

/* How much of the target's room for results a fragment takes. */
static inline size_t weft_am_fetched(enum weft_opcode opcode, size_t length)
{
	return weft_opcode_fetches(opcode) ? length : 0;
}

static inline bool weft_am_has_window(const struct weft_peer *peer, size_t fetched)
{
	return !fetched || peer->active->fetching <= WEFT_FETCH_WINDOW - fetched;
}

/* Its data is placed already, and only the target has yet to hear of it. */
static inline bool weft_op_only_notifies(const struct weft_op *op)
{
	return op->is.rma.placed;
}
