#include "proto/core/ctrl_queue.h"
#include "proto/msg/rndv.h"
#include "proto/msg/send.h"
#include "proto/rma/initiator_am.h"
#include "proto/rma/initiator_nic.h"
#include "proto/rma/initiator_shm.h"
#include "proto/stripe/piece.h"
#include "schedule.h"

enum {
	/* A stream that began as messages pauses after this many, so that it gets back to the NIC. */
	FOLLOWERS_MAX = 64,
	/* So many blocked peers are tried in every pass. */
	BLOCKED_MAX = 4,
};

#define STALL_TIME WEFT_MILLISECOND
/* For each stalled peer. */
#define STALLED_PAUSE (2 * WEFT_MICROSECOND)

static inline void start_am(struct weft_op *op)
{
	weft_op_start(op, WEFT_PATH_AM);
	if (!weft_opcode_is_send(op->request.opcode) && !weft_op_only_notifies(op) &&
	    weft_op_counts(op))
		weft_count_path(op->peer, op->request.opcode, WEFT_PATH_AM);
}

static inline bool pass_fence(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	const uint32_t *messages = peer->active->started[WEFT_PATH_AM];
	uint32_t ignored =
		peer->active->ignores_sends ? messages[WEFT_OP_SEND] + messages[WEFT_OP_TSEND] : 0;

	if (peer->active->unfinished != ignored)
		return false;
	peer->sends_fenced = peer->sends;
	peer->ep->fences++;
	if (!ignored && weft_opcode_is_send(op->request.opcode))
		weft_send_pass_fence(op);
	op->request.flags &= ~FI_FENCE;
	return true;
}

/* An access to this worker's own memory has an operation only because it has to wait as a message. */
static inline struct weft_choice choose(struct weft_op *op)
{
	unsigned int caps = weft_channel_caps(&op->peer->channel) & WEFT_RKEY_CAPS;

	if (op->is.copying)
		return (struct weft_choice){ .path = WEFT_PATH_SINGLE_COPY };
	if (!caps || weft_opcode_is_send(op->request.opcode) || op->is.am_only)
		return (struct weft_choice){ .path = WEFT_PATH_AM };
	return weft_choose_path(op->peer, caps, weft_access_attr_of(&op->request));
}

/* On a neighbour, starting may be all that it takes. */
static inline bool start_one_sided(struct weft_op *op, const struct weft_choice *choice)
{
	enum weft_shm_result result;

	op->peer->active->followers = 0;
	if (choice->path == WEFT_PATH_NIC) {
		weft_nic_start(op, choice);
		return true;
	}
	result = weft_shm_step(op, choice);
	if (result == WEFT_SHM_BY_MESSAGE)
		start_am(op);
	return result != WEFT_SHM_LATER;
}

static inline bool try_start(struct weft_op *op)
{
	enum weft_opcode opcode = op->request.opcode;
	struct weft_peer *peer = op->peer;
	struct weft_choice choice;
	bool follows;

	if (unlikely(op->request.flags & FI_FENCE) && !pass_fence(op))
		return false;
	choice = choose(op);
	if (choice.lacks_rkey && weft_rkey_await(op))
		return false;
	if (unlikely(weft_may_stripe(op)) && opcode <= WEFT_OP_READ && !op->is.am_only &&
	    weft_stripe_begin(op, choice.path == WEFT_PATH_AM))
		return true;
	follows = choice.path != WEFT_PATH_AM;
	if (follows && !weft_behind_messages(peer, opcode))
		return start_one_sided(op, &choice);
	if (follows && peer->active->followers >= FOLLOWERS_MAX &&
	    weft_ahead(peer, opcode, WEFT_PATH_AM))
		return false;
	if (!weft_message_may_start(peer, opcode))
		return false;
	peer->active->followers = follows ? peer->active->followers + 1 : 0;
	start_am(op);
	return true;
}

enum weft_step weft_op_step(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	if (unlikely(!peer->channel.up))
		return WEFT_STEP_BLOCKED;
	if (!op->is.path && !op->is.striped && !try_start(op)) {
		weft_channel_force_signal(&peer->channel);
		return WEFT_STEP_BLOCKED;
	}
	if (!op->peer)
		return WEFT_STEP_DONE;
	if (unlikely(op->is.striped))
		return weft_stripe_step(op);
	if (op->is.path == WEFT_PATH_NIC)
		return weft_nic_emit(op);
	return weft_opcode_is_send(op->request.opcode) ? weft_send_emit(op) : weft_am_emit(op);
}

