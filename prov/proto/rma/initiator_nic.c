#include "proto/core/op_pin.h"
#include "proto/core/order.h"
#include "initiator_nic.h"

void weft_nic_start(struct weft_op *op, const struct weft_choice *choice)
{
	op->is.rma.notifies = choice->notifies;
	op->is.rma.fenced = weft_needs_fence(op->peer, op->request.opcode);
	weft_op_start(op, WEFT_PATH_NIC);
	if (weft_op_counts(op))
		weft_count_path(op->peer, op->request.opcode, WEFT_PATH_NIC);
}

static inline void fill_atomic(struct weft_offload *offload, const struct weft_request *request)
{
	struct weft_word_update update = { .swap = request->compare.count };
	struct iovec result[WEFT_IOV_MAX] = { { 0 } };

	if (request->source.count)
		weft_buffers_read(&update.operand, &request->source, 0, sizeof(uint64_t));
	update.operand = weft_nic_operand(request->op, update.operand);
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

	if (unlikely(op->is.am_only))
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
	static const struct weft_error unanswered = {
		FI_EIO, "the operation was applied, but its result was lost on the way back"
	};
	struct weft_peer *peer = op->peer;

	if (op->is.unknown) {
		weft_op_finish(op, op->is.rma.unanswered ? unanswered : unknown);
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
	if (!op->is.get && op->request.flags & FI_INJECT)
		weft_op_note_pending_inject(op);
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

static bool only_reads(const struct weft_request *request)
{
	return request->opcode == WEFT_OP_READ ||
	       (request->opcode == WEFT_OP_FETCH && request->op == FI_ATOMIC_READ);
}

void weft_nic_interrupt(struct weft_peer *peer)
{
	struct weft_op *op = weft_list_first(&peer->active->queue, struct weft_op, node);

	if (op && op->is.path == WEFT_PATH_NIC)
		op->is.am_only = true;
}

/* The first in the queue chose the NIC behind this one, so it has to follow it off the NIC. */
static void leave_nic(struct weft_op *op)
{
	weft_nic_interrupt(op->peer);
	op->is.am_only = true;
}

static WEFT_COLD void note_failure(struct weft_op *op, enum weft_offload_status status)
{
	leave_nic(op);
	if (status == WEFT_OFFLOAD_NOT_DONE || only_reads(&op->request))
		op->is.not_done = true;
	else
		op->is.unknown = true;
	op->is.rma.unanswered = status == WEFT_OFFLOAD_UNANSWERED;
}

static inline void end_offload(struct weft_op *op)
{
	bool whole;

	if (--op->offloads || !op->is.left)
		return;
	if (weft_op_has_stamps(op) && !op->is.not_done && !op->is.unknown)
		op->is.not_done = !weft_op_check_stamps(op);
	whole = !op->is.not_done && !op->is.unknown && op->sent == op->request.length;
	if (likely(whole && !op->is.rma.notifies)) {
		weft_op_finish(op, WEFT_SUCCESS);
		return;
	}
	op->is.rma.placed = whole;
	fall_back(op);
}

/* A refused write starts again from its first byte, since its key may be another region's by now. */
void weft_offload_done(struct weft_peer *peer, struct weft_op *op, enum weft_offload_status status)
{
	peer->active->offloads--;
	if (unlikely(status != WEFT_OFFLOAD_DONE))
		note_failure(op, status);
	end_offload(op);
}

/* A write's offloads run in order, so what they miss is the end of what it has sent. */
void weft_offload_settled(struct weft_op *op, enum weft_offload_status status, size_t missing)
{
	if (status == WEFT_OFFLOAD_NOT_DONE && op->request.opcode == WEFT_OP_WRITE) {
		leave_nic(op);
		op->sent -= missing;
	} else if (status != WEFT_OFFLOAD_DONE) {
		note_failure(op, status);
	}
	end_offload(op);
}
