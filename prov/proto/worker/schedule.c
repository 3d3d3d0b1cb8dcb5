/* Starting the operations that wait in a peer's lists, each on its path. */
#include "proto/core/order.h"
#include "schedule.h"
#include "proto/msg/send.h"

/* A stream that began as messages pauses after this many, so that it gets back to the NIC. */
enum {
	FOLLOWERS_MAX = 64
};

static inline void start(struct weft_op *op, enum weft_path path)
{
	enum weft_opcode opcode = op->request.opcode;

	weft_op_start(op, path);
	if (!weft_opcode_is_send(opcode) && !op->is.placed)
		weft_count_path(op->peer->worker, opcode, path);
}

static inline bool pass_fence(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	const uint32_t *messages = peer->active->started[WEFT_PATH_AM];
	uint32_t forsaken =
		peer->active->ignores_sends ? messages[WEFT_OP_SEND] + messages[WEFT_OP_TSEND] : 0;

	if (peer->active->unfinished != forsaken)
		return false;
	peer->sends_fenced = peer->sends;
	/* Earlier sends have completed at their own level, and must meet this one's. */
	op->is.after_matches = !forsaken && weft_opcode_is_send(op->request.opcode) &&
			       op->request.flags & FI_MATCH_COMPLETE;
	op->request.flags &= ~FI_FENCE;
	return true;
}

static inline enum weft_verdict choose_path(struct weft_op *op)
{
	if (weft_opcode_is_send(op->request.opcode) || op->is.am_only)
		return WEFT_USE_MESSAGE;
	if (weft_channel_is_neighbour(&op->peer->channel))
		return weft_visit_verdict(op);
	return weft_peer_may_offload(op->peer) ? weft_offload_verdict(op) : WEFT_USE_MESSAGE;
}

/* On a neighbour, starting may be all that it takes. */
static inline bool try_start(struct weft_op *op)
{
	enum weft_opcode opcode = op->request.opcode;
	struct weft_peer *peer = op->peer;
	enum weft_verdict verdict;

	if (unlikely(op->request.flags & FI_FENCE) && !pass_fence(op))
		return false;
	verdict = choose_path(op);
	if (verdict == WEFT_WAIT)
		return false;

	if (verdict == WEFT_USE_NIC && !weft_behind_messages(peer, opcode)) {
		op->is.fenced = weft_needs_fence(peer, opcode);
		peer->active->followers = 0;
		start(op, WEFT_PATH_NIC);
		return true;
	}
	if (verdict == WEFT_USE_CPU && !weft_behind_messages(peer, opcode)) {
		peer->active->followers = 0;
		if (weft_visit_for(op))
			return true;
		if (op->is.stalled)
			return false;
		start(op, WEFT_PATH_AM);
		return true;
	}
	if (verdict != WEFT_USE_MESSAGE && peer->active->followers >= FOLLOWERS_MAX &&
	    weft_ahead(peer, opcode, WEFT_PATH_AM))
		return false;
	if (!weft_message_may_start(peer, opcode))
		return false;
	peer->active->followers = verdict != WEFT_USE_MESSAGE ? peer->active->followers + 1 : 0;
	start(op, WEFT_PATH_AM);
	return true;
}

enum weft_step weft_op_step(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	if (unlikely(!peer->channel.up))
		return WEFT_STEP_BLOCKED;
	if (!op->is.path && !try_start(op)) {
		weft_channel_force_signal(&peer->channel);
		return WEFT_STEP_BLOCKED;
	}
	if (!op->peer)
		return WEFT_STEP_DONE;
	if (op->is.path == WEFT_PATH_NIC)
		return weft_nic_emit(op);
	return weft_opcode_is_send(op->request.opcode) ? weft_send_emit(op) : weft_am_emit(op);
}

/* These are older than all that is queued or on the NIC, so none of that holds them up. */
static enum weft_step step_again(struct weft_op *op)
{
	if (!op->peer->channel.up)
		return WEFT_STEP_BLOCKED;
	if (!op->is.path) {
		if (weft_behind_streamed_read(op->peer, op->request.opcode))
			return WEFT_STEP_BLOCKED;
		start(op, WEFT_PATH_AM);
	}
	return weft_am_emit(op);
}

bool weft_ops_drain(struct weft_peer *peer)
{
	enum weft_step result = WEFT_STEP_DONE;
	bool moved = false;

	while (result == WEFT_STEP_DONE) {
		struct weft_op *queued =
			weft_list_first(&peer->active->queue, struct weft_op, node);
		struct weft_op *retry = weft_list_first(&peer->active->retry, struct weft_op, node);

		/* The fragments of two accesses never mix. */
		if (retry && !(queued && queued->is.path == WEFT_PATH_AM))
			result = step_again(retry);
		else if (queued)
			result = weft_op_step(queued);
		else
			break;
		moved |= result != WEFT_STEP_BLOCKED;
	}
	return moved;
}
