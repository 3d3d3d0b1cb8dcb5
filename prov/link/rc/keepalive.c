/*
 * Probes, which the peer's NIC answers: so a process that is only busy or stopped is waited for.
 *
 * A queue pair with nothing to send never learns that its peer is gone. A peer that owes something
 * is therefore probed in every round, and any other once in the hub's patience.
 */
#include "rc.h"

/*
 * A round may find the last probe's completion unpolled, so two can pass after a cut. With the
 * retries, whose timers Linux may stretch by an eighth, that makes 0.95 of the patience.
 */
enum {
	ROUNDS_PER_TIMEOUT = 10,
	SLICE = 128,
};

uint64_t weft_rc_retry_time(const struct rc_link *link)
{
	return weft_link_timeout(link->link.set) * 2 / 3;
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
	/* What has just been sent serves as the first probe. */
	if (!keepalive->left && keepalive->next_slice < now)
		keepalive->next_slice = now + slice_time(link);
	weft_progress_tick_at(link->link.set, keepalive->next_slice);
}

/* A request that is under way is as good as a probe. Idle peers leave half of the records free. */
static void keep_alive(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	uint32_t keep = RC_RESERVE;

	if (conn->state != RC_STARTED || !conn->conn.channel->up)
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
	}
}

/* Any tick may start a round, so a wait that began without a send is found too. */
void weft_rc_tick(struct weft_link *base)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);
	struct rc_keepalive *keepalive = &link->keepalive;
	uint64_t now = weft_now();

	if (atomic_load(&link->nic->failed))
		weft_rc_fail_all(link, "the device has failed");
	weft_rc_expire_idle_qps(link, now);
	weft_rc_plan_eviction(link, now);
	if (!link->conn_count)
		return;
	if (now >= keepalive->next_slice)
		run_slice(link, now);
	weft_progress_tick_at(base->set,
			      keepalive->wanted || keepalive->left ?
				      keepalive->next_slice :
				      weft_max(keepalive->next_slice, keepalive->next_idle_round));
}

/* The large ones wait for the small one, whose answer their failure could cut off. */
enum weft_probe_result weft_rc_check(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->state != RC_JOINED || conn->in_flight)
		return conn->passage;
	if (conn->passage == WEFT_PROBE_NO_ANSWER)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
	else if (conn->passage == WEFT_PROBE_SMALL_ONLY)
		weft_rc_post_full_packets(conn);
	return conn->passage;
}

void weft_rc_note_passage(struct rc_conn *conn)
{
	if (conn->in_flight)
		return;
	conn->passage =
		conn->passage == WEFT_PROBE_NO_ANSWER ? WEFT_PROBE_SMALL_ONLY : WEFT_PROBE_OK;
	weft_rc_check(&conn->conn);
}
