/*
 * The whole life of a queue pair. A dead one is drained, and then reset for reuse or
 * destroyed, here and nowhere else.
 */
#pragma once

#include "qp_break.h"

/* Gives the connection a queue pair in INIT. */
int weft_rc_take_qp(struct rc_conn *conn);
bool weft_rc_quiesce(struct weft_conn *base);
/* Breaks the queue pairs that the device has reported as failed. */
void weft_rc_handle_events(struct rc_link *link);
/* One step. True once the queue pair is gone; the caller then fails the requests that are left. */
bool weft_rc_drain(struct rc_conn *conn, bool queue_empty);
/* Destroys the idle queue pairs that nobody has wanted by then: with WEFT_NEVER, all. */
void weft_rc_expire_idle_qps(struct rc_link *link, uint64_t now);
