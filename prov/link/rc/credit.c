#include "credit.h"
#include "recv.h"
#include "send.h"
#include "sq.h"

enum {
	GROWTH_FACTOR = 4,
	/* The first few peers start with a window of up to this, and later ones with one credit. */
	FIRST_PEERS = 8,
	FIRST_WINDOW_MAX = 64,
	/* A sender that runs out of a smaller window wakes its peer, which may then widen it. */
	QUIET_WINDOW = 32,
	/* All windows together: enough to fill any wire, and a little for each peer. */
	EXTRA_BASE = 1024,
	EXTRA_PER_PEER = 3,
	/* A peer that has asked this often is worth further receives. */
	BUSY_ASKS = 8,
	EXPIRY_REVIEWS = 5,
};

#define REVIEW_TIME (100 * WEFT_MILLISECOND)
#define POLL_TIME_MIN WEFT_MILLISECOND
#define POLL_TIME_MAX (16 * WEFT_MILLISECOND)

static uint32_t less(size_t amount, size_t part)
{
	return (uint32_t)(amount - weft_min(amount, part));
}

/* The receives that are spoken for by nobody; negative if credits outnumber them. */
static int64_t spare(const struct rc_link_rx *rx)
{
	return (int64_t)rx->count - rx->slack - rx->floors - rx->answers - rx->extra;
}

/*
 * What the windows may take beyond their floors, out of that many receives. An eighth is kept for
 * answers and new peers. Where idle peers would take all, a quarter still goes to the busy ones.
 */
static uint32_t extra_room(const struct rc_link_rx *rx, uint32_t receives)
{
	size_t kept = rx->floors + weft_max(rx->answers, receives / 8 + 1);

	if (receives == rx->limit)
		kept = weft_min(kept, receives * 3 / 4);
	return less(receives - rx->slack, kept);
}

static uint32_t grantable(const struct rc_link_rx *rx)
{
	return less(extra_room(rx, rx->count),
		    rc_recv_can_grow(rx) ? rx->extra : rx->extra - rx->expired);
}

/* Two thirds of what the others leave. So busy peers converge on equal shares, and some is left. */
static uint32_t fair_window(const struct rc_conn *conn)
{
	const struct rc_link_rx *rx = &conn->link->rx;
	uint32_t others = rx->extra - rx->expired - (conn->credits.window - 1U);
	size_t budget =
		weft_min(extra_room(rx, rx->limit), EXTRA_BASE + EXTRA_PER_PEER * rx->floors);

	return 1 + less(budget, others) * 2 / 3;
}

/* Whether a receive may be spoken for now. The pool grows a little ahead of the need. */
static bool has_spare(struct rc_link *link)
{
	if (spare(&link->rx) <= link->rx.count / 16)
		weft_rc_recv_grow(link);
	return spare(&link->rx) > 0 || !rc_recv_can_grow(&link->rx);
}

static void set_expired(struct rc_conn *conn, bool expired)
{
	struct rc_credits *credits = &conn->credits;
	uint32_t extra = credits->window - 1U;

	if (credits->expired != expired)
		conn->link->rx.expired += expired ? extra : -extra;
	credits->expired = expired;
}

static void set_window(struct rc_conn *conn, uint32_t window)
{
	set_expired(conn, false);
	conn->link->rx.extra += window - conn->credits.window;
	conn->credits.window = (uint8_t)window;
}

/* The change comes out of what the peer is owed, or adds to that. */
static void resize(struct rc_conn *conn, uint32_t window)
{
	conn->credits.header.credits += (uint8_t)(window - conn->credits.window);
	set_window(conn, window);
}

static void count_reclaimed(struct rc_conn *conn, uint32_t count)
{
	conn->credits.asks = 0;
	weft_stats_add(conn->link->link.set->stats, WEFT_STAT_credits_reclaimed, count);
}

static void reclaim(struct rc_conn *conn)
{
	struct rc_credits *credits = &conn->credits;
	uint32_t owed = (uint32_t)weft_min(credits->header.credits, credits->window - 1U);

	if (owed && !(credits->header.flags & RC_ANSWER)) {
		resize(conn, credits->window - owed);
		count_reclaimed(conn, owed);
	}
	if (credits->window > 1 && !credits->reclaiming && conn->conn.channel->up &&
	    weft_rc_credits_usable(conn, 1, true))
		credits->reclaiming = weft_rc_send_control(conn, RC_RECLAIM, 0, WEFT_URGENT);
}

