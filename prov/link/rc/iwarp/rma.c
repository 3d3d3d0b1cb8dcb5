#include "link/rc/offload.h"
#include "rma.h"
#include "sink.h"

enum {
	/* A completion for each of these shows that a slow connection still moves. */
	SIGNALLED_MIN = 256 << 10
};

/*
 * A stale rkey ends the connection, and nothing tells which writes were placed before that. So a
 * region's owner waits for its revocation to be acknowledged, for at least 250 ms. A process that
 * has not looked at its messages for a part of that time does so before its next offload.
 */
#define LEASE_TIME (25 * WEFT_MILLISECOND)

void weft_rc_iwarp_renew_lease(struct rc_link *link)
{
	link->lease_end = weft_now() + LEASE_TIME;
}

static bool holds_lease(struct rc_link *link)
{
	uint64_t now = weft_now();

	if (now + LEASE_TIME / 2 < link->lease_end)
		return true;
	atomic_store(&link->has_events, true);
	if (now < link->lease_end)
		return true;
	weft_progress_tick_at(link->link.set, now + WEFT_MILLISECOND);
	return false;
}

static bool post(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct weft_offload write;

	if (!holds_lease(conn->link))
		return false;
	if (offload->kind == WEFT_OFFLOAD_READ)
		return weft_rc_sink_read(conn, offload);
	/* cxgb4 fences only sends. Every read is signalled, so a pass will come. */
	if (offload->flags & WEFT_FENCED && conn->reads)
		return false;
	write = *offload;
	write.flags &= ~WEFT_FENCED;
	if (write.length >= SIGNALLED_MIN)
		write.flags |= WEFT_SIGNALED;
	return weft_rc_offload(base, &write);
}

void weft_rc_iwarp_set_ops(struct weft_offload_ops *ops)
{
	ops->post = post;
	ops->post_small[WEFT_OFFLOAD_WRITE] = post;
	ops->post_small[WEFT_OFFLOAD_READ] = post;
}
