/* The calls of fi_atomic(3). */
#include <weft/proto/kernels.h>
#include "post.h"

/* A list of elements as the caller gives it. */
struct elements {
	const struct fi_ioc *ioc;
	void **desc;
	size_t count;
};

struct args {
	enum weft_atomic_family family;
	struct elements result, compare; /* where the family has them */
	uint64_t flags;
};

static const enum weft_opcode opcodes[] = {
	[WEFT_FAMILY_PLAIN] = WEFT_OP_ATOMIC,
	[WEFT_FAMILY_FETCH] = WEFT_OP_FETCH,
	[WEFT_FAMILY_COMPARE] = WEFT_OP_COMPARE,
};

/* A count that would overflow becomes a length that every check refuses. */
WEFT_INLINE size_t bytes_of(size_t count, size_t size)
{
	return count <= WEFT_ATOMIC_BYTES_MAX ? count * size : SIZE_MAX;
}

/* Returns their total length in bytes, or an error. */
WEFT_INLINE ssize_t set_elements(struct weft_buffers *buffers, struct elements list, size_t size)
{
	size_t total = 0;

	if (unlikely(!weft_list_fits(list.ioc, list.count)))
		return -FI_EINVAL;
	for (size_t i = 0; i < list.count; i++) {
		size_t length = bytes_of(list.ioc[i].count, size);
		int err = weft_buffer_set(buffers, i, list.ioc[i].addr, length, list.desc);

		if (unlikely(err))
			return err;
		total += length;
	}
	buffers->count = list.count;
	return (ssize_t)total;
}

/* Returns the length that all lists in use have, or an error. */
WEFT_INLINE ssize_t set_lists(struct weft_request *request, const struct fi_msg_atomic *msg,
			      const struct args *args, size_t size)
{
	struct elements source = { msg->msg_iov, msg->desc, msg->iov_count };
	ssize_t length, other;

	if (args->family == WEFT_FAMILY_PLAIN)
		return set_elements(&request->source, source, size);

	length = set_elements(&request->result, args->result, size);
	if (unlikely(length < 0))
		return length;
	if (args->family == WEFT_FAMILY_FETCH && msg->op == FI_ATOMIC_READ) {
		request->flags &= ~FI_INJECT;
		return length;
	}
	other = set_elements(&request->source, source, size);
	if (args->family == WEFT_FAMILY_COMPARE && other == length)
		other = set_elements(&request->compare, args->compare, size);
	return likely(other == length) || other < 0 ? other : -FI_EINVAL;
}

/* Unless the caller listed the ranges, the one in msg is as long as the buffers are. */
static WEFT_NOINLINE ssize_t post_general(struct fid_ep *ep, const struct fi_msg_atomic *msg,
					  bool listed, const struct args *args)
{
	size_t size, uncovered;
	struct weft_request request;
	ssize_t length;

	if (unlikely(!weft_kernel_find(args->family, msg->datatype, msg->op)))
		return -FI_EOPNOTSUPP;
	size = weft_datatype_size(msg->datatype);
	weft_request_begin(&request, opcodes[args->family], args->flags, msg->context, msg->data);
	request.datatype = (uint8_t)msg->datatype;
	request.op = (uint8_t)msg->op;
	length = set_lists(&request, msg, args, size);
	if (unlikely(length < 0))
		return length;
	request.length = (size_t)length;

	if (unlikely(!msg->rma_iov_count || !weft_list_fits(msg->rma_iov, msg->rma_iov_count)))
		return -FI_EINVAL;
	uncovered = request.length;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_ioc *range = &msg->rma_iov[i];
		size_t part = listed ? bytes_of(range->count, size) : uncovered;

		weft_range_add(&request, range->addr, part, range->key, &uncovered);
	}
	if (unlikely(uncovered))
		return -FI_EINVAL;
	return weft_request_submit(ep, &request, WEFT_CLASS_ATOMIC, msg->addr);
}

