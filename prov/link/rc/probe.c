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
	ROUNDS_IN_PATIENCE = 10,
	SLICE = 128,
};

uint64_t weft_rc_retry_time(const struct rc_link *link)
{
	return weft_hub_patience(link->link.hub) * 2 / 3;
}

static uint64_t slice_time(const struct rc_link *link)
{
	uint64_t slices = (weft_max(link->conn_count, 1) + SLICE - 1) / SLICE;

	return weft_hub_patience(link->link.hub) / ROUNDS_IN_PATIENCE / slices;
}

void weft_rc_want_round(struct rc_link *link)
{
	struct rc_rounds *rounds = &link->rounds;
	uint64_t now = weft_now();

	rounds->wanted = true;
	/* What has just been sent serves as the first probe. */
	if (!rounds->left && rounds->next_slice < now)
		rounds->next_slice = now + slice_time(link);
	weft_hub_remind(link->link.hub, rounds->next_slice);
}

/* A request that is under way is as good as a probe. Idle peers leave half of the records free. */
static void visit(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	uint32_t keep = RC_RESERVE;

	if (conn->state != RC_STARTED || !conn->conn.channel->up)
		return;
	if (!link->link.hub->events->expects(conn->conn.channel)) {
		if (conn->census == link->rounds.census)
			return;
		keep = link->work_count / 2;
	}
	link->rounds.wanted = true;
	if (!rc_awaits_completion(conn) && link->free_work_count > keep &&
	    weft_rc_post_nothing(conn, RC_WORK_CONTROL))
		conn->census = link->rounds.census;
}

static void run_slice(struct rc_link *link, uint64_t now)
{
	struct rc_rounds *rounds = &link->rounds;

	if (!rounds->left) {
		rounds->wanted = false;
		rounds->left = link->conn_count;
		if (now >= rounds->next_census) {
			rounds->census++;
			rounds->next_census = now + weft_hub_patience(link->link.hub);
		}
	}
	rounds->next_slice = now + slice_time(link);
	for (int i = 0; i < SLICE && rounds->left; i++, rounds->left--) {
		struct rc_conn *conn = weft_list_first(&link->conns, struct rc_conn, node);

		weft_list_move_tail(&link->conns, &conn->node);
		visit(conn);
	}
}

/* Any tick may start a round, so a wait that began without a send is found too. */
void weft_rc_tick(struct weft_link *base)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);
	struct rc_rounds *rounds = &link->rounds;
	uint64_t now = weft_now();

	if (atomic_load(&link->nic->failed))
		weft_rc_fail_all(link, "the device has failed");
	weft_rc_expire_spares(link, now);
	weft_rc_plan_eviction(link, now);
	if (!link->conn_count)
		return;
	if (now >= rounds->next_slice)
		run_slice(link, now);
	weft_hub_remind(base->hub, rounds->wanted || rounds->left ?
					   rounds->next_slice :
					   weft_max(rounds->next_slice, rounds->next_census));
}

/* The large ones wait for the small one, whose answer their failure could cut off. */
enum weft_passage weft_rc_check(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->state != RC_JOINED || conn->in_flight)
		return conn->passage;
	if (conn->passage == WEFT_PASSED_NOTHING)
		weft_rc_post_nothing(conn, RC_WORK_CONTROL);
	else if (conn->passage == WEFT_PASSED_SMALL)
		weft_rc_post_full_packets(conn);
	return conn->passage;
}

void weft_rc_note_passage(struct rc_conn *conn)
{
	if (conn->in_flight)
		return;
	conn->passage = conn->passage == WEFT_PASSED_NOTHING ? WEFT_PASSED_SMALL : WEFT_PASSED_ALL;
	weft_rc_check(&conn->conn);
}