static void review_peer(struct rc_conn *conn)
{
	struct rc_credits *credits = &conn->credits;

	if (credits->reviewed != credits->received) {
		credits->reviewed = credits->received;
		credits->idle_reviews = 0;
		credits->reclaiming = false;
		set_expired(conn, false);
		return;
	}
	if (credits->expired || !credits->idle_reviews++)
		return;
	if (conn->state == RC_STARTED)
		reclaim(conn);
	if (credits->idle_reviews < EXPIRY_REVIEWS)
		return;
	set_expired(conn, true);
	weft_stats_add(conn->link->link.set->stats, WEFT_STAT_credits_expired,
		       credits->window - 1U);
}

/* Only a shortage starts a review, so a job that pauses as a whole keeps its windows. */
static void review(struct rc_link *link)
{
	uint64_t now = weft_now();
	struct rc_conn *conn;

	if (now < link->rx.next_review)
		return;
	link->rx.next_review = now + REVIEW_TIME;
	weft_list_for_each(conn, &link->conns, node) {
		if (conn->credits.window > 1)
			review_peer(conn);
	}
}

int weft_rc_credits_admit(struct rc_conn *conn)
{
	return 0;
}

void weft_rc_credits_leave(struct rc_conn *conn)
{
	weft_rc_credits_close(conn);
}

int weft_rc_credits_open(struct rc_conn *conn)
{
	struct rc_link_rx *rx = &conn->link->rx;

	if (conn->credits.window)
		return 0;
	if (!grantable(rx))
		review(conn->link);
	if (!has_spare(conn->link))
		return -FI_EAGAIN;
	conn->credits.window = 1;
	if (++rx->floors <= FIRST_PEERS)
		set_window(conn, (uint32_t)weft_min(1 + grantable(rx) / 2, FIRST_WINDOW_MAX));
	return 0;
}

void weft_rc_credits_close(struct rc_conn *conn)
{
	struct rc_credits *credits = &conn->credits;

	if (credits->window) {
		set_window(conn, 1);
		conn->link->rx.floors--;
	}
	conn->link->rx.answers -= credits->asking;
	*credits = (struct rc_credits){ .sent = credits->sent, .received = credits->received };
}

static void set_peer_window(struct rc_credits *credits, uint32_t window)
{
	credits->peer_window = (uint8_t)window;
	credits->low = credits->asking ? 1 : window / 2 + 1;
}

void weft_rc_credits_join(struct rc_conn *conn, uint32_t peer_window)
{
	conn->credits.held = peer_window;
	set_peer_window(&conn->credits, peer_window);
}

void weft_rc_poll_later(struct rc_link *link)
{
	uint64_t now = weft_now(), delay = POLL_TIME_MIN + now - link->rx.last_move;

	weft_progress_tick_at(link->link.set, now + weft_min(delay, POLL_TIME_MAX));
}

/* Neither an urgent message nor a small window may make a sender depend on a program's polls. */
uint32_t weft_rc_credits_usable(struct rc_conn *conn, uint32_t wanted, bool urgent)
{
	const struct rc_credits *credits = &conn->credits;
	bool wakes = urgent || credits->peer_window < QUIET_WINDOW;
	bool takes_all = credits->asking ? wakes : has_spare(conn->link);
	uint32_t usable = takes_all ? credits->held : less(credits->held, credits->low);

	if (usable < wanted && wakes)
		weft_rc_poll_later(conn->link);
	return (uint32_t)weft_min(usable, wanted);
}

/* An answer that no receive backs must not lie in the queue, where it could keep urgent ones out. */
static void ask(struct rc_conn *conn, bool more)
{
	struct rc_credits *credits = &conn->credits;
	struct rc_link_rx *rx = &conn->link->rx;

	credits->header.flags |= RC_ASK;
	if (more)
		credits->header.flags |= RC_MORE | RC_WAKE;
	if (spare(rx) <= 0)
		credits->header.flags |= RC_WAKE;
	rx->answers++;
	rx->last_move = weft_now();
	credits->asking = true;
	credits->low = 1;
}

unsigned int weft_rc_credits_spend(struct rc_conn *conn, bool more)
{
	struct rc_credits *credits = &conn->credits;

	if (--credits->held < credits->low && !credits->asking)
		ask(conn, more);
	return credits->held ? 0 : WEFT_URGENT;
}

bool weft_rc_credits_take(struct rc_conn *conn, struct rc_header header)
{
	struct rc_credits *credits = &conn->credits;

	if (!rc_credits_may_take(credits, header.credits))
		return false;
	credits->held += header.credits;
	if (!(header.flags & RC_ANSWER))
		return header.kind != RC_CREDIT;
	if (!credits->asking || !header.credits || !header.window || header.window > RC_WINDOW_MAX)
		return false;
	conn->link->rx.answers--;
	credits->asking = false;
	set_peer_window(credits, header.window);
	return true;
}

