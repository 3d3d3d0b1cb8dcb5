/* The calls of fi_msg(3) and fi_tagged(3). An untagged message is handled as one with tag 0. */
#include "post.h"

#define RX_FLAGS (FI_COMPLETION | FI_TRIGGER)
#define MSG_RX_FLAGS (RX_FLAGS | FI_MULTI_RECV)
#define TAGGED_RX_FLAGS (RX_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD)
/* Consumers pass one set of flags both ways; these mean nothing to a receive. */
#define IGNORED_RX_FLAGS ((WEFT_TX_FLAGS & ~RX_FLAGS) | WEFT_REDUNDANT_FLAGS | FI_TAGGED)

WEFT_INLINE struct fi_msg_tagged with_no_tag(const struct fi_msg *msg)
{
	return (struct fi_msg_tagged){ msg->msg_iov, msg->desc, msg->iov_count, msg->addr, 0, 0,
				       msg->context, msg->data };
}

WEFT_INLINE enum weft_opcode opcode_of(enum weft_class class)
{
	return class == WEFT_CLASS_TAGGED ? WEFT_OP_TSEND : WEFT_OP_SEND;
}

WEFT_INLINE ssize_t send_list(struct fid_ep *ep, enum weft_class class,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct weft_request request;
	ssize_t length;

	weft_request_begin(&request, opcode_of(class), flags, msg->context, msg->data);
	request.tag = msg->tag;
	length = weft_buffers_set(&request.source, msg->msg_iov, msg->desc, msg->iov_count);
	if (unlikely(length < 0))
		return length;
	request.length = (size_t)length;
	return weft_request_submit(ep, &request, class, msg->addr);
}

static WEFT_NOINLINE ssize_t send_general(struct fid_ep *ep, enum weft_class class,
					  const struct fi_msg_tagged *msg, uint64_t flags)
{
	return send_list(ep, class, msg, flags);
}

/* For one buffer that is not small after all. Its dest is the caller's address. */
static WEFT_NOINLINE ssize_t send_one(struct fid_ep *ep, enum weft_class class,
				      const struct weft_small_request *one)
{
	struct iovec iov = { one->buffer, one->length };
	void *descs[] = { one->region };
	struct fi_msg_tagged msg = {
		&iov, descs, 1, one->dest, one->tag, 0, one->context, one->data
	};

	return send_list(ep, class, &msg, one->flags);
}

WEFT_INLINE ssize_t send_buffer(struct fid_ep *ep, enum weft_class class, const void *buffer,
				size_t length, void *desc, fi_addr_t peer, uint64_t tag,
				void *context, uint64_t data, uint64_t flags)
{
	struct weft_small_request small;

	small.flags = flags;
	small.context = context;
	small.buffer = (void *)buffer;
	small.length = length;
	small.region = desc;
	small.tag = tag;
	small.data = data;
	if (likely(buffer && weft_is_small(ep, opcode_of(class), class, flags, length, desc)))
		return weft_small_submit(ep, opcode_of(class), &small, peer);
	small.dest = peer;
	return send_one(ep, class, &small);
}

WEFT_INLINE ssize_t post_send(struct fid_ep *ep, enum weft_class class, struct fi_msg_tagged msg,
			      uint64_t flags)
{
	if (unlikely(msg.iov_count != 1)) {
		struct fi_msg_tagged copy = msg;

		return send_general(ep, class, &copy, flags);
	}
	if (unlikely(!msg.msg_iov))
		return -FI_EINVAL;
	return send_buffer(ep, class, msg.msg_iov->iov_base, msg.msg_iov->iov_len,
			   msg.desc ? *msg.desc : NULL, msg.addr, msg.tag, msg.context, msg.data,
			   flags);
}

WEFT_INLINE ssize_t send_with_flags(struct fid_ep *ep, enum weft_class class,
				    struct fi_msg_tagged msg, uint64_t flags)
{
	if (unlikely(!weft_tx_flags_are_known(flags & ~FI_TAGGED)))
		return -FI_EBADFLAGS;
	return post_send(ep, class, msg, flags & WEFT_TX_FLAGS);
}

/* Returns the name's id, or 0 where the index holds nothing. */
static WEFT_COLD uint64_t cache_source(struct weft_sources *sources, struct weft_av_table *table,
				       fi_addr_t index)
{
	uint64_t removals = atomic_load(&table->removals), id;
	struct weft_name name;

	if (removals != sources->removals)
		weft_map_clear(&sources->ids);
	sources->removals = removals;
	if (weft_av_table_get(table, index, &name))
		return 0;
	id = weft_name_id(&name);
	weft_map_put(&sources->ids, index, (void *)(uintptr_t)id);
	return id;
}

