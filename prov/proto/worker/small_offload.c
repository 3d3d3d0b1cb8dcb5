#include "proto/rma/doubt.h"
#include "proto/rma/initiator_nic.h"
#include "small_offload.h"

/* Undoes weft_small_keep(), which has the one pointer to the caller's memory in the source list. */
static struct weft_small_request kept_request(struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	struct weft_small_request small = {
		.flags = request->flags,
		.context = request->context,
		.address = request->range->address,
		.key = request->range->key,
	};

	if (weft_opcode_is_atomic(request->opcode)) {
		small.buffer = &op->small_copy[0];
		small.compare = &op->small_copy[1];
		small.result = request->source.iov->iov_base;
	} else {
		small.buffer = request->source.iov->iov_base;
		small.length = request->length;
	}
	return small;
}

static void fill_in(struct weft_op *op)
{
	struct weft_small_request small = kept_request(op);

	weft_small_outline(&op->request, &small, op->request.opcode);
	weft_small_detail(&op->request, &small, op->request.opcode);
	op->is.fast = false;
	op->offloads = 1;
	op->sent = op->request.length;
	op->received = 0;
	op->mark = 0;
}

static WEFT_COLD void take_unusual(struct weft_peer *peer, struct weft_op *op,
				   enum weft_offload_status status)
{
	if (op->is.fast)
		fill_in(op);
	weft_offload_done(peer, op, status);
}

#define DEFINE_FINISH(name, opcode)                                   \
	static void name(struct weft_peer *peer, struct weft_op *op)  \
	{                                                             \
		peer->active->offloads--;                             \
		weft_op_finish_fast(op, peer, WEFT_PATH_NIC, opcode); \
	}

DEFINE_FINISH(finish_write, WEFT_OP_WRITE)
DEFINE_FINISH(finish_read, WEFT_OP_READ)
DEFINE_FINISH(finish_add, WEFT_OP_ATOMIC)
DEFINE_FINISH(finish_fetch, WEFT_OP_FETCH)

void weft_offload_arrived(struct weft_channel *channel, void *cookie,
			  enum weft_offload_status status)
{
	static void (*const finish[])(struct weft_peer * peer, struct weft_op * op) = {
		[WEFT_OP_WRITE] = finish_write,	  [WEFT_OP_READ] = finish_read,
		[WEFT_OP_ATOMIC] = finish_add,	  [WEFT_OP_FETCH] = finish_fetch,
		[WEFT_OP_COMPARE] = finish_fetch,
	};
	struct weft_peer *peer = weft_peer_of(channel);
	struct weft_op *op = cookie;

	if (unlikely(status != WEFT_OFFLOAD_DONE || weft_op_notifies(op)))
		take_unusual(peer, op, status);
	else if (op->is.fast)
		finish[op->request.opcode](peer, op);
	else
		weft_offload_done(peer, op, status);
}

void weft_offload_in_doubt(struct weft_channel *channel, void *cookie,
			   const struct weft_doubt *doubt)
{
	struct weft_peer *peer = weft_peer_of(channel);
	struct weft_op *op = cookie;

	if (op->is.fast)
		fill_in(op);
	peer->active->offloads--;
	weft_doubt_add(op, doubt);
}
