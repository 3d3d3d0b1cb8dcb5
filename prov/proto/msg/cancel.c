#include "proto/core/ctrl_queue.h"
#include "proto/core/op_pin.h"
#include "proto/rma/rkey_cache.h"
#include "ack.h"
#include "cancel.h"
#include "rndv.h"

/* A peer that runs has answered by then. */
#define ANSWER_TIME WEFT_SECOND

void weft_cancel_stop(struct weft_op *op)
{
	op->peer->active->msg.cancels -= op->is.msg.cancelling;
	op->is.msg.cancelling = false;
}

void weft_send_abandon(struct weft_op *op, struct weft_error error)
{
	if (op->is.msg.abandoned || weft_op_has_pieces(op))
		return;
	op->is.msg.abandoned = true;
	op->done = weft_send_done;
	op->request.source.count = 0;
	weft_op_release_buffers(op);
	weft_cancel_stop(op);
	weft_op_park(op);
	weft_request_report(op->peer, &op->request, error);
}

/* The send may have ended while its CANCEL waited, and a later one have left under its id. */
static bool is_still_cancelled(struct weft_peer *peer, uint32_t id)
{
	const struct weft_op *op = weft_op_find(peer, id);

	return op && (op->is.msg.cancelling || op->is.msg.abandoned);
}

static void send_cancel(struct weft_op *op, unsigned int flags)
{
	struct weft_hdr hdr = { .type = WEFT_TYPE_CANCEL, .flags = (uint8_t)flags, .id = op->id };

	weft_ctrl_send_if(op->peer, &hdr, WEFT_URGENT,
			  flags & WEFT_REVOKED ? NULL : is_still_cancelled);
}

static void request_cancel(struct weft_op *op, unsigned int flags)
{
	if (!op->is.msg.rndv || op->is.msg.streamed || op->is.msg.cancelling ||
	    op->is.msg.abandoned || op->is.msg.answered)
		return;
	op->is.msg.cancelling = true;
	op->msg.cancelled_at = weft_now();
	op->peer->active->msg.cancels++;
	send_cancel(op, flags);
	weft_msg_tick_later(op->peer);
}

void weft_send_cancel(struct weft_op *op)
{
	if (op->is.msg.answered)
		weft_send_abandon(op, WEFT_CANCELLED_OP);
	else
		request_cancel(op, 0);
}

void weft_cancel_unneeded(struct weft_peer *peer)
{
	struct weft_op *op;

	weft_list_for_each(op, &peer->active->awaiting, node) {
		if (weft_opcode_is_send(op->request.opcode) &&
		    (!op->is.msg.rndv || op->is.msg.answered))
			weft_send_abandon(op, WEFT_CANCELLED_OP);
	}
}

void weft_cancel_rndv(struct weft_peer *peer)
{
	struct weft_op *op;

	weft_list_for_each(op, &peer->active->awaiting, node)
		request_cancel(op, WEFT_KEEP_PLACE);
}

/* A NIC's right to read the buffer ends as the send does. A neighbour has to leave it by itself. */
static bool is_out_of_reach(const struct weft_op *op)
{
	const struct weft_channel *channel = &op->peer->channel;

	return !op->is.readable || !weft_channel_is_neighbour(channel) ||
	       !weft_neighbour_is_accessing(channel->conn);
}

static void take_back(struct weft_op *op)
{
	struct weft_channel *channel = &op->peer->channel;

	if (op->is.readable && !op->is.msg.revoked) {
		op->is.msg.revoked = true;
		if (weft_channel_is_neighbour(channel))
			weft_neighbour_revoke(channel->conn);
		send_cancel(op, WEFT_REVOKED);
	}
	if (is_out_of_reach(op))
		weft_send_abandon(op, WEFT_CANCELLED_OP);
}

void weft_cancel_tick(struct weft_peer *peer)
{
	uint64_t now = weft_now();
	struct weft_op *op;

	weft_channel_wake_peer(&peer->channel);
	weft_list_for_each(op, &peer->active->awaiting, node) {
		if (op->is.msg.cancelling && now - op->msg.cancelled_at >= ANSWER_TIME)
			take_back(op);
	}
}

/* What it has read may be stale, so it has to ask the sender, who knows. */
static void stop_reading(struct weft_list *ops, uint32_t id)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		const struct weft_op *whole = op->is.piece ? op->piece.parent : op;

		if (whole->is.get && whole->msg.rts.id == id) {
			op->is.am_only = true;
			op->is.not_done |= op->is.path == WEFT_PATH_NIC;
		}
	}
}

/* An RTS that has been matched goes on, and is answered as usual. */
void weft_cancel_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_hdr hdr;
	struct weft_rxq *rxq = peer->ep->rxq;
	struct weft_unexpected *msg;

	weft_read_once(&hdr, message, sizeof(hdr));
	if (hdr.flags & WEFT_REVOKED) {
		stop_reading(&peer->active->gets, hdr.id);
		stop_reading(&peer->active->awaiting, hdr.id);
		weft_revoke_heard(peer);
		return;
	}
	msg = weft_unexpected_find_rts(peer, hdr.id);
	if (!msg)
		return;
	if (msg->claimed || hdr.flags & WEFT_KEEP_PLACE)
		weft_unexpected_orphan(peer, msg);
	else
		weft_unexpected_free(&rxq->unexpected, msg);
	weft_reply_done(peer, hdr.id, WEFT_SEND_CANCELLED);
}