static int find_source(struct weft_context *context, fi_addr_t address,
		       struct weft_recv_request *request)
{
	struct weft_sources *sources = &context->sources;
	fi_addr_t index = weft_av_index(context->rx_ctx_bits, address);
	bool serialised = context->domain->serialised;
	struct weft_av_table *table;

	if (!context->av)
		return -FI_EINVAL;
	table = context->av->table;
	if (!serialised)
		weft_lock(&sources->lock);
	request->source = (uintptr_t)weft_map_get(&sources->ids, index);
	if (unlikely(!request->source || sources->removals != atomic_load(&table->removals)))
		request->source = cache_source(sources, table, index);
	if (!serialised)
		weft_unlock(&sources->lock);
	request->source_index = index;
	return request->source ? 0 : -FI_EINVAL;
}

WEFT_INLINE int set_source(struct weft_context *context, enum weft_class class, fi_addr_t address,
			   struct weft_recv_request *request)
{
	uint64_t directed = load_relaxed(&context->directed);

	if (!(directed &
	      (FI_DIRECTED_RECV | (class == WEFT_CLASS_TAGGED ? FI_TAGGED_DIRECTED_RECV : 0))))
		return 0;
	if (address == FI_ADDR_UNSPEC)
		return directed & FI_EXACT_DIRECTED_RECV ? -FI_EINVAL : 0;
	return find_source(context, address, request);
}

_Static_assert(sizeof(void *) == sizeof(uint64_t), "a map of sources holds ids");

/* Connected programs that were written for other providers receive empty messages with a length and no buffer. */
WEFT_INLINE bool has_null_buffer(const struct weft_context *context, const struct iovec *iov,
				 size_t count)
{
	return load_relaxed(&context->connected) && count == 1 && iov && !iov->iov_base;
}

WEFT_INLINE ssize_t post_receive(struct fid_ep *ep, enum weft_class class, struct fi_msg_tagged msg,
				 uint64_t flags)
{
	struct weft_context *context = weft_ep(ep)->context;
	bool matched_already = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
	struct weft_recv_request request;
	ssize_t length;

	if (unlikely(!weft_context_may(context, WEFT_MAY_RECEIVE)))
		return weft_context_post_error(context, WEFT_RX);
	if (unlikely(flags & FI_MULTI_RECV && msg.iov_count != 1))
		return -FI_EINVAL;
	length = weft_buffers_set(&request.buffers, msg.msg_iov, msg.desc,
				  flags & (FI_PEEK | FI_DISCARD) ? 0 : msg.iov_count);
	if (unlikely(length < 0)) {
		if (!has_null_buffer(context, msg.msg_iov, msg.iov_count))
			return length;
		request.buffers.count = 0;
		length = 0;
	}

	request.flags = flags | (class == WEFT_CLASS_TAGGED ? FI_TAGGED : FI_MSG);
	request.context = msg.context;
	request.counter = 0;
	request.source = 0;
	request.tag = msg.tag;
	request.ignore = msg.ignore;
	request.min_free = context->options.min_multi_recv;
	request.length = (size_t)length;
	if (!matched_already && set_source(context, class, msg.addr, &request))
		return -FI_EINVAL;

	if (unlikely(flags & FI_TRIGGER))
		return weft_defer_receive(weft_ep(ep), &request);
	return weft_rxq_post(context->rxq, &request);
}

WEFT_INLINE ssize_t receive_vector(struct fid_ep *ep, enum weft_class class,
				   const struct iovec *iov, void **desc, size_t count,
				   fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, peer, tag, ignore, context, 0 };
	uint64_t applicable = class == WEFT_CLASS_TAGGED ? RX_FLAGS : MSG_RX_FLAGS;

	return post_receive(ep, class, msg, weft_ep(ep)->op_flags[WEFT_RX] & applicable);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
			void *context)
{
	return receive_vector(ep, WEFT_CLASS_MSG, &(struct iovec){ buffer, length }, &desc, 1, peer,
			      0, 0, context);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, void *context)
{
	return receive_vector(ep, WEFT_CLASS_MSG, iov, desc, count, peer, 0, 0, context);
}

