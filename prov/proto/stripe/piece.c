#include "proto/core/order.h"
#include "proto/mem/late_pin.h"
#include "proto/rma/initiator_am.h"
#include "piece.h"

/* A piece takes a round trip more than its bytes do, and one that is copied or ordered several. */
#define PIECE_TIME (10 * WEFT_MICROSECOND)
#define SLOW_PIECE_TIME (40 * WEFT_MICROSECOND)
#define LONG_PIECE_TIME (200 * WEFT_MICROSECOND)
#define ASK_TIME WEFT_MILLISECOND

enum {
	/* Pieces start at multiples of this, which keeps a buffer's alignment. */
	GRAIN = 4096,
};

/* Whether a lane can carry a piece of some operation. */
enum readiness {
	READY,
	SOON, /* its share is kept for it */
	NEVER,
};

static struct weft_meter *meter_of(struct weft_lane *lane, const struct weft_op *op)
{
	return &lane->meters[op->request.opcode == WEFT_OP_READ ? WEFT_INWARD : WEFT_OUTWARD];
}

static struct weft_buffers *buffers_of(struct weft_request *request)
{
	return request->opcode == WEFT_OP_READ ? &request->result : &request->source;
}

static bool is_followed(const struct weft_op *op)
{
	unsigned int followed = 0;

	for (enum weft_opcode later = 0; later < WEFT_OPCODES && !op->is.get; later++)
		followed |= op->peer->ep->follows[later];
	return followed & WEFT_OPCODE_BIT(op->request.opcode);
}

/* What a fence has waited for may have reached only the target's NIC, and another NIC could pass it there. */
static bool follows_others(const struct weft_op *op, const struct weft_lanes *lanes)
{
	const struct weft_ep_state *ep = op->peer->ep;

	return !op->is.get && (ep->follows[op->request.opcode] || ep->fences != lanes->fences);
}

static size_t least_piece(const struct weft_op *op, bool slow)
{
	const struct weft_rail *home = op->peer->channel.set->config.rails->rail;

	return weft_max(WEFT_PIECE_MIN, home->resource.info.speed / CHAR_BIT *
						(slow ? SLOW_PIECE_TIME : PIECE_TIME) /
						WEFT_SECOND);
}

/* One that is out of bounds must fail whole, before any of it is done. */
static bool is_within_region(const struct weft_op *op)
{
	const struct weft_remote_mr *mr = weft_rkey_cache_find(op->peer, op->request.range->key);

	return op->request.range_count == 1 && mr && weft_rkey_covers(mr, *op->request.range);
}

bool weft_stripe_begin(struct weft_op *op, bool copied)
{
	struct weft_lane *usable[WEFT_RAILS_MAX];
	struct weft_peer *peer = op->peer;
	bool slow =
		copied || is_followed(op) || (!op->is.get && peer->ep->follows[op->request.opcode]);
	size_t least = least_piece(op, slow);
	struct weft_lanes *lanes;

	if (op->request.length < 2 * least || !weft_channel_has_offloads(&peer->channel) ||
	    (!op->is.get && !is_within_region(op)))
		return false;
	lanes = weft_lanes_get(peer);
	if (!lanes)
		return false;
	lanes->demand += op->request.length;
	lanes->used_at = weft_now();
	weft_lanes_grow(lanes, lanes->used_at);
	/* After a connect that failed, the next is unlikely to do better. */
	if (weft_lanes_usable(lanes, usable) == 1 && (!lanes->connecting || lanes->pause))
		return false;

	weft_op_make_parent(op);
	op->stripe = (struct weft_stripe_op){ .least = least, .copied = copied };
	weft_lanes_hold(lanes);
	peer->active->unfinished += !op->is.get;
	return true;
}

bool weft_stripe_begin_send(struct weft_op *op)
{
	struct weft_lanes *lanes = op->is.striped ? NULL : weft_lanes_get(op->peer);

	if (lanes) {
		weft_op_make_parent(op);
		weft_lanes_hold(lanes);
	}
	return op->is.striped;
}

bool weft_stripe_is_full(const struct weft_op *op)
{
	return op->is.striped && op->whole.pieces > op->request.length / GRAIN;
}

