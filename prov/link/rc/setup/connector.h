/*
 * Taking a queue pair to RTS. On RoCE that resolves an address, so a thread does it, and nothing
 * else touches the queue pair until that thread has been joined.
 */
#pragma once

#include "link/rc/rc.h"

/* Gives -FI_EAGAIN while a thread is at it, and is then called again with the same address. */
int weft_rc_connect(struct rc_conn *conn, const struct weft_qp_address *to);
/* True once no thread has the queue pair. */
bool weft_rc_stop_connecting(struct rc_conn *conn);
