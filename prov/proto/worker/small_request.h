/* Reading a small request. Where an opcode is passed beside one, it is that request's. */
#pragma once

#include <weft/proto/post_fast.h>
#include "proto/atomic/arbiter.h"
#include "proto/rma/path.h"

WEFT_INLINE size_t weft_small_length(const struct weft_small_request *small,
				     enum weft_opcode opcode)
{
	return weft_opcode_is_atomic(opcode) ? sizeof(uint64_t) : small->length;
}

/* NULL for a opcode that has none. */
WEFT_INLINE void *weft_small_result(const struct weft_small_request *small, enum weft_opcode opcode)
{
	if (opcode == WEFT_OP_READ)
		return small->buffer;
	return weft_opcode_fetches(opcode) ? small->result : NULL;
}

WEFT_INLINE struct weft_word_update weft_small_update(const struct weft_small_request *small,
						      enum weft_opcode opcode)
{
	struct weft_word_update update = { .swap = opcode == WEFT_OP_COMPARE };

	weft_host_copy(&update.operand, small->buffer, sizeof(uint64_t));
	if (update.swap)
		weft_host_copy(&update.compare, small->compare, sizeof(uint64_t));
	return update;
}

/* Signed and unsigned words add and swap alike. */
#define WEFT_SMALL_DATATYPE FI_UINT64

WEFT_INLINE uint8_t weft_small_op(enum weft_opcode opcode)
{
	return opcode == WEFT_OP_COMPARE ? FI_CSWAP : FI_SUM;
}

WEFT_INLINE struct weft_access_attr weft_small_attr(const struct weft_small_request *small,
						    enum weft_opcode opcode)
{
	size_t length = weft_small_length(small, opcode);

	if (length > WEFT_SMALL_RMA_MAX)
		__builtin_unreachable();
	return (struct weft_access_attr){
		.opcode = opcode,
		.datatype = WEFT_SMALL_DATATYPE,
		.op = weft_small_op(opcode),
		.contiguous = true,
		.range = { small->address, length, small->key },
	};
}

WEFT_INLINE void weft_small_list(struct weft_buffers *list, bool used, void *buffer, size_t length,
				 struct weft_region *region)
{
	list->count = used;
	if (used) {
		list->iov[0] = (struct iovec){ buffer, length };
		list->region[0] = region;
	}
}

WEFT_INLINE struct weft_region *weft_small_region(const struct weft_small_request *small,
						  enum weft_opcode opcode)
{
	return weft_opcode_is_atomic(opcode) ? NULL : small->region;
}

/* Writes out as much of the request as taking an answer and reporting it need. */
WEFT_INLINE void weft_small_outline(struct weft_request *request,
				    const struct weft_small_request *small, enum weft_opcode opcode)
{
	request->opcode = opcode;
	request->flags = small->flags;
	request->context = small->context;
	request->counter = 0;
	request->length = weft_small_length(small, opcode);
	weft_small_list(&request->result, weft_opcode_has_result(opcode),
			weft_small_result(small, opcode), request->length,
			weft_small_region(small, opcode));
}

/* Writes out the rest, but for the peer. */
WEFT_INLINE void weft_small_detail(struct weft_request *request,
				   const struct weft_small_request *small, enum weft_opcode opcode)
{
	size_t length = weft_small_length(small, opcode);
	bool atomic = weft_opcode_is_atomic(opcode), send = weft_opcode_is_send(opcode);

	request->datatype = atomic ? WEFT_SMALL_DATATYPE : 0;
	request->op = atomic ? weft_small_op(opcode) : 0;
	request->range_count = !send;
	if (send) {
		request->tag = small->tag;
		request->data = small->data;
	} else {
		request->range[0] = weft_small_attr(small, opcode).range;
	}
	weft_small_list(&request->source, opcode != WEFT_OP_READ, small->buffer, length,
			weft_small_region(small, opcode));
	weft_small_list(&request->compare, opcode == WEFT_OP_COMPARE,
			opcode == WEFT_OP_COMPARE ? small->compare : NULL, length, NULL);
}