struct weft_op *weft_piece_new(struct weft_op *parent, struct weft_peer *lane, size_t offset,
			       size_t length)
{
	struct weft_op *piece = weft_op_alloc(lane);
	struct weft_request *request;

	if (!piece)
		return NULL;
	request = &piece->request;
	*request = (struct weft_request){ .opcode = parent->request.opcode,
					  .flags = FI_DELIVERY_COMPLETE,
					  .length = length };
	weft_buffers_cut(buffers_of(request), buffers_of(&parent->request), offset, length);
	piece->is.piece = piece->is.parked = true;
	piece->piece.parent = parent;
	piece->piece.offset = offset;
	parent->whole.pieces++;
	weft_peer_add_backlog(lane);
	return piece;
}

/* On the peer's own channel, a piece of a message can be read where its RTS says. */
static void aim_get(struct weft_op *piece, const struct weft_op *op)
{
	piece->is.get = true;
	piece->is.am_only = op->is.am_only || piece->peer != op->peer;
	piece->remote = (struct weft_rkey){ op->remote.iova + op->sent, op->remote.rkey };
	piece->is_window = op->is_window;
	piece->epoch = op->epoch;
}

static bool cut(struct weft_op *op, struct weft_lane *lane, size_t length, uint64_t now)
{
	struct weft_op *piece = weft_piece_new(op, lane->peer, op->sent, length);
	struct weft_peer_active *active = lane->peer->active;
	const struct weft_range *range = op->request.range;

	if (!piece) {
		weft_progress_tick_at(lane->peer->channel.set, now + ASK_TIME);
		return false;
	}
	piece->done = weft_piece_done;
	if (op->is.get) {
		aim_get(piece, op);
	} else {
		piece->request.range_count = 1;
		*piece->request.range =
			(struct weft_range){ range->address + op->sent, length, range->key };
	}
	if (lane->peer == op->peer) {
		weft_list_add_tail(&op->node, &piece->node);
	} else {
		weft_list_add_tail(op->is.get ? &active->gets : &active->queue, &piece->node);
		weft_count(weft_peer_stats(op->peer), pieces);
	}
	op->sent += length;
	return true;
}

/* By messages, a piece would need the target's CPU where the whole would not. */
static enum readiness has_rkey(struct weft_op *op, struct weft_lane *lane, uint64_t now)
{
	struct weft_choice choice =
		weft_choose_path(lane->peer, WEFT_CAP_OFFLOAD, weft_access_attr_of(&op->request));

	if (choice.path == WEFT_PATH_NIC)
		return READY;
	if (!choice.lacks_rkey)
		return NEVER;
	if (now >= lane->asked_at + ASK_TIME) {
		lane->asked_at = now;
		weft_rkey_ask(lane->peer, *op->request.range);
	}
	return SOON;
}

static enum readiness readiness(struct weft_op *op, struct weft_lane *lane, uint64_t now)
{
	const struct weft_buffers *buffers = buffers_of(&op->request);
	enum readiness state;

	if (lane->peer == op->peer || op->stripe.copied)
		return READY;
	state = op->is.get ? READY : has_rkey(op, lane, now);
	for (size_t i = 0; i < buffers->count && state != NEVER; i++) {
		struct weft_region *region = buffers->region[i];

		if (region && region->md == weft_worker_of(op->peer)->md &&
		    weft_region_want_pin(region, weft_peer_rail(lane->peer)))
			state = SOON;
	}
	if (state == SOON)
		weft_progress_tick_at(op->peer->channel.set, now + ASK_TIME);
	return state;
}

/* The lanes that share in what is left of an operation. */
struct plan {
	size_t count;
	struct weft_lane *lanes[WEFT_RAILS_MAX];
	struct weft_meter *meters[WEFT_RAILS_MAX];
	bool ready[WEFT_RAILS_MAX];
	size_t shares[WEFT_RAILS_MAX];
};

static void make_plan(struct plan *plan, struct weft_op *op, struct weft_lanes *lanes, uint64_t now)
{
	size_t usable = weft_lanes_usable(lanes, plan->lanes);
	bool waits = false;

	plan->count = 0;
	for (size_t i = 0; i < usable; i++) {
		struct weft_lane *lane = plan->lanes[i];
		enum readiness state = readiness(op, lane, now);

		if (state == NEVER)
			continue;
		plan->lanes[plan->count] = lane;
		plan->meters[plan->count] = meter_of(lane, op);
		plan->ready[plan->count++] = state == READY;
		waits |= state == SOON;
	}
	weft_share_out(plan->meters, plan->count, op->request.length - op->sent, op->stripe.least,
		       now, plan->shares);
	/* However slow it is, the first lane does not idle for one that may never be ready. */
	if (waits && !meter_of(&lanes->first, op)->queued)
		plan->shares[0] = weft_max(plan->shares[0], op->stripe.least);
}