/* A peer that asks once has only sent a message, and need not be busy. */
static void adjust_window(struct rc_conn *conn, bool more)
{
	struct rc_credits *credits = &conn->credits;
	struct rc_link *link = conn->link;
	uint32_t window = credits->window, wanted = window, target;

	set_expired(conn, false);
	if (credits->asks || more)
		wanted = (uint32_t)weft_min(GROWTH_FACTOR * window, RC_WINDOW_MAX);
	credits->asks += credits->asks < BUSY_ASKS;
	target = (uint32_t)weft_min(wanted, fair_window(conn));
	if (target > window + grantable(&link->rx) && (more || credits->asks == BUSY_ASKS))
		weft_rc_recv_grow(link);
	target = (uint32_t)weft_min(target, window + grantable(&link->rx));
	/* The answer brings at least one credit. */
	resize(conn, (uint32_t)weft_max(target, window + 1 - credits->header.credits));
	if (target < wanted)
		review(link);
}

static bool send_urgent_answer(struct rc_conn *conn)
{
	struct rc_credits *credits = &conn->credits;
	struct rc_header former = credits->header;

	credits->header.credits++;
	credits->header.window = credits->window;
	credits->header.flags |= RC_ANSWER;
	if (!weft_rc_send_control(conn, RC_CREDIT, 0, WEFT_URGENT)) {
		credits->header = former;
		return false;
	}
	credits->answer_wakes = false;
	return true;
}

/* A stuck queue takes no more descriptors once the pool is low. The peer waits meanwhile. */
static bool send_answer(struct rc_conn *conn)
{
	const struct rc_credits *credits = &conn->credits;

	if (!credits->answer_wakes && !(credits->header.flags & RC_ANSWER))
		return true;
	if ((rc_pools_high(conn->link, false) || !rc_awaits_completion(conn)) &&
	    (credits->answer_wakes ? send_urgent_answer(conn) :
				     weft_rc_send_control(conn, RC_CREDIT, 0, 0)))
		return true;
	weft_rc_poll_later(conn->link);
	return false;
}

/* An answer waits for the end of the pass, since it may yet ride on a reply. An urgent one cannot. */
static void answer(struct rc_conn *conn, unsigned int flags)
{
	struct rc_credits *credits = &conn->credits;

	adjust_window(conn, flags & RC_MORE);
	rc_defer(conn);
	if (!(flags & RC_WAKE)) {
		credits->header.window = credits->window;
		credits->header.flags |= RC_ANSWER;
		return;
	}
	credits->header.credits--;
	credits->answer_wakes = true;
	if (conn->state == RC_STARTED)
		send_answer(conn);
}

/* With less than two credits, or fragments to send, this side is not idle after all. */
static void give_back(struct rc_conn *conn)
{
	struct rc_credits *credits = &conn->credits;

	if (conn->state != RC_STARTED || credits->held < 2 || conn->unacked ||
	    !weft_rc_send_control(conn, RC_RETURN, credits->held - 1, 0))
		return;
	credits->held = 1;
	set_peer_window(credits, 1);
}

static bool take_back(struct rc_conn *conn, uint32_t count)
{
	struct rc_credits *credits = &conn->credits;

	if (count >= less(credits->window, credits->header.credits))
		return false;
	set_window(conn, credits->window - count);
	count_reclaimed(conn, count);
	credits->reclaiming = false;
	credits->idle_reviews = 0;
	return true;
}

bool weft_rc_credits_account(struct rc_conn *conn, struct rc_header header)
{
	if (header.kind == RC_CREDIT || header.kind == RC_FIN)
		return true;
	if (header.kind == RC_RETURN)
		return take_back(conn, header.value);
	if (!rc_credits_owe_one(&conn->credits))
		return false;
	if (header.flags & RC_ASK)
		answer(conn, header.flags);
	if (header.kind == RC_RECLAIM)
		give_back(conn);
	return true;
}

/*
 * A peer that is stopped grants nothing, and is still better told. But a FIN never passes a message
 * that is left to send: without one, the peer sees a failure.
 */
static bool try_fin(struct rc_conn *conn)
{
	struct rc_credits *credits = &conn->credits;

	if (conn->unacked || (!credits->held && weft_now() < credits->fin_deadline) ||
	    !weft_rc_send_control(conn, RC_FIN, 0, WEFT_URGENT))
		return false;
	credits->held = less(credits->held, 1);
	credits->fin_deadline = 0;
	return true;
}

void weft_rc_send_fin(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	conn->credits.fin_deadline = weft_now() + WEFT_FIN_TIME / 2;
	if (!try_fin(conn))
		rc_defer(conn);
}

bool weft_rc_return_credits(struct rc_conn *conn)
{
	bool answered = send_answer(conn);

	return (!conn->credits.fin_deadline || conn->state != RC_STARTED || try_fin(conn)) &&
	       answered;
}
