#include "proto/core/ctrl_queue.h"
#include "proto/mem/late_pin.h"
#include "proto/rma/initiator_nic.h"
#include "proto/rma/initiator_shm.h"
#include "proto/rma/target_shm.h"
#include "proto/stripe/piece.h"
#include "cancel.h"
#include "held.h"
#include "recv_complete.h"
#include "rndv.h"
#include "send.h"

bool weft_rndv_prepare(struct weft_op *op)
{
	const struct weft_channel *channel = &op->peer->channel;

	/* An injected buffer is about to be copied elsewhere. */
	if (op->request.source.count != 1 || op->request.length <= WEFT_INJECT_MAX)
		return true;
	if (weft_channel_has_offloads(channel))
		return weft_op_expose(op);
	op->is.readable |= weft_channel_is_neighbour(channel);
	return true;
}

/* Says in the RTS where the receiver can read the payload itself. */
static void make_readable(struct weft_op *op, struct weft_rts *rts)
{
	rts->eager.hdr.flags |= WEFT_READABLE | (weft_op_has_window(op) ? WEFT_WINDOW : 0);
	if (weft_channel_is_neighbour(&op->peer->channel)) {
		rts->iova = (uintptr_t)op->request.source.iov->iov_base;
		weft_pin_cache_share(op->request.source.iov->iov_base, op->request.length);
		weft_shm_expose(op->peer);
	} else {
		rts->iova = op->pins.exposed.iova;
		rts->rkey = op->pins.exposed.rkey;
		rts->epoch = op->pins.exposed_epoch;
	}
}

void weft_send_done(struct weft_op *op, struct weft_error error)
{
	weft_cancel_stop(op);
	if (unlikely(op->is.striped))
		weft_lanes_release(weft_lane_of(op->peer)->lanes);
	if (likely(!op->is.msg.abandoned))
		weft_request_report(op->peer, &op->request, error);
	if (op->is.msg.rndv) {
		op->peer->active->msg.rndv_count--;
		weft_held_note_progress(op->peer->active);
	}
}

static bool send_rts(struct weft_peer *peer, const struct weft_rts *rts)
{
	if (!weft_peer_send(peer, rts, sizeof(*rts), NULL, 0, 0, 0))
		return false;
	peer->sends++;
	weft_count(weft_peer_stats(peer), send_rendezvous);
	if (rts->eager.hdr.flags & WEFT_NO_CREDIT && rts->length)
		weft_count(weft_peer_stats(peer), sends_held);
	return true;
}

static enum weft_step send_held(struct weft_op *op, uint32_t id)
{
	struct weft_rts rts = {
		.eager = weft_envelope_of(&op->request, id, WEFT_TYPE_RTS, WEFT_NO_CREDIT),
		.length = op->request.length,
	};
	struct weft_peer *peer = op->peer;

	if (!send_rts(peer, &rts)) {
		weft_held_remove(peer, id);
		return WEFT_STEP_BLOCKED;
	}
	if (weft_held_counts_late(&op->request)) {
		weft_cq_unreserve(&peer->ep->cqs[WEFT_TX]);
		weft_op_free(op);
	} else {
		weft_op_finish(op, WEFT_SUCCESS);
	}
	weft_progress_poll_later(peer->channel.set);
	return WEFT_STEP_DONE;
}

enum weft_step weft_rndv_send(struct weft_op *op, bool lacks_credit)
{
	unsigned int flags = weft_fence_flag(op) | (lacks_credit ? WEFT_NO_CREDIT : 0);
	uint32_t held_id = lacks_credit ? weft_held_add(op) : 0;
	struct weft_rts rts = {
		.eager = weft_envelope_of(&op->request, op->id, WEFT_TYPE_RTS, flags),
		.length = op->request.length,
	};

	if (held_id)
		return send_held(op, held_id);
	if (!weft_rndv_prepare(op))
		return WEFT_STEP_BLOCKED;
	if (op->is.readable)
		make_readable(op, &rts);
	if (!send_rts(op->peer, &rts))
		return WEFT_STEP_BLOCKED;
	op->done = weft_send_done;
	op->is.msg.rndv = true;
	op->is.msg.lacked_credit = lacks_credit;
	op->peer->active->msg.rndv_count++;
	if (unlikely(weft_may_stripe(op)) && weft_lanes_of(op->peer))
		weft_stripe_begin_send(op);
	weft_op_park(op);
	return weft_op_leave(op);
}

/* A send ends only once it is received, so the link need not copy its payload. */
static enum weft_step stream_payload(struct weft_peer *peer, struct weft_stream *stream,
				     size_t length)
{
	struct weft_op *op = stream->op;
	enum weft_step step =
		weft_stream_send(peer, stream, &op->request.source, length, WEFT_OK, WEFT_ZCOPY);

	if (step != WEFT_STEP_BLOCKED)
		weft_op_mark(op);
	op->is.msg.streaming = step != WEFT_STEP_DONE;
	return step;
}

