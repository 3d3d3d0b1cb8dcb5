/*
 * The operation of a small request that the fast path has given to the NIC. Of its request it has the
 * opcode, flags, context, length and range, and one pointer. The rest is filled in if the NIC's success
 * does not end it.
 */
#pragma once

#include "small_request.h"

/* The links' events. */
void weft_offload_arrived(struct weft_channel *channel, void *cookie,
			  enum weft_offload_status status);
void weft_offload_in_doubt(struct weft_channel *channel, void *cookie,
			   const struct weft_doubt *doubt);

/* The operation is still free. False if injected data does not fit in it. */
WEFT_INLINE bool weft_small_keep(struct weft_op *op, const struct weft_small_request *small,
				 enum weft_opcode opcode)
{
	struct weft_request *request = &op->request;

	request->opcode = opcode;
	request->flags = small->flags;
	request->context = small->context;
	request->length = weft_small_length(small, opcode);
	*request->range = weft_small_attr(small, opcode).range;
	if (weft_opcode_is_atomic(opcode)) {
		struct weft_word_update update = weft_small_update(small, opcode);

		op->small_copy[0] = update.operand;
		if (update.swap)
			op->small_copy[1] = update.compare;
		if (weft_opcode_fetches(opcode))
			request->source.iov->iov_base = small->result;
	} else if (opcode == WEFT_OP_WRITE && small->flags & FI_INJECT) {
		if (small->length > sizeof(op->small_copy))
			return false;
		weft_host_copy_short(op->small_copy, small->buffer, small->length);
		request->source.iov->iov_base = op->small_copy;
	} else {
		request->source.iov->iov_base = small->buffer;
	}
	return true;
}
