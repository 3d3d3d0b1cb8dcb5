/* The calls of fi_rma(3). */
#include "post.h"

/* A read sends no data, so it ignores the flags that concern that. */
WEFT_INLINE uint64_t flags_for(enum weft_opcode opcode, uint64_t flags)
{
	return opcode == WEFT_OP_READ ? flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA) : flags;
}

/* Unless the caller listed the ranges, the one in msg is as long as the buffers are. */
static WEFT_NOINLINE ssize_t post_general(struct fid_ep *ep, enum weft_opcode opcode,
					  const struct fi_msg_rma *msg, bool listed, uint64_t flags)
{
	struct weft_request request;
	size_t uncovered;
	ssize_t length;

	weft_request_begin(&request, opcode, flags_for(opcode, flags), msg->context, msg->data);
	length = weft_buffers_set(opcode == WEFT_OP_READ ? &request.result : &request.source,
				  msg->msg_iov, msg->desc, msg->iov_count);
	if (unlikely(length < 0))
		return length;
	request.length = (size_t)length;

	if (unlikely(!msg->rma_iov_count || !weft_list_fits(msg->rma_iov, msg->rma_iov_count)))
		return -FI_EINVAL;
	uncovered = request.length;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_iov *range = &msg->rma_iov[i];

		weft_range_add(&request, range->addr, listed ? range->len : uncovered, range->key,
			       &uncovered);
	}
	if (unlikely(uncovered))
		return -FI_EINVAL;
	return weft_request_submit(ep, &request, WEFT_CLASS_RMA, msg->addr);
}

WEFT_INLINE ssize_t post_list(struct fid_ep *ep, enum weft_opcode opcode, const struct iovec *iov,
			      void **desc, size_t count, fi_addr_t peer, uint64_t address,
			      uint64_t key, void *context, uint64_t data, uint64_t flags)
{
	struct fi_rma_iov range = { .addr = address, .key = key };
	struct fi_msg_rma msg = { iov, desc, count, peer, &range, 1, context, data };

	return post_general(ep, opcode, &msg, false, flags);
}

/* For one buffer that is not small after all. Its dest is the caller's address. */
static WEFT_NOINLINE ssize_t post_one(struct fid_ep *ep, enum weft_opcode opcode,
				      const struct weft_small_request *one, uint64_t data)
{
	return post_list(ep, opcode, &(struct iovec){ one->buffer, one->length },
			 (void *[]){ one->region }, 1, one->dest, one->address, one->key,
			 one->context, data, one->flags);
}

WEFT_INLINE ssize_t post_buffer(struct fid_ep *ep, enum weft_opcode opcode, const void *buffer,
				size_t length, void *desc, fi_addr_t peer, uint64_t address,
				uint64_t key, void *context, uint64_t data, uint64_t flags)
{
	struct weft_small_request small;

	small.flags = flags_for(opcode, flags);
	small.context = context;
	small.buffer = (void *)buffer;
	small.length = length;
	small.region = desc;
	small.address = address;
	small.key = key;
	if (likely(buffer && weft_is_small(ep, opcode, WEFT_CLASS_RMA, flags, length, desc)))
		return weft_small_submit(ep, opcode, &small, peer);
	small.dest = peer;
	return post_one(ep, opcode, &small, data);
}

WEFT_INLINE ssize_t post_vector(struct fid_ep *ep, enum weft_opcode opcode, const struct iovec *iov,
				void **desc, size_t count, fi_addr_t peer, uint64_t address,
				uint64_t key, void *context, uint64_t data, uint64_t flags)
{
	if (count == 1 && iov)
		return post_buffer(ep, opcode, iov->iov_base, iov->iov_len, desc ? *desc : NULL,
				   peer, address, key, context, data, flags);
	return post_list(ep, opcode, iov, desc, count, peer, address, key, context, data, flags);
}

WEFT_INLINE ssize_t post_msg(struct fid_ep *ep, enum weft_opcode opcode,
			     const struct fi_msg_rma *msg, uint64_t flags)
{
	const struct fi_rma_iov *range;
	const struct iovec *iov;

	if (unlikely(!msg))
		return -FI_EINVAL;
	if (unlikely(!weft_tx_flags_are_known(flags)))
		return -FI_EBADFLAGS;
	flags &= WEFT_TX_FLAGS;
	iov = msg->msg_iov;
	range = msg->rma_iov;
	if (likely(msg->iov_count == 1 && msg->rma_iov_count == 1 && iov && range &&
		   range->len >= iov->iov_len))
		return post_vector(ep, opcode, iov, msg->desc, 1, msg->addr, range->addr,
				   range->key, msg->context, msg->data, flags);
	return post_general(ep, opcode, msg, true, flags);
}

static ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
			uint64_t address, uint64_t key, void *context)
{
	return post_buffer(ep, WEFT_OP_READ, buffer, length, desc, peer, address, key, context, 0,
			   weft_tx_flags(ep));
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_vector(ep, WEFT_OP_READ, iov, desc, count, peer, address, key, context, 0,
			   weft_tx_flags(ep));
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, WEFT_OP_READ, msg, flags);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_buffer(ep, WEFT_OP_WRITE, buffer, length, desc, peer, address, key, context, 0,
			   weft_tx_flags(ep));
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_vector(ep, WEFT_OP_WRITE, iov, desc, count, peer, address, key, context, 0,
			   weft_tx_flags(ep));
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, WEFT_OP_WRITE, msg, flags);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return post_buffer(ep, WEFT_OP_WRITE, buffer, length, NULL, peer, address, key, NULL, 0,
			   weft_inject_flags(ep));
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			     void *context)
{
	return post_buffer(ep, WEFT_OP_WRITE, buffer, length, desc, peer, address, key, context,
			   data, weft_tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return post_buffer(ep, WEFT_OP_WRITE, buffer, length, NULL, peer, address, key, NULL, data,
			   weft_inject_flags(ep) | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma weft_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
