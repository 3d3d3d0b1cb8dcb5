/* The initiator's side of RMA and atomics on the NIC. */
#include <weft/base/iov.h>
#include "initiator_nic.h"
#include "proto/worker/schedule.h"

/* A write that the target must hear of takes a second round trip on the NIC. */
#define ANNOUNCED_MIN (32 << 10)

bool weft_offload_fits_atomic(const struct weft_op *op)
{
	const struct weft_request *request = &op->request;

	if (!op->peer->channel.conn->atomics || request->length != sizeof(uint64_t) ||
	    request->flags & FI_REMOTE_CQ_DATA)
		return false;
	if (weft_is_word_integer(request->datatype))
		return request->op == FI_SUM || request->op == FI_CSWAP ||
		       request->op == FI_ATOMIC_READ;
	return request->op == FI_ATOMIC_READ &&
	       weft_datatype_size(request->datatype) == sizeof(uint64_t);
}

enum weft_verdict weft_offload_verdict(struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	bool atomic = weft_opcode_is_atomic(request->opcode);
	const struct weft_remote_mr *mr;

	if (request->range_count != 1 || !request->length ||
	    (atomic && !weft_offload_fits_atomic(op)))
		return WEFT_USE_MESSAGE;

	mr = weft_map_get(&op->peer->active->rkeys, request->range->key);
	if (unlikely(!weft_description_allows(mr, request)))
		return weft_rkey_await(op) ? WEFT_WAIT : WEFT_USE_MESSAGE;
	if (atomic)
		return weft_iova_of(mr, request->range) % sizeof(uint64_t) ? WEFT_USE_MESSAGE :
									     WEFT_USE_NIC;
	op->is.notifies = weft_must_announce(mr, request);
	return op->is.notifies && request->length < ANNOUNCED_MIN ? WEFT_USE_MESSAGE : WEFT_USE_NIC;
}

static inline void *only_word(const struct weft_buffers *buffers)
{
	size_t offset = 0;

	return buffers->count ? buffers->iov[weft_iov_seek(buffers->iov, &offset)].iov_base : NULL;
}

static inline void fill_atomic(struct weft_offload *offload, const struct weft_request *request)
{
	const void *operand = only_word(&request->source), *compare = only_word(&request->compare);

	offload->kind = compare ? WEFT_OFFLOAD_SWAP : WEFT_OFFLOAD_ADD;
	offload->local = only_word(&request->result);
	offload->length = sizeof(uint64_t);
	offload->operand = 0;
	if (operand)
		memcpy(&offload->operand, operand, sizeof(uint64_t));
	if (compare)
		memcpy(&offload->compare, compare, sizeof(uint64_t));
}

/* The next contiguous part: all of a pinned buffer, or as much as the link copies at once. */
static inline void fill_transfer(struct weft_offload *offload, struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	struct weft_channel *channel = &op->peer->channel;
	bool reads = request->opcode == WEFT_OP_READ;
	const struct weft_buffers *buffers = reads ? &request->result : &request->source;
	unsigned int access = reads ? WEFT_PIN_LOCAL_WRITE : 0;
	size_t offset = op->sent, index = weft_iov_seek(buffers->iov, &offset);
	size_t length = weft_min(buffers->iov[index].iov_len - offset, request->length - op->sent);

	offload->kind = reads ? WEFT_OFFLOAD_READ : WEFT_OFFLOAD_WRITE;
	offload->local = (char *)buffers->iov[index].iov_base + offset;
	offload->pin = NULL;
	if (reads || !(request->flags & FI_INJECT))
		offload->pin = weft_region_pin(buffers->region[index], op->peer->worker->md,
					       offload->local, length, access);
	if (!offload->pin && length > weft_channel_max_payload(channel))
		offload->pin = weft_op_pin(op, offload->local, length, access);
	offload->length = weft_min(length, offload->pin ? channel->conn->max_offload :
							  weft_channel_max_payload(channel));
}

static inline unsigned int last_flags(const struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	struct weft_ep_state *ep = op->peer->ep;

	if (request->result.count || op->is.notifies)
		return WEFT_SIGNALED;
	return weft_modify_flags(ep, request->flags, weft_request_is_counted(ep, request)) |
	       (op->pin.handle ? WEFT_SIGNALED : 0);
}

