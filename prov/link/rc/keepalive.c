#include "keepalive.h"
#include "setup/qp_break.h"
#include "sq.h"

/*
 * A round may find the last keepalive's completion unpolled, so two can pass after a cut. With the
 * retries, whose timers Linux may stretch by an eighth, that makes 0.95 of the link timeout.
 * That holds on Soft-RoCE. InfiniBand lets a NIC take up to four times as long over a try, and iWARP's
 * TCP retries for minutes, so elsewhere the rounds also watch for a queue that does not move.
 */
enum {
	ROUNDS_PER_TIMEOUT = 10,
	STALLED_ROUNDS = 7,
	SLICE = 128,
	/* Bytes in a millisecond, below which a large request is not merely slow. */
	RATE_MIN = 8 << 10,
};

uint64_t weft_rc_retry_time(const struct rc_link *link)
{
	return weft_silence_time(link->link.set);
}

static uint64_t slice_time(const struct rc_link *link)
{
	uint64_t slices = (weft_max(link->conn_count, 1) + SLICE - 1) / SLICE;

	return weft_link_timeout(link->link.set) / ROUNDS_PER_TIMEOUT / slices;
}

void weft_rc_keepalive_arm(struct rc_link *link)
{
	struct rc_keepalive *keepalive = &link->keepalive;
	uint64_t now = weft_now();

	keepalive->wanted = true;
	/* What has just been sent serves as the first keepalive. */
	if (!keepalive->left && keepalive->next_slice < now)
		keepalive->next_slice = now + slice_time(link);
	weft_progress_tick_at(link->link.set, keepalive->next_slice);
}

/* For the bytes that must cross before a completion comes. iWARP's requests are kept short instead. */
static uint64_t rounds_to_send(const struct rc_conn *conn)
{
	const struct rc_desc *first = conn->posted.first, *later = first;
	uint64_t bytes;

	if (rc_is_iwarp(conn->link))
		return 0;
	for (int i = 0; later && i <= RC_SIGNAL_EVERY; i++)
		later = later->next;
	bytes = (uint64_t)((later ? later->psn : conn->psn) - first->psn) * conn->mtu;
	return bytes / RATE_MIN * WEFT_MILLISECOND * ROUNDS_PER_TIMEOUT /
	       weft_link_timeout(conn->link->link.set);
}

/* Rounds are counted, since this process may have been stopped. */
static void limit_retries(struct rc_conn *conn)
{
	uint64_t oldest = rc_awaits_completion(conn) ? conn->posted.first->id : 0;

	conn->stalled_rounds = oldest && oldest == conn->stalled_id ? conn->stalled_rounds + 1 : 0;
	conn->stalled_id = oldest;
	conn->link->keepalive.wanted |= oldest != 0;
	if (conn->stalled_rounds >= STALLED_ROUNDS &&
	    conn->stalled_rounds >= STALLED_ROUNDS + rounds_to_send(conn))
		weft_rc_break_silent(conn, "the peer's NIC does not answer");
}

/* A request that is under way is as good as a keepalive. Idle peers leave half of the pool free. */
static void keep_alive(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	uint32_t keep = RC_RESERVE;

	if (conn->state != RC_STARTED || !weft_channel_is_connected(conn->conn.channel))
		return;
	if (!weft_channel_owner_waits(conn->conn.channel)) {
		if (conn->idle_round == link->keepalive.idle_round)
			return;
		keep = link->desc_count / 2;
	}
	link->keepalive.wanted = true;
	if (!rc_awaits_completion(conn) && link->free_desc_count > keep &&
	    weft_rc_post_nop(conn, RC_DESC_CONTROL))
		conn->idle_round = link->keepalive.idle_round;
}

static void run_slice(struct rc_link *link, uint64_t now)
{
	struct rc_keepalive *keepalive = &link->keepalive;

	if (!keepalive->left) {
		keepalive->wanted = false;
		keepalive->left = link->conn_count;
		if (now >= keepalive->next_idle_round) {
			keepalive->idle_round++;
			keepalive->next_idle_round = now + weft_link_timeout(link->link.set);
		}
	}
	keepalive->next_slice = now + slice_time(link);
	for (int i = 0; i < SLICE && keepalive->left; i++, keepalive->left--) {
		struct rc_conn *conn = weft_list_first(&link->conns, struct rc_conn, node);

		weft_list_move_tail(&link->conns, &conn->node);
		keep_alive(conn);
		if (!link->is_rxe && conn->state == RC_STARTED)
			limit_retries(conn);
	}
}

/* Any tick may start a round, so a wait that began without a send is found too. */
void weft_rc_keepalive_tick(struct rc_link *link, uint64_t now)
{
	struct rc_keepalive *keepalive = &link->keepalive;

	if (!link->conn_count)
		return;
	if (now >= keepalive->next_slice)
		run_slice(link, now);
	weft_progress_tick_at(link->link.set,
			      keepalive->wanted || keepalive->left ?
				      keepalive->next_slice :
				      weft_max(keepalive->next_slice, keepalive->next_idle_round));
}
