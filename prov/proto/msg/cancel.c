#include "cancel.h"
#include "ack.h"
#include "rxq.h"
#include "proto/core/ctrl_queue.h"

/* A peer that runs has answered by then. */
#define ANSWER_TIME WEFT_SECOND

static const struct weft_error cancelled = { FI_ECANCELED, "the operation was cancelled" };

static bool is_untouched(const struct weft_op *op)
{
	return !op->sent && !op->offloads && !op->is.helped;
}

static void send_cancel(struct weft_op *op, unsigned int flags)
{
	struct weft_hdr hdr = { .type = WEFT_TYPE_CANCEL, .flags = (uint8_t)flags, .id = op->id };

	weft_ctrl_send(op->peer, &hdr, sizeof(hdr), WEFT_URGENT);
}

static void ask_back(struct weft_op *op, unsigned int flags)
{
	if (!op->is.rndv || op->is.streamed || op->is.cancelling || op->is.abandoned ||
	    op->is.answered)
		return;
	op->is.cancelling = true;
	op->cancelled_at = weft_now();
	op->peer->active->cancels++;
	send_cancel(op, flags);
	weft_peer_review_later(op->peer);
}

static struct weft_op *find(struct weft_list *ops, const void *context)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (op->request.context == context && !op->is.get && !op->is.abandoned)
			break;
	}
	return op;
}

static bool cancel(struct weft_peer_active *active, const void *context)
{
	struct weft_op *op = find(&active->queue, context) ?: find(&active->awaiting, context);

	if (op && op->is.answered) {
		weft_op_abandon(op, cancelled);
	} else if (op && op->is.left) {
		ask_back(op, 0);
	} else if (op && is_untouched(op)) {
		/* What it held up may go now. */
		weft_progress_wake(&active->peer->worker->links);
		weft_op_finish(op, cancelled);
	}
	return op;
}

void weft_ep_cancel(struct weft_ep_state *ep, void *context)
{
	struct weft_peer_active *active;

	weft_owner_enter(ep->worker->links.lock);
	weft_list_for_each(active, &ep->worker->node_active, node_active) {
		if (active->peer->ep == ep && cancel(active, context))
			break;
	}
	weft_owner_exit(ep->worker->links.lock);
}

void weft_cancel_rndv(struct weft_peer *peer)
{
	struct weft_op *op;

	weft_list_for_each(op, &peer->active->awaiting, node)
		ask_back(op, WEFT_KEEP_PLACE);
}

void weft_cancel_rest(struct weft_peer *peer)
{
	struct weft_op *op, *next;

	weft_list_for_each_safe(op, next, &peer->active->queue, node) {
		if (is_untouched(op))
			weft_op_finish(op, cancelled);
	}
	weft_list_for_each(op, &peer->active->awaiting, node) {
		if (weft_opcode_is_send(op->request.opcode) && (!op->is.rndv || op->is.answered))
			weft_op_abandon(op, cancelled);
	}
}

/*
 * Whether the peer can no longer take the buffer's bytes for the message. A NIC may still read them
 * through a region's key, but its owner meets the revocation before that read's completion.
 */
static bool is_out_of_reach(const struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	struct weft_conn *conn = peer->channel.conn;

	if (!op->is.readable || op->pin.handle)
		return true;
	if (weft_channel_is_neighbour(&peer->channel))
		return !weft_neighbour_is_accessing(conn);
	return peer->channel.up && weft_list_empty(&peer->active->ctrl) && weft_conn_drained(conn);
}

static void take_back(struct weft_op *op, uint64_t waited)
{
	struct weft_channel *channel = &op->peer->channel;

	if (op->is.readable && !op->is.revoked) {
		op->is.revoked = true;
		if (weft_channel_is_neighbour(channel))
			weft_neighbour_revoke(channel->conn);
		send_cancel(op, WEFT_REVOKED);
	}
	if (is_out_of_reach(op))
		weft_op_abandon(op, cancelled);
	else if (waited >= channel->set->config.timeout && !weft_channel_is_neighbour(channel))
		weft_channel_fail(channel, FI_ETIMEDOUT,
				  "the peer could not be told that a send was cancelled");
}

void weft_cancel_review(struct weft_peer *peer)
{
	uint64_t now = weft_now();
	struct weft_op *op;

	weft_channel_wake_peer(&peer->channel);
	weft_list_for_each(op, &peer->active->awaiting, node) {
		if (op->is.cancelling && now - op->cancelled_at >= ANSWER_TIME)
			take_back(op, now - op->cancelled_at);
	}
}

/* What it has read may be stale, so it has to ask the sender, who knows. */
static void stop_reading(struct weft_list *ops, uint32_t id)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (op->is.get && op->get.rts.id == id) {
			op->is.am_only = true;
			op->is.not_done |= op->is.path == WEFT_PATH_NIC;
		}
	}
}

static void hear_revocation(struct weft_peer *peer, uint32_t id)
{
	stop_reading(&peer->active->gets, id);
	stop_reading(&peer->active->awaiting, id);
	if (!weft_channel_is_neighbour(&peer->channel))
		return;
	if (weft_peer_activate(peer))
		peer->active->revokes_heard++;
	else
		weft_peer_out_of_memory(peer);
}

/* An RTS that has been matched goes on, and is answered as usual. */
void weft_cancel_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_hdr hdr;
	struct weft_unexpected *msg;

	weft_read_once(&hdr, message, sizeof(hdr));
	if (hdr.flags & WEFT_REVOKED) {
		hear_revocation(peer, hdr.id);
		return;
	}
	msg = weft_unexpected_find_rts(peer, hdr.id);
	if (!msg)
		return;
	if (msg->claimed || hdr.flags & WEFT_KEEP_PLACE)
		weft_unexpected_orphan(peer, msg);
	else
		weft_unexpected_free(&peer->ep->rxq->unexpected, msg);
	weft_reply_done(peer, hdr.id, WEFT_SEND_CANCELLED);
}