/* It is gone only if the peer has replied to the RTS too soon. */
static enum weft_step stream_held(struct weft_peer *peer, struct weft_stream *stream, size_t length)
{
	struct weft_held *held = weft_map_get(&peer->active->msg.held, stream->held_id);

	if (held && stream->end <= held->length)
		return weft_stream_send(
			peer, stream,
			&(struct weft_buffers){ 1, { { held->bytes, held->length } }, { NULL } },
			length, WEFT_OK, 0);
	weft_peer_reject(peer);
	return WEFT_STEP_BLOCKED;
}

static void answer_get(struct weft_peer *peer, const struct weft_get *get, struct weft_op *op)
{
	struct weft_stream *stream;

	/* These go first, so that they are there when the receiver's program asks for them. */
	weft_held_push_after(peer, get->rts_id, op);
	stream = weft_stream_open(peer, get->hdr.id, get->offset, get->end,
				  op ? stream_payload : stream_held);
	if (op) {
		weft_cancel_stop(op);
		op->is.msg.streamed = true;
		op->is.msg.streaming = stream;
	}
	if (stream && op)
		stream->op = op;
	else if (stream)
		stream->held_id = get->rts_id;
}

/* The receiver's reply does not end a send that waits for a second one, or for its pieces. */
static bool is_answered(const struct weft_op *op)
{
	return op->is.msg.answered || (op->is.striped && op->whole.finished);
}

void weft_get_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	const struct weft_held *held;
	struct weft_get get;
	struct weft_op *op;

	weft_read_once(&get, message, sizeof(get));
	op = weft_op_find(peer, get.rts_id);
	held = op ? NULL : weft_map_get(&peer->active->msg.held, get.rts_id);
	if ((!held && (!op || !op->is.msg.rndv || op->is.msg.streaming || is_answered(op))) ||
	    get.offset > get.end || get.end > (held ? held->length : op->request.length))
		weft_peer_reject(peer);
	else if (op && op->is.msg.abandoned)
		weft_reply(peer, get.hdr.id, WEFT_LAST, WEFT_SEND_CANCELLED, get.offset, NULL, 0);
	else
		answer_get(peer, &get, op);
}

/* A window that this side's NIC has read through is closed by the reply, at no cost to the sender. */
static void reply_to_sender(const struct weft_op *op, bool failed)
{
	const struct weft_hdr *hdr = &op->msg.rts;

	if (op->is_window && op->is.path == WEFT_PATH_NIC && !failed && weft_op_remote_is_valid(op))
		weft_reply_invalidating(op->peer, hdr->id, op->remote.rkey);
	else if (hdr->type == WEFT_TYPE_RTS || hdr->flags & WEFT_REPLY_WANTED)
		weft_reply_done(op->peer, hdr->id, WEFT_OK);
}

static void get_done(struct weft_op *op, struct weft_error error)
{
	const struct weft_request *request = &op->request;
	struct weft_eager eager = { op->msg.rts, request->tag, request->data };
	struct weft_peer *peer = op->peer;
	struct weft_recv_end end = {
		.ep = peer->ep,
		.peer = peer,
		.name = &peer->channel.name,
		.source = peer->channel.name_id,
		.flags = request->flags,
		.counter = request->counter,
		.multi = op->msg.multi,
		.error = error,
		.completion = weft_recv_entry(&eager, request->context, &request->result,
					      request->length),
	};

	end.completion.lost = op->msg.lost;
	if (!peer->channel.error)
		reply_to_sender(op, error.code);
	if (end.multi)
		end.multi->gets--;
	weft_recv_report(&end);
}

static void take_rts(struct weft_op *op, const struct weft_rts *rts, bool may_have_window)
{
	op->is.am_only = !(rts->eager.hdr.flags & WEFT_READABLE);
	op->remote = (struct weft_rkey){ rts->iova, rts->rkey };
	op->is_window = may_have_window && rts->eager.hdr.flags & WEFT_WINDOW;
	op->epoch = rts->epoch;
	op->msg.rts = rts->eager.hdr;
}

static void add_get(struct weft_op *op, const struct weft_arrival *arrival,
		    const struct weft_recv_request *receive, struct weft_recv *multi)
{
	const struct weft_rts *rts = &arrival->rts;
	struct weft_request *request = &op->request;

	request->opcode = WEFT_OP_READ;
	request->flags = receive->flags;
	request->context = receive->context;
	request->counter = receive->counter;
	request->data = rts->eager.data;
	request->tag = rts->eager.tag;
	request->length = weft_min(rts->length, receive->length);
	weft_buffers_assign(&request->result, &receive->buffers);
	op->done = get_done;
	op->is.get = true;
	op->msg.multi = multi;
	op->msg.lost = rts->length - request->length;
	take_rts(op, rts, weft_arrival_is_rts(arrival));
	if (multi)
		multi->gets++;
	weft_list_add_tail(&op->peer->active->gets, &op->node);
}

