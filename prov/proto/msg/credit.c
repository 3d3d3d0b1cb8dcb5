#include "proto/core/ctrl_queue.h"
#include "credit.h"
#include "held.h"

enum {
	WINDOW_MIN = 128 << 10,
	/* Once half of the budget is out, so that a crowd of idle peers cannot hold the rest. */
	WINDOW_MIN_SCARCE = 256,
	WINDOW_MAX = 8 << 20,
	/* No grant takes more than this part of what is left. */
	BUDGET_SHARE = 4,
	RECLAIMS_PER_GRANT = 2,
};

static void send_ctrl(struct weft_peer *peer, enum weft_type type, unsigned int flags, size_t value)
{
	struct weft_ctrl_msg ctrl = { .hdr = { .type = (uint8_t)type, .flags = (uint8_t)flags },
				      .value = value };

	weft_ctrl_send(peer, &ctrl, sizeof(ctrl), 0);
}

void weft_credit_ask(struct weft_peer *peer, size_t need)
{
	if (peer->msg.asked)
		return;
	peer->msg.asked = true;
	send_ctrl(peer, WEFT_TYPE_CREDIT_REQUEST, 0, need);
}

void weft_credit_grant_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_ctrl_msg grant = weft_ctrl_msg_in(message);

	peer->msg.credit += grant.value;
	if (grant.value)
		peer->msg.denied = false;
	if (grant.value && peer->active->msg.stalled_since)
		weft_held_note_progress(peer->active);
	if (grant.hdr.flags & WEFT_ANSWER) {
		peer->msg.denied = grant.hdr.flags & WEFT_DENIED;
		peer->msg.asked = false;
	}
}

void weft_credit_reclaim_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	send_ctrl(peer, WEFT_TYPE_CREDIT_RETURN, 0, peer->msg.credit);
	peer->msg.credit = 0;
}

static void reclaim_idle(struct weft_peer *needy)
{
	struct weft_worker *worker = weft_worker_of(needy);

	if (worker->msg.budget >= worker->md->unexpected_limit / BUDGET_SHARE)
		return;
	for (int i = 0; i < RECLAIMS_PER_GRANT; i++) {
		struct weft_peer *idle =
			weft_list_first(&worker->msg.holders, struct weft_peer, msg.holder);

		if (!idle || idle == needy)
			return;
		weft_list_remove(&idle->msg.holder);
		if (idle->msg.granted)
			send_ctrl(idle, WEFT_TYPE_CREDIT_RECLAIM, 0, 0);
	}
}

static void book(struct weft_peer *peer, size_t amount)
{
	struct weft_worker *worker = weft_worker_of(peer);

	worker->msg.budget -= amount;
	peer->msg.granted += amount;
	/* The next top-up comes when half of this is spent. */
	peer->msg.grant_window = peer->msg.granted;
	weft_list_move_tail(&worker->msg.holders, &peer->msg.holder);
}

static void grant(struct weft_peer *peer, size_t amount, unsigned int flags)
{
	book(peer, amount);
	send_ctrl(peer, WEFT_TYPE_CREDIT_GRANT, flags, amount);
}

static size_t fair_amount(const struct weft_peer *peer)
{
	size_t budget = weft_worker_of(peer)->msg.budget;
	bool scarce = budget < weft_worker_of(peer)->md->unexpected_limit / 2;
	size_t least = scarce ? WINDOW_MIN_SCARCE : WINDOW_MIN;
	size_t window = weft_min(weft_max(2 * peer->msg.grant_window, least), WINDOW_MAX);

	return weft_min(window - weft_min(peer->msg.granted, window), budget / BUDGET_SHARE);
}

uint32_t weft_credit_open(struct weft_peer *peer)
{
	reclaim_idle(peer);
	book(peer, fair_amount(peer));
	return peer->msg.granted;
}

void weft_credit_top_up(struct weft_peer *peer)
{
	size_t amount = fair_amount(peer);

	reclaim_idle(peer);
	/* Crumbs would cost a message each; a sender that needs one asks. */
	if (amount && amount >= weft_min(WINDOW_MIN, weft_worker_of(peer)->md->unexpected_limit) /
					((size_t)2 * BUDGET_SHARE))
		grant(peer, amount, 0);
}

void weft_credit_request_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	size_t need = weft_ctrl_msg_in(message).value;
	size_t lacks = need - weft_min(need, peer->msg.granted);

	/* It may have been queued for another link. */
	if (need > weft_credit_cost(WEFT_PAYLOAD_MAX)) {
		weft_peer_reject(peer);
		return;
	}
	reclaim_idle(peer);
	if (lacks > weft_worker_of(peer)->msg.budget)
		send_ctrl(peer, WEFT_TYPE_CREDIT_GRANT, WEFT_ANSWER | WEFT_DENIED, 0);
	else
		grant(peer, lacks ? weft_max(lacks, fair_amount(peer)) : 0, WEFT_ANSWER);
}

void weft_credit_return_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	size_t amount = weft_ctrl_msg_in(message).value;

	if (amount > peer->msg.granted) {
		weft_peer_reject(peer);
		return;
	}
	peer->msg.granted -= amount;
	peer->msg.grant_window = peer->msg.granted;
	weft_worker_of(peer)->msg.budget += amount;
}

void weft_credit_forget_peer(struct weft_peer *peer)
{
	weft_worker_of(peer)->msg.budget += peer->msg.granted;
	weft_list_remove(&peer->msg.holder);
}
