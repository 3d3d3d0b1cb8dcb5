#include "recv_budget.h"
#include "recv_pool.h"

enum {
	/* Beside RC_EXTRA_BASE, the windows together get a little for each peer. */
	EXTRA_PER_PEER = 3,
	ANSWERS_KEPT = 32,
	GROW_AHEAD = 4,
	/* Windows leave this part of the receives to new peers. */
	NEW_PEERS_SHARE = 8,
};

/* What would be left of that many receives, if every peer owed an answer. */
static uint32_t left_at_worst(const struct rc_link_rx *rx, uint32_t receives)
{
	return rc_less(receives, rx->slack + RC_FLOOR * rx->floors + rx->extra);
}

static uint32_t left_now(const struct rc_link_rx *rx, size_t answers)
{
	return rc_less(rx->count, rx->slack + rx->floors + answers + rx->extra);
}

/* For floors and windows. Own queues may hold more buffers than their windows need. */
static uint32_t spare(const struct rc_link_rx *rx)
{
	size_t answers = weft_min(rx->floors, weft_max(rx->answers, ANSWERS_KEPT));

	if (!rx->srq)
		return rx->free.count;
	if (rx->keeps_answers)
		return left_at_worst(rx, rx->count);
	return (uint32_t)weft_min(left_now(rx, answers), left_at_worst(rx, rx->limit));
}

/* Growing does not help once the floors have spoken for all that there may ever be. */
static bool can_grow_by(const struct rc_link_rx *rx, uint32_t receives)
{
	return rc_recv_can_grow(rx) && left_at_worst(rx, rx->limit) >= receives;
}

enum rc_room weft_rc_budget_floor(struct rc_link *link)
{
	const struct rc_link_rx *rx = &link->rx;

	if (spare(rx) < RC_FLOOR + GROW_AHEAD && can_grow_by(rx, RC_FLOOR))
		weft_rc_recv_grow(link);
	if (spare(rx) >= RC_FLOOR)
		return RC_ROOM_NOW;
	if (can_grow_by(rx, RC_FLOOR))
		return RC_ROOM_GROWING;
	return rx->limit >= rx->slack + RC_FLOOR * (rx->floors + 1) ? RC_ROOM_IN_WINDOWS :
								      RC_ROOM_NONE;
}

bool weft_rc_budget_answer(struct rc_link *link)
{
	const struct rc_link_rx *rx = &link->rx;

	if (left_now(rx, rx->answers) < weft_min(GROW_AHEAD, rx->floors - rx->answers))
		weft_rc_recv_grow(link);
	return left_now(rx, rx->answers);
}

uint32_t weft_rc_budget_grantable(const struct rc_link_rx *rx)
{
	return rc_less(spare(rx), rx->count / NEW_PEERS_SHARE);
}

/*
 * Two thirds of what the others leave. So busy peers converge on equal shares, and some is left.
 * What stopped peers hold stays theirs, but the pool may grow to make up for it.
 */
uint32_t weft_rc_budget_window(const struct rc_conn *conn)
{
	const struct rc_link_rx *rx = &conn->link->rx;
	uint32_t others = rx->extra - (conn->credits.window - 1U);
	size_t wanted = weft_min(rx->extra_max, RC_EXTRA_BASE + EXTRA_PER_PEER * rx->floors);
	size_t room =
		rc_less(rx->limit - rx->limit / NEW_PEERS_SHARE, rx->slack + RC_FLOOR * rx->floors);
	size_t budget = weft_min(wanted + weft_min(rx->expired, wanted), room);

	return 1 + rc_less(budget, others) * 2 / 3;
}