void weft_rndv_get(struct weft_op *op, const struct weft_arrival *arrival,
		   const struct weft_recv_request *receive, struct weft_recv *multi)
{
	struct weft_peer *peer = op->peer;

	add_get(op, arrival, receive, multi);
	weft_peer_add_backlog(peer);
	weft_rndv_drain(peer);
	/* A receive may be posted and never polled for. */
	weft_progress_wake(peer->channel.set);
}

void weft_rndv_expect(struct weft_op *op, const struct weft_arrival *arrival,
		      const struct weft_recv_request *receive)
{
	add_get(op, arrival, receive, NULL);
	weft_op_note_copied(op, &op->request.result);
	weft_op_start(op, WEFT_PATH_AM);
	op->sent = op->request.length;
	weft_op_leave(op);
}

/* The sender's side of a piece has ended. Its fate is the receiver's to report. */
static void offer_done(struct weft_op *piece, struct weft_error error)
{
	struct weft_op *op = piece->piece.parent;

	if (!--op->whole.pieces && op->whole.finished)
		weft_op_finish(op, op->whole.error);
}

/* It waits among the gets, since the queue may be held up until its parent has ended. */
static void add_offer(struct weft_peer *lane, struct weft_op *op, const struct weft_get *get)
{
	struct weft_region *region = weft_op_has_window(op) ? op->pins.window_region : NULL;
	struct weft_op *piece;

	weft_cancel_stop(op);
	op->is.msg.streamed = true;
	piece = weft_stripe_begin_send(op) ?
			weft_piece_new(op, lane, get->offset, get->end - get->offset) :
			NULL;
	if (!piece) {
		weft_peer_out_of_memory(lane);
		return;
	}
	/* Only a window keeps a descriptor from closing unnoticed. */
	memset(piece->request.source.region, 0, sizeof(piece->request.source.region));
	piece->request.source.region[0] = region;
	if (region)
		weft_region_want_pin(region, weft_peer_rail(lane));
	piece->request.tag = get->hdr.id;
	piece->done = offer_done;
	piece->is.get = true;
	weft_list_add_tail(&lane->active->gets, &piece->node);
}

/* The send may have been cancelled, or have ended with another lane's loss. */
void weft_piece_request_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_get get;
	struct weft_op *op;

	weft_read_once(&get, message, sizeof(get));
	op = weft_op_find(weft_lane_owner(peer), get.rts_id);
	if (get.offset >= get.end || (op && op->is.msg.rndv && weft_stripe_is_full(op)))
		weft_peer_reject(peer);
	else if (!op || !op->is.msg.rndv || op->is.piece || op->is.msg.abandoned ||
		 is_answered(op) || get.end > op->request.length)
		weft_reply_done(peer, get.hdr.id, WEFT_SEND_CANCELLED);
	else
		add_offer(peer, op, &get);
}

/* From here on it is a rendezvous send like any other, but that nobody matches it. */
static enum weft_step step_offer(struct weft_op *op)
{
	struct weft_rts rts = {
		.eager = { .hdr = { .type = WEFT_TYPE_PIECE_RTS, .id = op->id },
			   .tag = op->request.tag },
		.length = op->request.length,
	};

	if (!weft_rndv_prepare(op))
		return WEFT_STEP_BLOCKED;
	if (op->is.readable)
		make_readable(op, &rts);
	if (!weft_peer_send(op->peer, &rts, sizeof(rts), NULL, 0, 0, 0))
		return WEFT_STEP_BLOCKED;
	op->is.msg.rndv = op->is.msg.streamed = true;
	weft_op_start(op, WEFT_PATH_AM);
	return weft_op_leave(op);
}

static enum weft_step request_piece(struct weft_op *op)
{
	struct weft_get get = {
		.hdr = { .type = WEFT_TYPE_PIECE_REQUEST, .id = op->id },
		.rts_id = op->piece.parent->msg.rts.id,
		.offset = op->piece.offset,
		.end = op->piece.offset + op->request.length,
	};

	if (!weft_peer_send(op->peer, &get, sizeof(get), NULL, 0, 0,
			    weft_piece_is_long(op) ? WEFT_URGENT : 0))
		return WEFT_STEP_BLOCKED;
	/* It starts afresh, if its NIC has tried the whole message's rkey. */
	weft_op_release_buffers(op);
	op->is.not_done = false;
	op->sent = op->received = 0;
	weft_op_start(op, WEFT_PATH_AM);
	return weft_op_leave(op);
}

