/*
 * Turning libfabric's transfer calls into requests. A call with one small buffer takes the fast path
 * if it passes weft_is_small(), which is inlined so that the checks of constant arguments fall away.
 * Every other call, and every wrong one, takes the general path, which alone gives errors.
 */
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>
#include <weft/proto/post_fast.h>
#include "api/av/av.h"
#include "deferred.h"

#define WEFT_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define WEFT_TX_FLAGS                                                              \
	(WEFT_COMPLETION_LEVELS | FI_COMPLETION | FI_INJECT | FI_FENCE | FI_MORE | \
	 FI_REMOTE_CQ_DATA | FI_TRIGGER)
/* Some consumers repeat in the flags what the call says already. */
#define WEFT_REDUNDANT_FLAGS (FI_MSG | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE)

extern struct fi_ops_msg weft_msg_ops;
extern struct fi_ops_tagged weft_tagged_ops;
extern struct fi_ops_rma weft_rma_ops;
extern struct fi_ops_atomic weft_atomic_ops;

int weft_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags);

/* weft_small_submit() for an address that may name a context, or be a wrong one. */
ssize_t weft_small_submit_any(const struct weft_context *context, enum weft_opcode opcode,
			      struct weft_small_request *small, fi_addr_t address);

WEFT_INLINE uint64_t weft_tx_flags(struct fid_ep *fid)
{
	return weft_ep(fid)->op_flags[WEFT_TX];
}

/* An inject has no context, so it gives no entry and cannot be triggered. */
WEFT_INLINE uint64_t weft_inject_flags(struct fid_ep *fid)
{
	return (weft_tx_flags(fid) & (WEFT_COMPLETION_LEVELS | FI_FENCE)) | FI_INJECT | WEFT_SILENT;
}

WEFT_INLINE bool weft_tx_flags_are_known(uint64_t flags)
{
	return !(flags & ~(WEFT_TX_FLAGS | WEFT_REDUNDANT_FLAGS));
}

/* Starts a request that has no lists. */
WEFT_INLINE void weft_request_begin(struct weft_request *request, enum weft_opcode opcode,
				    uint64_t flags, void *context, uint64_t data)
{
	request->opcode = opcode;
	request->datatype = 0;
	request->op = 0;
	request->flags = flags;
	request->context = context;
	request->counter = 0;
	request->data = data;
	request->tag = 0;
	request->range_count = 0;
	request->source.count = 0;
	request->result.count = 0;
	request->compare.count = 0;
}

WEFT_INLINE bool weft_list_fits(const void *list, size_t count)
{
	return count <= WEFT_IOV_MAX && (list || !count);
}

/* With each length bounded, no total overflows. */
WEFT_INLINE int weft_buffer_set(struct weft_buffers *buffers, size_t index, void *base,
				size_t length, void **desc)
{
	if (unlikely(length > WEFT_TRANSFER_MAX))
		return -FI_EMSGSIZE;
	if (unlikely(!base && length))
		return -FI_EINVAL;
	buffers->iov[index].iov_base = base;
	buffers->iov[index].iov_len = length;
	buffers->region[index] = desc ? desc[index] : NULL;
	return 0;
}

/* Returns their total length, or an error. */
WEFT_INLINE ssize_t weft_buffers_set(struct weft_buffers *buffers, const struct iovec *iov,
				     void **desc, size_t count)
{
	size_t total = 0;

	if (unlikely(!weft_list_fits(iov, count)))
		return -FI_EINVAL;
	for (size_t i = 0; i < count; i++) {
		int err = weft_buffer_set(buffers, i, iov[i].iov_base, iov[i].iov_len, desc);

		if (unlikely(err))
			return err;
		total += iov[i].iov_len;
	}
	buffers->count = count;
	return (ssize_t)total;
}

/* Adds a remote range, cut to the bytes that have none yet, and subtracts it from *uncovered. */
WEFT_INLINE void weft_range_add(struct weft_request *request, uint64_t address, size_t length,
				uint64_t key, size_t *uncovered)
{
	if (unlikely(length && !*uncovered && request->range_count))
		return;
	length = weft_min(length, *uncovered);
	*uncovered -= length;
	request->range[request->range_count++] = (struct weft_range){ address, length, key };
}

/* Whether the length is within the endpoint's limits for that operation. */
WEFT_INLINE bool weft_length_fits(const struct weft_context *context, enum weft_class class,
				  uint64_t flags, size_t length)
{
	return length <= context->options.size_max[class] &&
	       (!(flags & FI_INJECT) || length <= context->options.inject_max[class]);
}

/*
 * Whether a request for one buffer, or one word, may take the fast path. If the program remaps, a
 * buffer that has a descriptor may have lost its pages, and only the general path checks that.
 */
WEFT_INLINE bool weft_is_small(struct fid_ep *fid, enum weft_opcode opcode, enum weft_class class,
			       uint64_t flags, size_t length, bool has_desc)
{
	const struct weft_context *context = weft_ep(fid)->context;

	return !(flags & (weft_slow_flags(opcode) | FI_TRIGGER)) && length &&
	       length <= weft_small_max(opcode) &&
	       weft_length_fits(context, class, flags, length) &&
	       (likely(weft_context_may(context, WEFT_MAY_UNCHECKED(WEFT_MAY_POST(opcode)))) ||
		(!has_desc && weft_context_may(context, WEFT_MAY_POST(opcode))));
}

WEFT_INLINE ssize_t weft_small_submit(struct fid_ep *fid, enum weft_opcode opcode,
				      struct weft_small_request *small, fi_addr_t address)
{
	const struct weft_context *context = weft_ep(fid)->context;

	if (unlikely(context->rx_ctx_bits || address >> WEFT_DEST_INDEX_BITS))
		return weft_small_submit_any(context, opcode, small, address);
	small->dest = weft_dest_key(address, 0);
	return weft_post_fast(opcode)(context->state, small);
}

WEFT_INLINE ssize_t weft_request_submit(struct fid_ep *fid, struct weft_request *request,
					enum weft_class class, fi_addr_t address)
{
	struct weft_context *context = weft_ep(fid)->context;
	uint64_t ctx_index = 0;

	if (unlikely(!weft_context_may(context, WEFT_MAY_POST(request->opcode))))
		return weft_context_post_error(context, WEFT_TX);
	if (unlikely(!weft_length_fits(context, class, request->flags, request->length)))
		return -FI_EMSGSIZE;
	if (unlikely(context->domain->remaps) && !weft_request_is_mapped(request))
		return -FI_EFAULT;
	if (unlikely(context->rx_ctx_bits)) {
		ctx_index = weft_av_ctx_index(context->rx_ctx_bits, address);
		address = weft_av_index(context->rx_ctx_bits, address);
		if (unlikely(ctx_index >= WEFT_CONTEXTS_MAX))
			return -FI_EINVAL;
	}

	request->ctx_index = (uint16_t)ctx_index;
	request->address = address;
	if (unlikely(request->flags & FI_TRIGGER))
		return weft_defer_request(weft_ep(fid), request);
	return weft_ep_post(context->state, request);
}