/* An endpoint has one key, so a receive that is kept to that key takes from any sender. */
static WEFT_COLD ssize_t receive_by_key(struct fid_ep *ep, enum weft_class class,
					struct fi_msg_tagged msg, uint64_t flags, uint64_t known)
{
	if (flags & ~(known | IGNORED_RX_FLAGS | FI_AUTH_KEY) ||
	    !weft_ep(ep)->context->domain->keys_in_av)
		return -FI_EBADFLAGS;
	if (msg.addr != WEFT_AUTH_KEY_HANDLE && msg.addr != FI_ADDR_UNSPEC)
		return -FI_EINVAL;
	msg.addr = FI_ADDR_UNSPEC;
	return post_receive(ep, class, msg, flags & known);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	if (unlikely(!msg))
		return -FI_EINVAL;
	if (unlikely(flags & ~(MSG_RX_FLAGS | IGNORED_RX_FLAGS)))
		return receive_by_key(ep, WEFT_CLASS_MSG, with_no_tag(msg), flags, MSG_RX_FLAGS);
	return post_receive(ep, WEFT_CLASS_MSG, with_no_tag(msg), flags & MSG_RX_FLAGS);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			fi_addr_t peer, void *context)
{
	return send_buffer(ep, WEFT_CLASS_MSG, buffer, length, desc, peer, 0, context, 0,
			   weft_ep(ep)->send_flags);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, peer, 0, 0, context, 0 };

	return post_send(ep, WEFT_CLASS_MSG, msg, weft_ep(ep)->send_flags);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return msg ? send_with_flags(ep, WEFT_CLASS_MSG, with_no_tag(msg), flags) : -FI_EINVAL;
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer)
{
	return send_buffer(ep, WEFT_CLASS_MSG, buffer, length, NULL, peer, 0, NULL, 0,
			   weft_inject_flags(ep));
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			    uint64_t data, fi_addr_t peer, void *context)
{
	return send_buffer(ep, WEFT_CLASS_MSG, buffer, length, desc, peer, 0, context, data,
			   weft_ep(ep)->send_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer)
{
	return send_buffer(ep, WEFT_CLASS_MSG, buffer, length, NULL, peer, 0, NULL, data,
			   weft_inject_flags(ep) | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg weft_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc,
			   fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
{
	return receive_vector(ep, WEFT_CLASS_TAGGED, &(struct iovec){ buffer, length }, &desc, 1,
			      peer, tag, ignore, context);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
{
	return receive_vector(ep, WEFT_CLASS_TAGGED, iov, desc, count, peer, tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (unlikely(!msg || (flags & FI_CLAIM && !msg->context)))
		return -FI_EINVAL;
	if (unlikely((flags & (FI_DISCARD | FI_PEEK | FI_CLAIM)) == FI_DISCARD))
		return -FI_EBADFLAGS;
	if (unlikely(flags & ~(TAGGED_RX_FLAGS | IGNORED_RX_FLAGS)))
		return receive_by_key(ep, WEFT_CLASS_TAGGED, *msg, flags, TAGGED_RX_FLAGS);
	return post_receive(ep, WEFT_CLASS_TAGGED, *msg, flags & TAGGED_RX_FLAGS);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			   fi_addr_t peer, uint64_t tag, void *context)
{
	return send_buffer(ep, WEFT_CLASS_TAGGED, buffer, length, desc, peer, tag, context, 0,
			   weft_ep(ep)->send_flags);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t peer, uint64_t tag, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, peer, tag, 0, context, 0 };

	return post_send(ep, WEFT_CLASS_TAGGED, msg, weft_ep(ep)->send_flags);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return msg ? send_with_flags(ep, WEFT_CLASS_TAGGED, *msg, flags) : -FI_EINVAL;
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
			     uint64_t tag)
{
	return send_buffer(ep, WEFT_CLASS_TAGGED, buffer, length, NULL, peer, tag, NULL, 0,
			   weft_inject_flags(ep));
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			       uint64_t data, fi_addr_t peer, uint64_t tag, void *context)
{
	return send_buffer(ep, WEFT_CLASS_TAGGED, buffer, length, desc, peer, tag, context, data,
			   weft_ep(ep)->send_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buffer, size_t length,
				 uint64_t data, fi_addr_t peer, uint64_t tag)
{
	return send_buffer(ep, WEFT_CLASS_TAGGED, buffer, length, NULL, peer, tag, NULL, data,
			   weft_inject_flags(ep) | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged weft_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