struct buffer {
	const void *base;
	void *desc;
};

/* The arguments of an atomic whose lists have one buffer each. */
struct buffers {
	struct buffer source, result, compare; /* the last two where the family has them */
};

WEFT_INLINE bool is_small(struct fid_ep *ep, enum weft_atomic_family family, struct buffers buffers,
			  enum fi_datatype datatype, enum fi_op op, uint64_t flags)
{
	return likely(weft_is_word_op(family, datatype, op)) && likely(buffers.source.base) &&
	       likely(family == WEFT_FAMILY_PLAIN || buffers.result.base) &&
	       likely(family != WEFT_FAMILY_COMPARE || buffers.compare.base) &&
	       weft_is_small(ep, opcodes[family], WEFT_CLASS_ATOMIC, flags, sizeof(uint64_t),
			     buffers.source.desc || buffers.result.desc || buffers.compare.desc);
}

WEFT_INLINE void fill_small(struct weft_small_request *small, enum weft_atomic_family family,
			    struct buffers buffers, uint64_t address, uint64_t key, void *context,
			    uint64_t flags)
{
	small->flags = flags;
	small->context = context;
	small->buffer = (void *)buffers.source.base;
	small->address = address;
	small->key = key;
	if (family != WEFT_FAMILY_PLAIN)
		small->result = (void *)buffers.result.base;
	if (family == WEFT_FAMILY_COMPARE)
		small->compare = (void *)buffers.compare.base;
}

/* Its base is NULL unless the list is one element. */
WEFT_INLINE struct buffer only_element(struct elements list)
{
	if (list.count != 1 || !list.ioc || list.ioc->count != 1)
		return (struct buffer){ 0 };
	return (struct buffer){ list.ioc->addr, list.desc ? *list.desc : NULL };
}

WEFT_INLINE ssize_t post(struct fid_ep *ep, const struct fi_msg_atomic *msg, bool listed,
			 const struct args *args)
{
	/* FI_ATOMIC_READ need not have a source to look at. */
	struct elements source = { msg->msg_iov, msg->desc,
				   msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count };
	struct buffers buffers = { only_element(source), only_element(args->result),
				   only_element(args->compare) };
	const struct fi_rma_ioc *range = msg->rma_iov;
	struct args copy;

	if (likely(msg->rma_iov_count == 1 && range && (!listed || range->count) &&
		   is_small(ep, args->family, buffers, msg->datatype, msg->op, args->flags))) {
		struct weft_small_request small;

		fill_small(&small, args->family, buffers, range->addr, range->key, msg->context,
			   args->flags);
		return weft_small_submit(ep, opcodes[args->family], &small, msg->addr);
	}
	/* A copy, so that the fast path can keep the arguments in registers. */
	copy = *args;
	return post_general(ep, msg, listed, &copy);
}

static WEFT_NOINLINE ssize_t post_vector(struct fid_ep *ep, struct elements source, fi_addr_t peer,
					 uint64_t address, uint64_t key, enum fi_datatype datatype,
					 enum fi_op op, void *context, const struct args *args)
{
	struct fi_rma_ioc range = { .addr = address, .key = key };
	struct fi_msg_atomic msg = { source.ioc, source.desc, source.count, peer,    &range,
				     1,		 datatype,    op,	    context, 0 };

	return post(ep, &msg, false, args);
}

WEFT_INLINE ssize_t post_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg, struct args *args)
{
	if (unlikely(!msg))
		return -FI_EINVAL;
	if (unlikely(!weft_tx_flags_are_known(args->flags)))
		return -FI_EBADFLAGS;
	args->flags &= WEFT_TX_FLAGS;
	return post(ep, msg, true, args);
}

/* The arguments of a call with one buffer in each list. They lie in memory before they are checked. */
struct call {
	struct weft_small_request small; /* its dest is the caller's address */
	void *descs[3];			 /* of the source, the result and the compare value */
	size_t count;
	enum fi_datatype datatype;
	enum fi_op op;
};

