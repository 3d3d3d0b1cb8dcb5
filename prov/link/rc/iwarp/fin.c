#include "link/rc/sq.h"
#include "fin.h"

static bool has_cookies(const struct rc_conn *conn)
{
	for (const struct rc_desc *desc = conn->posted.first; desc; desc = desc->next) {
		if (desc->cookie)
			return true;
	}
	return false;
}

bool weft_rc_iwarp_lingers(struct rc_conn *conn)
{
	uint64_t now;

	if (!rc_is_iwarp(conn->link) || conn->state != RC_STARTED || !conn->peer_closed ||
	    !has_cookies(conn))
		return false;
	now = weft_now();
	if (!conn->drain.deadline)
		conn->drain.deadline = now + WEFT_FIN_TIME;
	if (conn->unsignalled)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
	weft_progress_tick_at(conn->link->link.set, now + WEFT_MILLISECOND);
	return now < conn->drain.deadline;
}
