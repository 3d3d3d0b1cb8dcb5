/* Stopping a queue pair. Anything in rc may do that, so this calls nothing else there. */
#pragma once

#include "link/rc/rc.h"

/* For one that is connected. */
void weft_rc_start_drain(struct rc_conn *conn);
/* Starts to drain the queue pair, and has the channel reconnect. */
void weft_rc_break(struct rc_conn *conn, const char *cause);
/* The peer's NIC has not answered. */
void weft_rc_break_silent(struct rc_conn *conn, const char *cause);

static inline bool rc_is_connected(const struct rc_conn *conn)
{
	return conn->state == RC_JOINED || conn->state == RC_STARTED;
}