/* 0 if the lane gets none now. The last piece takes what rounding has left. */
static size_t piece_length(const struct weft_op *op, const struct plan *plan, size_t index)
{
	size_t left = op->request.length - op->sent, share = plan->shares[index];
	size_t room = weft_meter_room(plan->meters[index], op->stripe.least);
	size_t length = weft_min(weft_min(share, left), room) / GRAIN * GRAIN;

	if (!plan->ready[index] || !share || (room < share && room < op->stripe.least))
		return 0;
	return left - length < (plan->count + 1) * GRAIN ? left : length;
}

/* Returns whether it has cut any. */
static bool cut_shares(struct weft_op *op, struct weft_lanes *lanes, uint64_t now)
{
	size_t before = op->sent;
	struct plan plan;

	weft_lanes_grow(lanes, now);
	make_plan(&plan, op, lanes, now);
	for (size_t i = 0; i < plan.count && op->sent < op->request.length; i++) {
		size_t length = piece_length(op, &plan, i);

		if (!length)
			continue;
		if (!cut(op, plan.lanes[i], length, now))
			break;
		weft_meter_start(plan.meters[i], length, now);
	}
	for (size_t i = 0; i < plan.count && !before && op->sent; i++) {
		if (plan.shares[i] < GRAIN)
			weft_meter_pass_over(plan.meters[i]);
	}
	return op->sent != before;
}

/* It is too small to say how fast the lane is. */
static bool lead(struct weft_op *op, struct weft_lanes *lanes, uint64_t now)
{
	if (!cut(op, &lanes->first, GRAIN, now))
		return false;
	lanes->fences = op->peer->ep->fences;
	op->stripe.leading = true;
	return true;
}

enum weft_step weft_stripe_step(struct weft_op *op)
{
	struct weft_lanes *lanes = weft_lane_of(op->peer)->lanes;
	bool moved;

	if (op->sent == op->request.length || op->stripe.leading || op->whole.error.code)
		return WEFT_STEP_BLOCKED;
	if (!op->sent && follows_others(op, lanes))
		moved = lead(op, lanes, weft_now());
	else
		moved = cut_shares(op, lanes, weft_now());
	if (op->sent == op->request.length && !is_followed(op))
		return weft_op_leave(op);
	return moved ? WEFT_STEP_DONE : WEFT_STEP_BLOCKED;
}

bool weft_piece_is_long(const struct weft_op *piece)
{
	return (double)piece->request.length >=
	       weft_meter_rate(meter_of(weft_lane_of(piece->peer), piece)) * LONG_PIECE_TIME;
}

/* Its last piece has ended, or a piece has failed and none is left. */
static void end(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	weft_lanes_release(weft_lane_of(peer)->lanes);
	peer->active->unfinished -= !op->is.get;
	op->is.striped = false;
	if (op->is.get)
		op->is.path = op->is.am_only ? WEFT_PATH_AM : WEFT_PATH_NIC;
	if (op->is.get || op->whole.error.code ||
	    !(op->stripe.by_message || op->request.flags & FI_REMOTE_CQ_DATA))
		weft_op_finish(op, op->whole.error);
	else
		weft_op_notify_target(op);
}

/* A lane's own cause does not outlive it. */
static struct weft_error error_for(const struct weft_op *piece, struct weft_error error)
{
	const struct weft_channel *stream = &piece->piece.parent->peer->channel;

	if (stream->error)
		return (struct weft_error){ stream->error, stream->cause };
	if (piece->peer->channel.error)
		error.cause = "the connection on a further rail has ended";
	return error;
}

void weft_piece_done(struct weft_op *piece, struct weft_error error)
{
	struct weft_lane *lane = weft_lane_of(piece->peer);
	struct weft_meter *meter = meter_of(lane, piece);
	struct weft_op *op = piece->piece.parent;

	if (!op->stripe.leading)
		weft_meter_finish(meter, piece->request.length, weft_now());
	weft_lane_rest(lane);
	op->stripe.leading = false;
	op->stripe.by_message |= piece->is.path != WEFT_PATH_NIC;
	if (error.code && !op->whole.error.code)
		op->whole.error = error_for(piece, error);
	if (!op->is.left)
		weft_peer_add_backlog(op->peer);
	if (!--op->whole.pieces && (op->sent == op->request.length || op->whole.error.code))
		end(op);
}