static void piece_done(struct weft_op *op, struct weft_error error)
{
	if (!op->peer->channel.error)
		reply_to_sender(op, error.code);
	weft_piece_done(op, error);
}

static bool has_own_rts(const struct weft_op *piece)
{
	return piece->done == piece_done;
}

void weft_piece_rts_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_rts rts;
	struct weft_op *op;

	weft_read_once(&rts, message, sizeof(rts));
	op = weft_op_find(peer, (uint32_t)rts.eager.tag);
	if (!op || !op->is.piece || !op->is.get || op->request.opcode != WEFT_OP_READ ||
	    has_own_rts(op) || rts.length != op->request.length) {
		weft_peer_reject(peer);
		return;
	}
	rts.eager.hdr.type = WEFT_TYPE_RTS;
	take_rts(op, &rts, true);
	op->done = piece_done;
	op->is.left = false;
	weft_op_unstart(op);
	weft_list_move_tail(&peer->active->gets, &op->node);
	weft_peer_add_backlog(peer);
}

static bool can_read(const struct weft_op *op)
{
	return !op->is.am_only && weft_op_remote_is_valid(op) &&
	       weft_peer_may_offload(op->peer, weft_channel_caps(&op->peer->channel));
}

static void count_get(struct weft_op *op)
{
	weft_stats_add(weft_peer_stats(op->peer),
		       can_read(op) ? WEFT_STAT_rendezvous_nic : WEFT_STAT_rendezvous_message,
		       !op->is.piece);
}

static enum weft_step step_get(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	struct weft_get get = {
		.hdr = { .type = WEFT_TYPE_GET, .id = op->id },
		.rts_id = op->msg.rts.id,
		.offset = op->sent,
		.end = op->request.length,
	};

	if (!op->is.path && (op->is.copying || !op->is.am_only) && weft_shm_get(op, get.rts_id)) {
		weft_count(weft_peer_stats(peer), rendezvous_direct);
		weft_op_finish(op, WEFT_SUCCESS);
		return WEFT_STEP_DONE;
	}
	if (op->is.copying)
		return WEFT_STEP_BLOCKED;
	if (!op->is.path) {
		bool nic = can_read(op);

		if (!nic)
			weft_op_note_copied(op, &op->request.result);
		weft_op_start(op, nic ? WEFT_PATH_NIC : WEFT_PATH_AM);
		count_get(op);
	}
	if (op->is.path == WEFT_PATH_NIC)
		return weft_nic_emit(op);
	/* With credit, the sender brings further payloads too. */
	if (op->msg.rts.flags & WEFT_NO_CREDIT && peer->msg.granted <= peer->msg.grant_window / 2)
		weft_credit_top_up(peer);
	if (!weft_peer_send(peer, &get, sizeof(get), NULL, 0, 0, 0))
		return WEFT_STEP_BLOCKED;
	op->sent = op->request.length;
	return weft_op_leave(op);
}

static enum weft_step step_any(struct weft_op *op)
{
	if (unlikely(weft_may_stripe(op)) && !op->is.striped && !op->is.path && !op->sent &&
	    !op->is.pinned && !(op->msg.rts.flags & WEFT_NO_CREDIT) &&
	    weft_stripe_begin(op, !can_read(op)))
		count_get(op);
	if (unlikely(op->is.striped))
		return weft_stripe_step(op);
	if (unlikely(op->is.piece) && op->request.opcode != WEFT_OP_READ)
		return step_offer(op);
	if (unlikely(op->is.piece) && !has_own_rts(op) && !op->is.path && !can_read(op))
		return request_piece(op);
	return step_get(op);
}

/* One that is striped waits for its pieces, which may be behind it. */
static bool drain_gets(struct weft_peer *peer)
{
	struct weft_list *gets = &peer->active->gets, *passed = gets;
	bool moved = false;

	while (peer->channel.up && passed->next != gets) {
		struct weft_op *op = weft_container(passed->next, struct weft_op, node);

		if (step_any(op) != WEFT_STEP_BLOCKED) {
			moved = true;
			passed = gets;
		} else if (op->is.striped) {
			passed = &op->node;
		} else {
			break;
		}
	}
	return moved;
}

bool weft_rndv_drain(struct weft_peer *peer)
{
	bool moved = drain_gets(peer);
	struct weft_lanes *lanes = moved ? weft_lanes_of(peer) : NULL;
	struct weft_lane *lane;

	if (unlikely(lanes)) {
		weft_for_each_lane(lane, lanes)
			drain_gets(lane->peer);
	}
	return moved;
}
