/* Starting the operations that wait in a peer's lists, each on its path. */
#include "order.h"
#include "schedule.h"
#include "send.h"

/* A stream that began as messages pauses after this many, so that it gets back to the NIC. */
enum {
	FOLLOWERS_MAX = 64
};

static inline void start(struct weft_op *op, enum weft_path path)
{
	enum weft_verb verb = op->request.verb;

	weft_op_start(op, path);
	if (!weft_verb_is_send(verb) && !op->is.placed)
		weft_count_path(op->peer->transport, verb, path);
}

static inline bool pass_fence(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	const uint32_t *messages = peer->busy->started[WEFT_PATH_MESSAGE];
	uint32_t forsaken =
		peer->busy->forsakes_sends ? messages[WEFT_SEND] + messages[WEFT_SEND_TAGGED] : 0;

	if (peer->busy->unfinished != forsaken)
		return false;
	peer->sends_fenced = peer->sends;
	/* Earlier sends have completed at their own level, and must meet this one's. */
	op->is.after_matches = !forsaken && weft_verb_is_send(op->request.verb) &&
			       op->request.flags & FI_MATCH_COMPLETE;
	op->request.flags &= ~FI_FENCE;
	return true;
}

static inline enum weft_verdict choose_path(struct weft_op *op)
{
	if (weft_verb_is_send(op->request.verb) || op->is.by_message)
		return WEFT_USE_MESSAGE;
	if (weft_channel_is_neighbour(&op->peer->channel))
		return weft_visit_verdict(op);
	return weft_peer_may_offload(op->peer) ? weft_offload_verdict(op) : WEFT_USE_MESSAGE;
}

/* On a neighbour, starting may be all that it takes. */
static inline bool try_start(struct weft_op *op)
{
	enum weft_verb verb = op->request.verb;
	struct weft_peer *peer = op->peer;
	enum weft_verdict verdict;

	if (unlikely(op->request.flags & FI_FENCE) && !pass_fence(op))
		return false;
	verdict = choose_path(op);
	if (verdict == WEFT_WAIT)
		return false;

	if (verdict == WEFT_USE_NIC && !weft_behind_messages(peer, verb)) {
		op->is.fenced = weft_needs_fence(peer, verb);
		peer->busy->followers = 0;
		start(op, WEFT_PATH_NIC);
		return true;
	}
	if (verdict == WEFT_USE_CPU && !weft_behind_messages(peer, verb)) {
		peer->busy->followers = 0;
		if (weft_visit_for(op))
			return true;
		if (op->is.stalled)
			return false;
		start(op, WEFT_PATH_MESSAGE);
		return true;
	}
	if (verdict != WEFT_USE_MESSAGE && peer->busy->followers >= FOLLOWERS_MAX &&
	    weft_ahead(peer, verb, WEFT_PATH_MESSAGE))
		return false;
	if (!weft_message_may_start(peer, verb))
		return false;
	peer->busy->followers = verdict != WEFT_USE_MESSAGE ? peer->busy->followers + 1 : 0;
	start(op, WEFT_PATH_MESSAGE);
	return true;
}

enum weft_step_result weft_op_step(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	if (unlikely(!peer->channel.up))
		return WEFT_HELD;
	if (!op->is.path && !try_start(op)) {
		weft_channel_settle(&peer->channel);
		return WEFT_HELD;
	}
	if (!op->peer)
		return WEFT_LEFT;
	if (op->is.path == WEFT_PATH_NIC)
		return weft_offload_emit(op);
	return weft_verb_is_send(op->request.verb) ? weft_send_emit(op) : weft_access_emit(op);
}

/* These are older than all that is queued or on the NIC, so none of that holds them up. */
static enum weft_step_result step_again(struct weft_op *op)
{
	if (!op->peer->channel.up)
		return WEFT_HELD;
	if (!op->is.path) {
		if (weft_behind_streamed_read(op->peer, op->request.verb))
			return WEFT_HELD;
		start(op, WEFT_PATH_MESSAGE);
	}
	return weft_access_emit(op);
}

bool weft_pump_operations(struct weft_peer *peer)
{
	enum weft_step_result result = WEFT_LEFT;
	bool moved = false;

	while (result == WEFT_LEFT) {
		struct weft_op *queued = weft_list_first(&peer->busy->queue, struct weft_op, node);
		struct weft_op *again = weft_list_first(&peer->busy->again, struct weft_op, node);

		/* The fragments of two accesses never mix. */
		if (again && !(queued && queued->is.path == WEFT_PATH_MESSAGE))
			result = step_again(again);
		else if (queued)
			result = weft_op_step(queued);
		else
			break;
		moved |= result != WEFT_HELD;
	}
	return moved;
}
