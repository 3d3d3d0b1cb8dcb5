/* The calls of fi_rma(3). */
#include "api/post.h"

/* Without a list of its own, the one range in msg is as long as the buffers are. */
WEFT_INLINE ssize_t post(struct fid_ep *ep, enum weft_verb verb, const struct fi_msg_rma *msg,
			 bool listed, uint64_t flags)
{
	weft_express *express = NULL;
	struct weft_request request;
	size_t uncovered;
	ssize_t length;

	if (verb == WEFT_READ)
		flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	weft_request_begin(&request, verb, flags, msg->context, msg->data);
	length = weft_buffers_set(verb == WEFT_READ ? &request.result : &request.source,
				  msg->msg_iov, msg->desc, msg->iov_count);
	if (unlikely(length < 0))
		return length;
	request.length = (size_t)length;

	if (unlikely(!msg->rma_iov_count || !weft_list_fits(msg->rma_iov, msg->rma_iov_count)))
		return -FI_EINVAL;
	uncovered = request.length;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_iov *range = &msg->rma_iov[i];

		if (!weft_range_add(&request, range->addr, listed ? range->len : uncovered,
				    range->key, &uncovered))
			return -FI_EINVAL;
	}
	if (unlikely(uncovered))
		return -FI_EINVAL;
	if (likely(msg->iov_count == 1 && msg->rma_iov_count == 1 &&
		   weft_length_is_express(request.length)))
		express = verb == WEFT_READ ? weft_express_read : weft_express_write;
	return weft_request_submit(ep, &request, WEFT_CLASS_RMA, msg->addr, express);
}

WEFT_INLINE ssize_t post_vector(struct fid_ep *ep, enum weft_verb verb, const struct iovec *iov,
				void **desc, size_t count, fi_addr_t peer, uint64_t address,
				uint64_t key, void *context, uint64_t data, uint64_t flags)
{
	struct fi_rma_iov range = { .addr = address, .key = key };
	struct fi_msg_rma msg = { iov, desc, count, peer, &range, 1, context, data };

	return post(ep, verb, &msg, false, flags);
}

WEFT_INLINE ssize_t post_buffer(struct fid_ep *ep, enum weft_verb verb, const void *buffer,
				size_t length, void *desc, fi_addr_t peer, uint64_t address,
				uint64_t key, void *context, uint64_t data, uint64_t flags)
{
	struct iovec iov = { (void *)buffer, length };

	return post_vector(ep, verb, &iov, &desc, 1, peer, address, key, context, data, flags);
}

WEFT_INLINE ssize_t post_msg(struct fid_ep *ep, enum weft_verb verb, const struct fi_msg_rma *msg,
			     uint64_t flags)
{
	if (unlikely(!msg))
		return -FI_EINVAL;
	if (unlikely(!weft_tx_flags_are_known(flags)))
		return -FI_EBADFLAGS;
	/* The same call, which is compiled without loops. */
	if (likely(msg->iov_count == 1 && msg->rma_iov_count == 1))
		return post(ep, verb, msg, true, flags & WEFT_TX_FLAGS);
	return post(ep, verb, msg, true, flags & WEFT_TX_FLAGS);
}

static ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
			uint64_t address, uint64_t key, void *context)
{
	return post_buffer(ep, WEFT_READ, buffer, length, desc, peer, address, key, context, 0,
			   weft_tx_flags(ep));
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_vector(ep, WEFT_READ, iov, desc, count, peer, address, key, context, 0,
			   weft_tx_flags(ep));
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, WEFT_READ, msg, flags);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_buffer(ep, WEFT_WRITE, buffer, length, desc, peer, address, key, context, 0,
			   weft_tx_flags(ep));
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_vector(ep, WEFT_WRITE, iov, desc, count, peer, address, key, context, 0,
			   weft_tx_flags(ep));
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, WEFT_WRITE, msg, flags);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return post_buffer(ep, WEFT_WRITE, buffer, length, NULL, peer, address, key, NULL, 0,
			   weft_inject_flags(ep));
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			     void *context)
{
	return post_buffer(ep, WEFT_WRITE, buffer, length, desc, peer, address, key, context, data,
			   weft_tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return post_buffer(ep, WEFT_WRITE, buffer, length, NULL, peer, address, key, NULL, data,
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
