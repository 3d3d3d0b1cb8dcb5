#include "proto/core/ctrl_queue.h"
#include "proto/rma/initiator_nic.h"
#include "proto/rma/initiator_shm.h"
#include "proto/rma/target_shm.h"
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

void weft_get_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	const struct weft_held *held;
	struct weft_get get;
	struct weft_op *op;

	weft_read_once(&get, message, sizeof(get));
	op = weft_op_find(peer, get.rts_id);
	held = op ? NULL : weft_map_get(&peer->active->msg.held, get.rts_id);
	if ((!held && (!op || !op->is.msg.rndv || op->is.msg.streaming || op->is.msg.answered)) ||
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
	op->is.am_only = !(rts->eager.hdr.flags & WEFT_READABLE);
	op->msg.multi = multi;
	op->remote = (struct weft_rkey){ rts->iova, rts->rkey };
	op->is_window = weft_arrival_is_rts(arrival) && rts->eager.hdr.flags & WEFT_WINDOW;
	op->epoch = rts->epoch;
	op->msg.lost = rts->length - request->length;
	op->msg.rts = rts->eager.hdr;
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
		bool nic = !op->is.am_only && weft_op_remote_is_valid(op) &&
			   weft_peer_may_offload(peer, weft_channel_caps(&peer->channel));

		if (!nic)
			weft_op_note_copied(op, &op->request.result);
		weft_op_start(op, nic ? WEFT_PATH_NIC : WEFT_PATH_AM);
		weft_stats_add(weft_peer_stats(peer),
			       nic ? WEFT_STAT_rendezvous_nic : WEFT_STAT_rendezvous_message, 1);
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

bool weft_rndv_drain(struct weft_peer *peer)
{
	struct weft_op *op;
	bool moved = false;

	while (peer->channel.up &&
	       (op = weft_list_first(&peer->active->gets, struct weft_op, node)) &&
	       step_get(op) != WEFT_STEP_BLOCKED)
		moved = true;
	return moved;
}