/* The rkey may have been revoked since the last part. */
static inline bool find_target(struct weft_offload *offload, const struct weft_op *op)
{
	const struct weft_remote_mr *mr;

	if (unlikely(op->is.not_done || op->is.unknown || !weft_peer_may_offload(op->peer)))
		return false;
	if (op->is.get) {
		offload->iova = op->get.iova + op->sent;
		offload->rkey = op->get.rkey;
		return true;
	}
	mr = weft_map_get(&op->peer->active->rkeys, op->request.range->key);
	if (unlikely(!weft_description_allows(mr, &op->request)))
		return false;
	offload->iova = weft_iova_of(mr, op->request.range) + op->sent;
	offload->rkey = mr->rkey;
	return true;
}

static inline void count_use(const struct weft_op *op)
{
	struct weft_remote_mr *mr = weft_map_get(&op->peer->active->rkeys, op->request.range->key);

	mr->uses++;
}

/* For an operation with no offload in flight that the NIC has not finished. */
static void fall_back(struct weft_op *op)
{
	static const struct weft_error unknown = {
		FI_EIO, "the connection broke, and the operation may or may not have taken effect"
	};
	struct weft_peer *peer = op->peer;

	if (op->is.unknown) {
		weft_op_finish(op, unknown);
		return;
	}
	if (op->is.not_done)
		op->sent = 0;
	op->received = op->request.result.count ? op->sent : 0;
	op->is.am_only = true;
	op->is.fast = false;
	weft_op_unstart(op);
	if (op->is.left)
		weft_list_move_tail(op->is.get ? &peer->active->gets : &peer->active->retry,
				    &op->node);
	op->is.left = false;
	weft_peer_add_backlog(peer);
}

enum weft_step weft_nic_emit(struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	struct weft_peer *peer = op->peer;
	struct weft_offload offload;

	offload.cookie = op;
	do {
		if (unlikely(!find_target(&offload, op))) {
			if (op->offloads) {
				weft_channel_force_signal(&peer->channel);
				return WEFT_STEP_BLOCKED;
			}
			fall_back(op);
			return WEFT_STEP_YIELD;
		}
		if (weft_opcode_is_atomic(request->opcode))
			fill_atomic(&offload, request);
		else
			fill_transfer(&offload, op);
		offload.flags = op->is.fenced ? WEFT_FENCED : 0;
		if (op->sent + offload.length == request->length)
			offload.flags |= last_flags(op);

		if (!weft_channel_offload(&peer->channel, &offload))
			return WEFT_STEP_BLOCKED;
		if (weft_opcode_is_atomic(request->opcode))
			count_use(op);
		op->is.fenced = false;
		op->offloads++;
		peer->active->offloads++;
		op->sent += offload.length;
	} while (op->sent < request->length);
	return weft_op_leave(op);
}

static WEFT_NOINLINE void note_fate(struct weft_peer *peer, struct weft_op *op,
				    enum weft_offload_status fate)
{
	if (unlikely(fate != WEFT_OFFLOAD_DONE)) {
		struct weft_op *next = weft_list_first(&peer->active->queue, struct weft_op, node);

		/* It chose the NIC behind operations that now go as messages, so it chooses again. */
		if (next && next->is.path == WEFT_PATH_NIC)
			next->is.not_done = true;
		op->is.not_done |= fate == WEFT_OFFLOAD_NOT_DONE;
		op->is.unknown |= fate == WEFT_OFFLOAD_UNKNOWN;
		/* Any of them may be stale, and each that is would break the connection again. */
		weft_rkey_cache_clear(peer);
	}
	if (--op->offloads || !op->is.left)
		return;

	if (likely(!op->is.not_done && !op->is.unknown && !op->is.notifies)) {
		weft_op_finish(op, WEFT_SUCCESS);
		return;
	}
	op->is.placed = !op->is.not_done;
	fall_back(op);
}

void weft_offload_done(struct weft_channel *channel, void *cookie, enum weft_offload_status fate)
{
	struct weft_peer *peer = weft_peer_of(channel);
	struct weft_op *op = cookie;

	peer->active->offloads--;
	if (likely(op->is.fast && fate == WEFT_OFFLOAD_DONE))
		weft_op_succeed(op, peer, WEFT_PATH_NIC, op->request.opcode);
	else
		note_fate(peer, op, fate);
}
