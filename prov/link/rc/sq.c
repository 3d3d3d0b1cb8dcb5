#include "sq.h"

enum {
	MARKER_RESERVE = 2
};

static void starve(struct rc_link *link)
{
	link->starved = true;
	weft_progress_tick_at(link->link.set, link->next_eviction);
}

/*
 * The last quarter of each pool goes only to a request that is alone in its queue. That one either
 * ends by itself, or is a message, which an eviction can take back.
 */
bool weft_rc_find_room(struct rc_conn *conn, uint32_t wrs, bool buffered)
{
	struct rc_link *link = conn->link;

	if (conn->backlog || conn->rxe.waiter)
		return false;
	if (conn->posted.first) {
		if (!rc_awaits_completion(conn) && !weft_rc_post_nop(conn, RC_DESC_CONTROL))
			starve(link);
		return false;
	}
	if (link->free_desc_count < wrs + RC_RESERVE || (buffered && !link->free_buffers)) {
		starve(link);
		return false;
	}
	conn->depth = rc_pools_high(link, buffered) ? RC_DEPTH : 0;
	return true;
}

/* The last slot of all is the drain marker's, and so are the last descriptors. */
struct rc_desc *weft_rc_control_desc(struct rc_conn *conn, enum rc_desc_kind kind, size_t length)
{
	if (conn->in_flight + (kind != RC_DESC_MARKER) >= RC_SEND_DEPTH)
		return NULL;
	if (conn->link->free_desc_count <= (kind == RC_DESC_MARKER ? 0 : MARKER_RESERVE)) {
		starve(conn->link);
		return NULL;
	}
	return rc_desc_get(conn->link, kind, length, NULL);
}

/* A write of no bytes needs no key, and raises nothing at the peer. */
bool weft_rc_post_nop(struct rc_conn *conn, enum rc_desc_kind kind)
{
	struct rc_desc *desc = weft_rc_control_desc(conn, kind, 0);
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE };

	if (!desc)
		return false;
	rc_enqueue(conn, desc, &wr, WEFT_SIGNALED);
	rc_post(conn, &wr, false);
	return true;
}
