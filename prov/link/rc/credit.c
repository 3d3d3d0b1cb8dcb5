#include "credit.h"
#include "recv_budget.h"
#include "recv_own.h"
#include "recv_pool.h"
#include "send.h"
#include "link/rc/setup/evict.h"
#include "sq.h"

enum {
	GROWTH_FACTOR = 4,
	/* The first few peers start with a window of up to this, and later ones with one credit. */
	FIRST_PEERS = 8,
	FIRST_WINDOW_MAX = 64,
	/* A sender that runs out of a smaller window wakes its peer, which may then widen it. */
	QUIET_WINDOW = 32,
	/* A peer that has asked this often is worth further receives. The others share these few. */
	BUSY_ASKS = 8,
	CALM_EXTRA = 96,
	EXPIRY_REVIEWS = 5,
};

#define REVIEW_TIME (100 * WEFT_MILLISECOND)
#define POLL_TIME_MIN WEFT_MILLISECOND
#define POLL_TIME_MAX (16 * WEFT_MILLISECOND)

/* An own queue has to hold the answer's receive too. */
static uint32_t window_max(const struct rc_link *link)
{
	return link->rx.srq ? RC_WINDOW_MAX : RC_RECV_DEPTH - 1;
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
	weft_rc_own_fill(conn);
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

/* Neither an urgent message nor a small window may make a sender depend on a program's polls. */
static uint32_t usable_now(struct rc_conn *conn, uint32_t wanted, bool urgent)
{
	const struct rc_credits *credits = &conn->credits;
	bool wakes = urgent || credits->peer_window < QUIET_WINDOW;
	bool takes_all = credits->asking ? wakes : weft_rc_budget_answer(conn->link);
	uint32_t usable = takes_all ? credits->held : rc_less(credits->held, credits->low);

	if (usable < wanted && wakes)
		weft_rc_poll_later(conn->link);
	return (uint32_t)weft_min(usable, wanted);
}

/* An own queue's receives come back only as they are used, so the peer is to use them all. */
static void reclaim(struct rc_conn *conn)
{
	struct rc_credits *credits = &conn->credits;
	uint32_t owed = (uint32_t)weft_min(credits->header.credits, credits->window - 1U);
	bool singly = !conn->link->rx.srq;

	if (singly) {
		resize(conn, rc_own_backed(conn));
	} else if (owed && !(credits->header.flags & RC_ANSWER)) {
		resize(conn, credits->window - owed);
		count_reclaimed(conn, owed);
	}
	if (credits->window > 1 && !credits->reclaiming && conn->conn.channel->up &&
	    usable_now(conn, 1, true))
		credits->reclaiming = weft_rc_send_control(conn, RC_RECLAIM, singly, WEFT_URGENT);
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
		if (rc_own_backed(conn) > 1)
			review_peer(conn);
	}
}

/* Further peers are then past the cap, and a busy one can take the place of an idle one. */
static void cap_peers(struct rc_link *link)
{
	struct weft_link_config *config = &link->link.set->config;

	if (link->rx.peers_max > config->max_qps || link->link.rail != WEFT_HOME_RAIL)
		return;
	config->max_qps = link->rx.peers_max;
	if (link->rx.floors == config->max_qps && link->rx.peers_by_memlock)
		weft_limit_hit(WEFT_LIMIT_MEMLOCK);
}

/* A peer that has no other link to take is kept waiting longer, since the holders may only be slow. */
static uint64_t admit_time(const struct weft_link_set *set)
{
	return weft_link_is_last(set, WEFT_LINK_RC) ? weft_link_timeout(set) / 2 :
						      EXPIRY_REVIEWS * REVIEW_TIME;
}

static int await_room(struct rc_conn *conn, enum rc_room room)
{
	struct rc_credits *credits = &conn->credits;
	uint64_t now = weft_now();

	if (room == RC_ROOM_GROWING)
		return -FI_EAGAIN;
	if (!credits->admit_deadline)
		credits->admit_deadline = now + admit_time(conn->link->link.set);
	if (room == RC_ROOM_IN_WINDOWS && now < credits->admit_deadline)
		return -FI_EAGAIN;
	weft_count(conn->link->link.set->stats, peers_declined);
	return -FI_ENOMEM;
}

int weft_rc_credits_admit(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	enum rc_room room;

	if (conn->credits.window)
		return 0;
	room = weft_rc_budget_floor(link);
	if (room != RC_ROOM_NOW || !weft_rc_budget_grantable(&link->rx))
		review(link);
	if (room != RC_ROOM_NOW)
		return await_room(conn, room);
	conn->credits.window = 1;
	link->rx.floors++;
	weft_rc_own_fill(conn);
	cap_peers(link);
	return 0;
}

void weft_rc_credits_leave(struct rc_conn *conn)
{
	struct rc_link_rx *rx = &conn->link->rx;

	if (!conn->credits.window)
		return;
	set_window(conn, 1);
	weft_rc_own_trim(conn, 0);
	rx->answers -= conn->credits.asking;
	rx->floors--;
}