/* These are older than all that is queued or on the NIC, so none of that holds them up. */
static enum weft_step step_retry(struct weft_op *op)
{
	if (!op->peer->channel.up)
		return WEFT_STEP_BLOCKED;
	if (!op->is.path) {
		if (weft_behind_streamed_read(op->peer, op->request.opcode))
			return WEFT_STEP_BLOCKED;
		start_am(op);
	}
	return weft_am_emit(op);
}

static bool drain_ops(struct weft_peer *peer)
{
	enum weft_step result = WEFT_STEP_DONE;
	bool moved = false;

	while (result == WEFT_STEP_DONE) {
		struct weft_op *queued =
			weft_list_first(&peer->active->queue, struct weft_op, node);
		struct weft_op *retry = weft_list_first(&peer->active->retry, struct weft_op, node);

		/* The fragments of two accesses never mix. */
		if (retry && !(queued && queued->is.path == WEFT_PATH_AM))
			result = step_retry(retry);
		else if (queued)
			result = weft_op_step(queued);
		else
			break;
		moved |= result != WEFT_STEP_BLOCKED;
	}
	return moved;
}

void weft_pieces_start(struct weft_lanes *lanes)
{
	struct weft_lane *lane;

	weft_for_each_lane(lane, lanes)
		drain_ops(lane->peer);
}

static bool drain_peer(struct weft_peer *peer)
{
	bool moved = weft_rndv_drain(peer);

	/* In turns, or a long stream of one would keep the link's room from the other. */
	peer->active->ctrl_first = !peer->active->ctrl_first;
	if (peer->active->ctrl_first)
		moved |= weft_ctrl_drain(peer);
	if (drain_ops(peer)) {
		moved = true;
		if (unlikely(weft_lanes_of(peer)))
			weft_pieces_start(weft_lanes_of(peer));
	}
	if (!peer->active->ctrl_first)
		moved |= weft_ctrl_drain(peer);
	return moved;
}

/*
 * In a long backlog, a peer that has not moved for a while is set aside. All those together are tried
 * so rarely that they take a small part of the time, however many they are.
 */
static void set_aside_if_stalled(struct weft_worker *worker, struct weft_peer_active *active,
				 uint64_t now)
{
	active->blocked_since = active->blocked_since ?: now;
	if (now - active->blocked_since < STALL_TIME)
		return;
	if (weft_list_empty(&worker->stalled))
		worker->stalled_since = now;
	active->stalled = true;
	worker->stalled_count++;
	weft_list_move_tail(&worker->stalled, &active->backlog);
}

unsigned int weft_backlog_drain(struct weft_link_set *links)
{
	struct weft_worker *worker = weft_worker_of_links(links);
	uint64_t now = weft_list_empty(&worker->stalled) ? 0 : weft_now();
	struct weft_peer_active *active, *next;
	unsigned int work = 0, blocked = 0;

	if (now && (links->progress.thorough || !links->in_pass ||
		    now - worker->stalled_since >= worker->stalled_count * STALLED_PAUSE)) {
		while ((active = weft_list_first(&worker->stalled, struct weft_peer_active,
						 backlog)))
			weft_peer_unstall(active);
	}
	if (weft_list_empty(&worker->backlog)) {
		weft_progress_set_backlog(links, now);
		return 0;
	}
	/* Peers share the link's buffers, so they take turns at being first. */
	weft_list_move_tail(&worker->backlog, worker->backlog.next);
	weft_list_for_each_safe(active, next, &worker->backlog, backlog) {
		bool moved = active->peer->channel.up && drain_peer(active->peer);

		work += moved;
		if (!weft_peer_has_unsent(active->peer))
			weft_list_remove(&active->backlog);
		else if (moved)
			active->blocked_since = 0;
		else if (active->blocked_since || ++blocked > BLOCKED_MAX)
			set_aside_if_stalled(worker, active, now = now ?: weft_now());
	}
	return work;
}