static WEFT_NOINLINE ssize_t post_call(struct fid_ep *ep, enum weft_atomic_family family,
				       struct call *call)
{
	const struct weft_small_request *small = &call->small;
	struct fi_ioc source = { small->buffer, call->count }, result = { NULL, call->count },
		      compare = result;
	struct args args = { family,
			     { &result, &call->descs[1], 1 },
			     { &compare, &call->descs[2], 1 },
			     small->flags };

	if (family != WEFT_FAMILY_PLAIN)
		result.addr = small->result;
	if (family == WEFT_FAMILY_COMPARE)
		compare.addr = small->compare;
	return post_vector(ep, (struct elements){ &source, call->descs, 1 }, small->dest,
			   small->address, small->key, call->datatype, call->op, small->context,
			   &args);
}

WEFT_INLINE ssize_t post_buffers(struct fid_ep *ep, enum weft_atomic_family family,
				 struct buffers buffers, size_t count, fi_addr_t peer,
				 uint64_t address, uint64_t key, enum fi_datatype datatype,
				 enum fi_op op, void *context, uint64_t flags)
{
	struct call call;

	fill_small(&call.small, family, buffers, address, key, context, flags);
	if (likely(count == 1 && is_small(ep, family, buffers, datatype, op, flags)))
		return weft_small_submit(ep, opcodes[family], &call.small, peer);
	call.small.dest = peer;
	call.descs[0] = buffers.source.desc;
	call.descs[1] = buffers.result.desc;
	call.descs[2] = buffers.compare.desc;
	call.count = count;
	call.datatype = datatype;
	call.op = op;
	return post_call(ep, family, &call);
}

static ssize_t plain(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
		     fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
		     enum fi_op op, void *context)
{
	struct buffers buffers = { .source = { buffer, desc } };

	return post_buffers(ep, WEFT_FAMILY_PLAIN, buffers, count, peer, address, key, datatype, op,
			    context, weft_tx_flags(ep));
}

static ssize_t plain_vector(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc, size_t count,
			    fi_addr_t peer, uint64_t address, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct args args = { WEFT_FAMILY_PLAIN, .flags = weft_tx_flags(ep) };

	return post_vector(ep, (struct elements){ ioc, desc, count }, peer, address, key, datatype,
			   op, context, &args);
}

static ssize_t plain_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	struct args args = { WEFT_FAMILY_PLAIN, .flags = flags };

	return post_msg(ep, msg, &args);
}

static ssize_t plain_inject(struct fid_ep *ep, const void *buffer, size_t count, fi_addr_t peer,
			    uint64_t address, uint64_t key, enum fi_datatype datatype,
			    enum fi_op op)
{
	struct buffers buffers = { .source = { buffer, NULL } };

	return post_buffers(ep, WEFT_FAMILY_PLAIN, buffers, count, peer, address, key, datatype, op,
			    NULL, weft_inject_flags(ep));
}

static ssize_t fetch(struct fid_ep *ep, const void *buffer, size_t count, void *desc, void *result,
		     void *result_desc, fi_addr_t peer, uint64_t address, uint64_t key,
		     enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct buffers buffers = { .source = { buffer, desc }, .result = { result, result_desc } };

	return post_buffers(ep, WEFT_FAMILY_FETCH, buffers, count, peer, address, key, datatype, op,
			    context, weft_tx_flags(ep));
}

static ssize_t fetch_vector(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc, size_t count,
			    struct fi_ioc *results, void **result_desc, size_t result_count,
			    fi_addr_t peer, uint64_t address, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct elements result = { results, result_desc, result_count };
	struct args args = { WEFT_FAMILY_FETCH, result, .flags = weft_tx_flags(ep) };

	return post_vector(ep, (struct elements){ ioc, desc, count }, peer, address, key, datatype,
			   op, context, &args);
}

