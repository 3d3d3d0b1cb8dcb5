/* Posting RDMA writes, reads and atomics. A post gives false when there is no room. */
#pragma once

#include "rc.h"

bool weft_rc_offload(struct weft_conn *base, const struct weft_offload *offload);
/* The cookie of a flushed read comes back with a small read that follows it. */
bool weft_rc_post_read(struct rc_conn *conn, const struct weft_offload *offload, bool flushed);
void weft_rc_force_signal(struct weft_conn *base);
