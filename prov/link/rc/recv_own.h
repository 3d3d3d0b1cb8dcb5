/*
 * Receive queues of the queue pairs' own, for a device with no shared one that can be used.
 *
 * A connection holds a buffer for each credit of its peer's window, and one for an answer. A posted
 * receive cannot be taken back, so after a window has shrunk, buffers go back as they are used.
 * Some devices never complete a receive that is posted after a failure. So a connection lists its
 * buffers, and gives them back when its queue pair is gone, whatever has completed.
 *
 * With a shared queue, the first three of these do nothing.
 */
#pragma once

#include "rc.h"

/* Takes the buffers that the window lacks. The budget has room for them. */
void weft_rc_own_fill(struct rc_conn *conn);
/* Posts all that it holds, to a new queue pair. */
int weft_rc_own_post(struct rc_conn *conn);
/* Without a queue pair: gives back all but that many. */
void weft_rc_own_trim(struct rc_conn *conn, uint32_t kept);
/* Its oldest receive has completed, and is not needed any more. */
void weft_rc_own_recycle(struct rc_conn *conn, bool succeeded);

/* The credits that its buffers could back. */
static inline uint32_t rc_own_backed(const struct rc_conn *conn)
{
	return conn->credits.own.list.count ? conn->credits.own.list.count - 1 :
					      conn->credits.window;
}
