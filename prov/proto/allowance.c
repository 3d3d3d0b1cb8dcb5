#include "allowance.h"
#include "held.h"
#include "reply.h"

enum {
	WINDOW_MIN = 128 << 10,
	/* Once half of the budget is out, so that a crowd of idle peers cannot hold the rest. */
	WINDOW_MIN_SCARCE = 256,
	WINDOW_MAX = 8 << 20,
	/* No grant takes more than this part of what is left. */
	BUDGET_SHARE = 4,
	RECLAIMS_PER_GRANT = 2,
};

static void send_note(struct weft_peer *peer, enum weft_type type, unsigned int flags, size_t value)
{
	struct weft_note note = { .head = { .type = (uint8_t)type, .flags = (uint8_t)flags },
				  .value = value };

	weft_reply_head(peer, &note, sizeof(note), 0);
}

void weft_allowance_ask(struct weft_peer *peer, size_t need)
{
	if (peer->asked)
		return;
	peer->asked = true;
	send_note(peer, WEFT_TYPE_ASK, 0, need);
}

void weft_grant_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_note grant = weft_note_in(message);

	peer->allowance += grant.value;
	if (grant.value)
		peer->denied = false;
	if (grant.value && peer->busy->stalled_since)
		weft_offers_moved(peer->busy);
	if (grant.head.flags & WEFT_ANSWER) {
		peer->denied = grant.head.flags & WEFT_DENIED;
		peer->asked = false;
	}
}

void weft_reclaim_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	send_note(peer, WEFT_TYPE_RETURN, 0, peer->allowance);
	peer->allowance = 0;
}

static void reclaim_idle(struct weft_peer *needy)
{
	struct weft_transport *transport = needy->transport;

	if (transport->budget >= transport->space->unexpected_limit / BUDGET_SHARE)
		return;
	for (int i = 0; i < RECLAIMS_PER_GRANT; i++) {
		struct weft_peer *idle =
			weft_list_first(&transport->holders, struct weft_peer, holder);

		if (!idle || idle == needy)
			return;
		weft_list_remove(&idle->holder);
		if (idle->granted)
			send_note(idle, WEFT_TYPE_RECLAIM, 0, 0);
	}
}

static void book(struct weft_peer *peer, size_t amount)
{
	struct weft_transport *transport = peer->transport;

	transport->budget -= amount;
	peer->granted += amount;
	/* The next top-up comes when half of this is spent. */
	peer->grant_window = peer->granted;
	weft_list_move_tail(&transport->holders, &peer->holder);
}

static void grant(struct weft_peer *peer, size_t amount, unsigned int flags)
{
	book(peer, amount);
	send_note(peer, WEFT_TYPE_GRANT, flags, amount);
}

static size_t fair_amount(const struct weft_peer *peer)
{
	size_t budget = peer->transport->budget;
	bool scarce = budget < peer->transport->space->unexpected_limit / 2;
	size_t least = scarce ? WINDOW_MIN_SCARCE : WINDOW_MIN;
	size_t window = weft_min(weft_max(2 * peer->grant_window, least), WINDOW_MAX);

	return weft_min(window - weft_min(peer->granted, window), budget / BUDGET_SHARE);
}

uint32_t weft_allowance_open(struct weft_peer *peer)
{
	reclaim_idle(peer);
	book(peer, fair_amount(peer));
	return peer->granted;
}

void weft_allowance_top_up(struct weft_peer *peer)
{
	size_t amount = fair_amount(peer);

	reclaim_idle(peer);
	/* Crumbs would cost a message each; a sender that needs one asks. */
	if (amount && amount >= weft_min(WINDOW_MIN, peer->transport->space->unexpected_limit) /
					((size_t)2 * BUDGET_SHARE))
		grant(peer, amount, 0);
}

void weft_ask_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	size_t need = weft_note_in(message).value;
	size_t lacks = need - weft_min(need, peer->granted);

	if (need > weft_allowance_cost(weft_channel_max_payload(&peer->channel))) {
		weft_peer_reject(peer);
		return;
	}
	reclaim_idle(peer);
	if (lacks > peer->transport->budget)
		send_note(peer, WEFT_TYPE_GRANT, WEFT_ANSWER | WEFT_DENIED, 0);
	else
		grant(peer, lacks ? weft_max(lacks, fair_amount(peer)) : 0, WEFT_ANSWER);
}

void weft_return_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	size_t amount = weft_note_in(message).value;

	if (amount > peer->granted) {
		weft_peer_reject(peer);
		return;
	}
	peer->granted -= amount;
	peer->grant_window = peer->granted;
	peer->transport->budget += amount;
}

void weft_allowance_forget_peer(struct weft_peer *peer)
{
	peer->transport->budget += peer->granted;
	weft_list_remove(&peer->holder);
}