static ssize_t fetch_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg, struct fi_ioc *results,
			 void **result_desc, size_t result_count, uint64_t flags)
{
	struct elements result = { results, result_desc, result_count };
	struct args args = { WEFT_FAMILY_FETCH, result, .flags = flags };

	return post_msg(ep, msg, &args);
}

static ssize_t compare(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
		       const void *expected, void *expected_desc, void *result, void *result_desc,
		       fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
		       enum fi_op op, void *context)
{
	struct buffers buffers = { { buffer, desc },
				   { result, result_desc },
				   { expected, expected_desc } };

	return post_buffers(ep, WEFT_FAMILY_COMPARE, buffers, count, peer, address, key, datatype,
			    op, context, weft_tx_flags(ep));
}

static ssize_t compare_vector(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc,
			      size_t count, const struct fi_ioc *expected, void **expected_desc,
			      size_t expected_count, struct fi_ioc *results, void **result_desc,
			      size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
			      enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct args args = { WEFT_FAMILY_COMPARE,
			     { results, result_desc, result_count },
			     { expected, expected_desc, expected_count },
			     weft_tx_flags(ep) };

	return post_vector(ep, (struct elements){ ioc, desc, count }, peer, address, key, datatype,
			   op, context, &args);
}

static ssize_t compare_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
			   const struct fi_ioc *expected, void **expected_desc,
			   size_t expected_count, struct fi_ioc *results, void **result_desc,
			   size_t result_count, uint64_t flags)
{
	struct args args = { WEFT_FAMILY_COMPARE,
			     { results, result_desc, result_count },
			     { expected, expected_desc, expected_count },
			     flags };

	return post_msg(ep, msg, &args);
}

static int count_limit(const struct weft_options *options, enum weft_atomic_family family,
		       enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	if (!weft_kernel_find(family, datatype, op))
		return -FI_EOPNOTSUPP;
	if (count)
		*count = options->size_max[WEFT_CLASS_ATOMIC] / weft_datatype_size(datatype);
	return 0;
}

/*
 * MPICH 5 looks operations up under the wrong numbers, and uses no atomics unless pairs such as a
 * comparing FI_MIN are valid. It never posts those. It takes long double for a float of 128 bits.
 */
static int valid(struct fid_ep *ep, enum weft_atomic_family family, enum fi_datatype datatype,
		 enum fi_op op, size_t *count)
{
	const struct weft_context *context = weft_ep(ep)->context;

	if (context->domain->settings.mpich_quirks && datatype != FI_LONG_DOUBLE)
		family = weft_op_compares(op) ? WEFT_FAMILY_COMPARE : WEFT_FAMILY_FETCH;
	return count_limit(&context->options, family, datatype, op, count);
}

static int plain_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, WEFT_FAMILY_PLAIN, datatype, op, count);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, WEFT_FAMILY_FETCH, datatype, op, count);
}

static int compare_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, WEFT_FAMILY_COMPARE, datatype, op, count);
}

int weft_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags)
{
	enum weft_atomic_family family = WEFT_FAMILY_PLAIN;
	int err;

	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags == FI_FETCH_ATOMIC)
		family = WEFT_FAMILY_FETCH;
	else if (flags == FI_COMPARE_ATOMIC)
		family = WEFT_FAMILY_COMPARE;
	else if (flags)
		return -FI_EBADFLAGS;

	err = count_limit(&weft_default_options, family, datatype, op, attr ? &attr->count : NULL);
	if (!err && attr)
		attr->size = weft_datatype_size(datatype);
	return err;
}

struct fi_ops_atomic weft_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = plain,
	.writev = plain_vector,
	.writemsg = plain_msg,
	.inject = plain_inject,
	.readwrite = fetch,
	.readwritev = fetch_vector,
	.readwritemsg = fetch_msg,
	.compwrite = compare,
	.compwritev = compare_vector,
	.compwritemsg = compare_msg,
	.writevalid = plain_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