int weft_rc_credits_open(struct rc_conn *conn)
{
	const struct rc_link_rx *rx = &conn->link->rx;

	if (!conn->credits.announced && rx->floors <= FIRST_PEERS) {
		size_t window = weft_min(1 + weft_rc_budget_grantable(rx) / 2, FIRST_WINDOW_MAX);

		set_window(conn, (uint32_t)weft_min(window, weft_rc_budget_window(conn)));
	}
	conn->credits.announced = true;
	return weft_rc_own_post(conn);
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

/* With no receive for an answer, and none to be had, this one depends on peers that do not run. */
static void note_starved(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;

	weft_rc_poll_later(link);
	if (!rc_recv_can_grow(&link->rx) &&
	    weft_now() > link->rx.last_move + admit_time(link->link.set))
		weft_rc_evict_one(conn,
				  "it needs credit, and no further receive can be registered");
}

uint32_t weft_rc_credits_usable(struct rc_conn *conn, uint32_t wanted, bool urgent)
{
	uint32_t usable = usable_now(conn, wanted, urgent);

	if (usable < weft_min(wanted, conn->credits.held) && !conn->credits.asking)
		note_starved(conn);
	return usable;
}

static void ask(struct rc_conn *conn, bool more)
{
	struct rc_credits *credits = &conn->credits;
	struct rc_link_rx *rx = &conn->link->rx;

	credits->header.flags |= RC_ASK;
	if (more)
		credits->header.flags |= RC_MORE | RC_WAKE;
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

static bool take_back(struct rc_conn *conn, uint32_t count)
{
	struct rc_credits *credits = &conn->credits;

	if (count >= rc_less(credits->window, credits->header.credits))
		return false;
	set_window(conn, credits->window - count);
	count_reclaimed(conn, count);
	credits->reclaiming = false;
	credits->idle_reviews = 0;
	return true;
}

/* A RETURN counts here too, so that an own queue does not get its buffer again. */
bool weft_rc_credits_take(struct rc_conn *conn, struct rc_header header)
{
	struct rc_credits *credits = &conn->credits;

	if (!rc_credits_may_take(credits, header.credits))
		return false;
	if (header.kind == RC_RETURN && !take_back(conn, header.value))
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

/* What a window may grow by. Only a busy peer makes the pool grow. */
static uint32_t find_extra(struct rc_link *link, uint32_t wanted, bool busy)
{
	const struct rc_link_rx *rx = &link->rx;

	if (!busy)
		wanted = (uint32_t)weft_min(wanted, rc_less(CALM_EXTRA, rx->extra));
	else if (wanted > weft_rc_budget_grantable(rx))
		weft_rc_recv_grow(link);
	return (uint32_t)weft_min(wanted, weft_rc_budget_grantable(rx));
}

/* A peer that asks once has only sent a message, and need not be busy. False if credit is short. */
static bool adjust_window(struct rc_conn *conn, bool more)
{
	struct rc_credits *credits = &conn->credits;
	uint32_t window = credits->window, wanted = window, target;

	set_expired(conn, false);
	if (credits->asks || more)
		wanted = (uint32_t)weft_min(GROWTH_FACTOR * window, window_max(conn->link));
	credits->asks += credits->asks < BUSY_ASKS;
	target = (uint32_t)weft_min(wanted, weft_rc_budget_window(conn));
	if (target > window)
		target = window + find_extra(conn->link, target - window,
					     more || credits->asks == BUSY_ASKS);
	/* The answer brings at least one credit. */
	resize(conn, (uint32_t)weft_max(target, window + 1 - credits->header.credits));
	return target == wanted;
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
	bool ample = adjust_window(conn, flags & RC_MORE);

	rc_defer(conn);
	if (flags & RC_WAKE) {
		credits->header.credits--;
		credits->answer_wakes = true;
		if (conn->state == RC_STARTED)
			send_answer(conn);
	} else {
		credits->header.window = credits->window;
		credits->header.flags |= RC_ANSWER;
	}
	/* Only now: a review may take this peer's credits too, and must leave the answer's. */
	if (!ample)
		review(conn->link);
}

/* With less than two credits, or fragments to send, this side is not idle after all. */
static void give_back(struct rc_conn *conn, bool singly)
{
	struct rc_credits *credits = &conn->credits;

	while (conn->state == RC_STARTED && credits->held > 1 && !conn->backlog) {
		uint32_t count = singly ? 1 : credits->held - 1;

		if (!weft_rc_send_control(conn, RC_RETURN, count, 0))
			return;
		credits->held -= count;
		set_peer_window(credits, 1);
		/* The peer asks again for the rest. */
		if (!rc_sq_fits(conn, 1, false))
			return;
	}
}

bool weft_rc_credits_account(struct rc_conn *conn, struct rc_header header)
{
	if (header.kind == RC_CREDIT || header.kind == RC_FIN || header.kind == RC_RETURN)
		return true;
	if (!rc_credits_owe_one(&conn->credits))
		return false;
	if (header.flags & RC_ASK)
		answer(conn, header.flags);
	if (header.kind == RC_RECLAIM)
		give_back(conn, header.value);
	return true;
}

/* A sender with no credit has asked for one, and has woken the peer. */
static bool try_fin(struct rc_conn *conn)
{
	struct rc_credits *credits = &conn->credits;

	if (conn->backlog || !credits->held || !weft_rc_send_control(conn, RC_FIN, 0, WEFT_URGENT))
		return false;
	credits->held = 0;
	credits->fin_waits = false;
	return true;
}

void weft_rc_send_fin(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	conn->credits.fin_waits = true;
	if (!try_fin(conn))
		rc_defer(conn);
}

bool weft_rc_return_credits(struct rc_conn *conn)
{
	bool answered = send_answer(conn);

	return (!rc_fin_waits(conn) || try_fin(conn)) && answered;
}
