/* Posting RDMA writes, reads, atomics and binds. A post gives false when there is no room. */
#pragma once

#include "rc.h"

bool weft_rc_offload(struct weft_conn *base, const struct weft_offload *offload);
/* These four are in offload_small.c. */
bool weft_rc_write_small(struct weft_conn *base, const struct weft_offload *offload);
bool weft_rc_read_small(struct weft_conn *base, const struct weft_offload *offload);
bool weft_rc_add_small(struct weft_conn *base, const struct weft_offload *offload);
bool weft_rc_swap_small(struct weft_conn *base, const struct weft_offload *offload);
/* The cookie of a vouched read comes back with a small read that follows it. */
bool weft_rc_post_read(struct rc_conn *conn, const struct weft_offload *offload, bool vouched);
void weft_rc_force_signal(struct weft_conn *base);
/* At the end of a pass, for a connection that has unflushed writes. */
void weft_rc_flush_if_due(struct rc_conn *conn);
struct weft_mw *weft_rc_bind(struct weft_conn *base, const struct weft_pin *pin, const void *start,
			     size_t length, bool *again);
/* The window pool's abort_bind. */
void weft_rc_abort_bind(struct weft_mw_pool *pool, uint64_t id);
