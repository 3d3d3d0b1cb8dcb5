#include "proto/core/op_pin.h"
#include "proto/core/order.h"
#include "initiator_nic.h"

void weft_nic_start(struct weft_op *op, const struct weft_choice *choice)
{
	op->is.rma.notifies = choice->notifies;
	op->is.rma.fenced = weft_needs_fence(op->peer, op->request.opcode);
	weft_op_start(op, WEFT_PATH_NIC);
	weft_count_path(op->peer, op->request.opcode, WEFT_PATH_NIC);
}

static inline void fill_atomic(struct weft_offload *offload, const struct weft_request *request)
{
	struct weft_word_update update = { .swap = request->compare.count };
	struct iovec result[WEFT_IOV_MAX] = { { 0 } };

	if (request->source.count)
		weft_buffers_read(&update.operand, &request->source, 0, sizeof(uint64_t));
	if (update.swap)
		weft_buffers_read(&update.compare, &request->compare, 0, sizeof(uint64_t));
	if (request->result.count)
		weft_buffers_slice(result, &request->result, 0, sizeof(uint64_t));
	weft_offload_atomic(offload, update, result->iov_base);
}

/* The next contiguous part: all of a pinned buffer, or as much as the link copies. False while it waits for a pin. */
static inline bool fill_transfer(struct weft_offload *offload, struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	const struct weft_buffers *buffers =
		request->opcode == WEFT_OP_READ ? &request->result : &request->source;
	struct weft_channel *channel = &op->peer->channel;
	size_t offset = op->sent, index = weft_iov_seek(buffers->iov, &offset);
	size_t most = weft_channel_max_offload_copy(channel);
	struct iovec local = { (char *)buffers->iov[index].iov_base + offset,
			       weft_min(buffers->iov[index].iov_len - offset,
					request->length - op->sent) };

	weft_offload_transfer(offload, op->peer, request->opcode, request->flags, local,
			      buffers->region[index]);
	if (!offload->pin) {
		struct weft_found_pin found =
			weft_op_pin(op, index, &local, weft_offload_pin_access(request->opcode));

		if (found.later)
			return false;
		offload->pin = found.pin;
	}
	offload->length = weft_min(local.iov_len, offload->pin ? channel->conn->max_offload : most);
	return true;
}

static inline unsigned int last_flags(const struct weft_op *op)
{
	const struct weft_request *request = &op->request;

	if (op->is.rma.notifies)
		return WEFT_SIGNALED;
	return weft_offload_last_flags(op->peer->ep, request->opcode, request->flags,
				       request->counter) |
	       (op->is.pinned ? WEFT_SIGNALED : 0);
}

/* False if it has to leave the NIC: the rkey may have been revoked since the last part. */
static inline bool find_target(const struct weft_op *op, struct weft_choice *choice,
			       struct weft_rkey *target)
{
	unsigned int caps = weft_channel_caps(&op->peer->channel);

	if (unlikely(op->is.not_done || op->is.unknown))
		return false;
	if (op->is.get) {
		*choice = (struct weft_choice){ 0 };
		*target = op->remote;
		return weft_op_remote_is_valid(op) && weft_peer_may_offload(op->peer, caps);
	}
	*choice = weft_choose_path(op->peer, caps, weft_access_attr_of(&op->request));
	if (unlikely(choice->path != WEFT_PATH_NIC))
		return false;
	*target = weft_rkey_at(choice->mr, op->request.range->address);
	return true;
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
	if (op->is.not_done || (weft_op_has_stamps(op) && !op->is.rma.placed))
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
	struct weft_choice choice;
	struct weft_rkey start;

	if (unlikely(!find_target(op, &choice, &start))) {
		if (op->offloads) {
			weft_channel_force_signal(&peer->channel);
			return WEFT_STEP_BLOCKED;
		}
		fall_back(op);
		return WEFT_STEP_YIELD;
	}
	offload.cookie = op;
	do {
		if (weft_opcode_is_atomic(request->opcode))
			fill_atomic(&offload, request);
		else if (!fill_transfer(&offload, op))
			return WEFT_STEP_BLOCKED;
		offload.flags = op->is.rma.fenced ? WEFT_FENCED : 0;
		if (op->sent + offload.length == request->length)
			offload.flags |= last_flags(op);
		if (!weft_offload_post(peer, &offload,
				       (struct weft_rkey){ start.iova + op->sent, start.rkey },
				       weft_opcode_is_atomic(request->opcode) ? choice.mr : NULL))
			return WEFT_STEP_BLOCKED;
		op->is.rma.fenced = false;
		op->offloads++;
		op->sent += offload.length;
	} while (op->sent < request->length);
	return weft_op_leave(op);
}

void weft_offload_done(struct weft_peer *peer, struct weft_op *op, enum weft_offload_status status)
{
	peer->active->offloads--;
	if (unlikely(status != WEFT_OFFLOAD_DONE)) {
		struct weft_op *next = weft_list_first(&peer->active->queue, struct weft_op, node);

		/* It chose the NIC behind operations that now go as messages, so it chooses again. */
		if (next && next->is.path == WEFT_PATH_NIC)
			next->is.not_done = true;
		op->is.rma.in_doubt |= status == WEFT_OFFLOAD_IN_DOUBT;
		op->is.not_done |= status != WEFT_OFFLOAD_UNKNOWN;
		op->is.unknown |= status == WEFT_OFFLOAD_UNKNOWN;
		/* Any of them may be stale, and each that is would break the connection again. */
		weft_rkey_cache_clear(peer);
	}
	if (--op->offloads || !op->is.left)
		return;

	if (weft_op_has_stamps(op) && !op->is.not_done && !op->is.unknown)
		op->is.not_done = !weft_op_check_stamps(op);
	if (likely(!op->is.not_done && !op->is.unknown && !op->is.rma.notifies)) {
		weft_op_finish(op, WEFT_SUCCESS);
		return;
	}
	op->is.rma.placed = !op->is.not_done;
	fall_back(op);
}

bool weft_nic_settle_doubt(struct weft_op *op)
{
	static const struct weft_error passed = {
		FI_EIO,
		"an earlier read was refused, and the operation may or may not have taken effect"
	};

	op->is.rma.in_doubt = false;
	if (weft_channel_doubt_is_cleared(&op->peer->channel))
		return false;
	weft_op_finish(op, passed);
	return true;
}
