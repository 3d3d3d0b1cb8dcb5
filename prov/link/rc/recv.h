/* What arrives on a queue pair. */
#pragma once

#include "recv_pool.h"

void weft_rc_handle_receive(struct rc_link *link, const struct ibv_wc *wc);

/* Of a draining queue pair: whether none of its receives is left to complete. */
static inline bool rc_recv_is_flushed(const struct rc_conn *conn)
{
	return conn->link->rx.srq ? atomic_load(&conn->events) & RC_EVENT_LAST_RECEIVE :
				    !conn->credits.own.posted;
}
