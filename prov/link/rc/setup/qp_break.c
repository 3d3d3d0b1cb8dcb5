#include "link/verbs/qp.h"
#include "qp_break.h"

/* A dead device never returns the marker. */
#define MARKER_TIME (5 * WEFT_SECOND)

void weft_rc_start_drain(struct rc_conn *conn)
{
	struct weft_link_set *set = conn->link->link.set;

	weft_stats_add(set->stats, WEFT_STAT_qp_active, (uint64_t)-1);
	weft_count(set->stats, qp_dead);
	conn->drain.suspect = conn->state == RC_JOINED;
	conn->state = RC_DRAINING;
	conn->drain.deadline = weft_now() + MARKER_TIME;
	weft_qp_to_error(conn->qp);
	rc_defer(conn);
	weft_progress_tick_soon(set);
}

void weft_rc_break(struct rc_conn *conn, const char *cause)
{
	if (!rc_is_connected(conn))
		return;
	weft_rc_start_drain(conn);
	weft_channel_broken(conn->conn.channel, cause);
}

void weft_rc_break_silent(struct rc_conn *conn, const char *cause)
{
	if (!rc_is_connected(conn))
		return;
	weft_rc_start_drain(conn);
	weft_channel_fell_silent(conn->conn.channel, cause);
}
