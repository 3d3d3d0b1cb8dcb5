/*
 * Closing on iWARP. A peer's write may be placed with no read behind it yet, and would end in doubt.
 * So the side that gets the FIN has its writes confirmed and then disconnects, and the side that sent
 * it waits for that, within WEFT_FIN_TIME.
 */
#pragma once

#include "link/rc/rc.h"

/* Whether a connection that is ending keeps its queue pair a little longer. */
bool weft_rc_iwarp_lingers(struct rc_conn *conn);

static inline bool rc_iwarp_awaits_disconnect(const struct rc_conn *conn)
{
	return rc_is_iwarp(conn->link) && conn->conn.channel->fin_sent && conn->state == RC_STARTED;
}
