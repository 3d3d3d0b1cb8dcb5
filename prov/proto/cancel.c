#include "cancel.h"
#include "receipt.h"
#include "receive.h"
#include "reply.h"

/* A peer that runs has answered by then. */
#define ANSWER_TIME WEFT_SECOND

static const struct weft_outcome cancelled = { FI_ECANCELED, "the operation was cancelled" };

static bool is_untouched(const struct weft_op *op)
{
	return !op->sent && !op->offloads && !op->is.helped;
}

static void send_cancel(struct weft_op *op, unsigned int flags)
{
	struct weft_head head = { .type = WEFT_TYPE_CANCEL, .flags = (uint8_t)flags, .id = op->id };

	weft_reply_head(op->peer, &head, sizeof(head), WEFT_URGENT);
}

static void ask_back(struct weft_op *op, unsigned int flags)
{
	if (!op->is.offered || op->is.pulled || op->is.cancelling || op->is.abandoned ||
	    op->is.answered)
		return;
	op->is.cancelling = true;
	op->cancelled_at = weft_now();
	op->peer->busy->cancels++;
	send_cancel(op, flags);
	weft_peer_review_later(op->peer);
}

static struct weft_op *find(struct weft_list *ops, const void *context)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (op->request.context == context && !op->is.pull && !op->is.abandoned)
			break;
	}
	return op;
}

static bool cancel(struct weft_busy *busy, const void *context)
{
	struct weft_op *op = find(&busy->queue, context) ?: find(&busy->awaiting, context);

	if (op && op->is.answered) {
		weft_op_abandon(op, cancelled);
	} else if (op && op->is.left) {
		ask_back(op, 0);
	} else if (op && is_untouched(op)) {
		/* What it held up may go now. */
		weft_hub_nudge(&busy->peer->transport->hub);
		weft_op_finish(op, cancelled);
	}
	return op;
}

void weft_port_cancel(struct weft_port *port, void *context)
{
	struct weft_busy *busy;

	weft_lock(port->transport->hub.lock);
	weft_list_for_each(busy, &port->transport->lent, lent) {
		if (busy->peer->port == port && cancel(busy, context))
			break;
	}
	weft_unlock(port->transport->hub.lock);
}

void weft_cancel_offers(struct weft_peer *peer)
{
	struct weft_op *op;

	weft_list_for_each(op, &peer->busy->awaiting, node)
		ask_back(op, WEFT_KEEP_PLACE);
}

void weft_cancel_rest(struct weft_peer *peer)
{
	struct weft_op *op, *next;

	weft_list_for_each_safe(op, next, &peer->busy->queue, node) {
		if (is_untouched(op))
			weft_op_finish(op, cancelled);
	}
	weft_list_for_each(op, &peer->busy->awaiting, node) {
		if (weft_verb_is_send(op->request.verb) && (!op->is.offered || op->is.answered))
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
		return !conn->ops->is_visited(conn);
	return peer->channel.up && weft_list_empty(&peer->busy->replies) &&
	       conn->ops->drained(conn);
}

static void take_back(struct weft_op *op, uint64_t waited)
{
	struct weft_channel *channel = &op->peer->channel;

	if (op->is.readable && !op->is.revoked) {
		op->is.revoked = true;
		if (weft_channel_is_neighbour(channel))
			channel->conn->ops->revoke(channel->conn);
		send_cancel(op, WEFT_REVOKED);
	}
	if (is_out_of_reach(op))
		weft_op_abandon(op, cancelled);
	else if (waited >= channel->hub->timeout && !weft_channel_is_neighbour(channel))
		weft_channel_fail(channel, FI_ETIMEDOUT,
				  "the peer could not be told that a send was cancelled");
}

void weft_cancel_review(struct weft_peer *peer)
{
	uint64_t now = weft_now();
	struct weft_op *op;

	weft_channel_rouse(&peer->channel);
	weft_list_for_each(op, &peer->busy->awaiting, node) {
		if (op->is.cancelling && now - op->cancelled_at >= ANSWER_TIME)
			take_back(op, now - op->cancelled_at);
	}
}

/* What it has read may be stale, so it has to ask the sender, who knows. */
static void stop_reading(struct weft_list *ops, uint32_t id)
{
	struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (op->is.pull && op->pull.offer.id == id) {
			op->is.by_message = true;
			op->is.not_done |= op->is.path == WEFT_PATH_NIC;
		}
	}
}

static void hear_revocation(struct weft_peer *peer, uint32_t id)
{
	stop_reading(&peer->busy->pulls, id);
	stop_reading(&peer->busy->awaiting, id);
	if (!weft_channel_is_neighbour(&peer->channel))
		return;
	if (weft_peer_engage(peer))
		peer->busy->withdrawals_heard++;
	else
		weft_peer_out_of_memory(peer);
}

/* An offer that has been matched goes on, and is answered as usual. */
void weft_cancel_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_head head;
	struct weft_kept *kept;

	weft_read_once(&head, message, sizeof(head));
	if (head.flags & WEFT_REVOKED) {
		hear_revocation(peer, head.id);
		return;
	}
	kept = weft_kept_offer(peer, head.id);
	if (!kept)
		return;
	if (kept->claimed || head.flags & WEFT_KEEP_PLACE)
		weft_kept_orphan(peer, kept);
	else
		weft_kept_free(&peer->port->inbox->store, kept);
	weft_reply_done(peer, head.id, WEFT_SEND_CANCELLED);
}
