#include "offload.h"
#include "soft_roce.h"
#include "sq.h"

static bool is_atomic(const struct weft_offload *offload)
{
	return offload->kind == WEFT_OFFLOAD_ADD || offload->kind == WEFT_OFFLOAD_SWAP;
}

static bool needs_fence(const struct rc_conn *conn, const struct weft_offload *offload)
{
	return offload->flags & WEFT_FENCED || (conn->reads && offload->kind != WEFT_OFFLOAD_READ);
}

/* Of a queue that is not empty. */
static bool must_wait(const struct rc_conn *conn, const struct weft_offload *offload)
{
	if (offload->kind == WEFT_OFFLOAD_WRITE && !(offload->flags & WEFT_REMOTE_FLUSH))
		return false;
	if (is_atomic(offload) && conn->posted.last->kind != RC_DESC_ATOMIC)
		return true;
	return needs_fence(conn, offload) || rc_fence_in_flight(conn);
}

/* Nothing else has room meanwhile, or the queue might never empty. */
static bool await_empty_queue(struct rc_conn *conn, const void *cookie)
{
	conn->rxe.waiter = cookie;
	conn->depth = 0;
	rc_defer(conn);
	if (conn->unsignalled)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
	return false;
}

static bool post_read(struct rc_conn *conn, struct weft_offload *read)
{
	/* A copy costs less than a second read. */
	if (read->length <= RC_SMALL_SIZE)
		read->pin = NULL;
	/* A canary proves nothing unless it lies wholly in the last packet. */
	return weft_rc_post_read(conn, read, read->pin || read->length % sizeof(uint64_t));
}

static WEFT_NOINLINE bool post_any(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct weft_offload own = *offload;

	if (conn->rxe.waiter && conn->rxe.waiter != offload->cookie)
		return false;
	if (!conn->posted.first)
		own.flags &= ~WEFT_FENCED;
	else if (must_wait(conn, offload))
		return await_empty_queue(conn, offload->cookie);
	conn->rxe.waiter = NULL;
	return own.kind == WEFT_OFFLOAD_READ ? post_read(conn, &own) :
					       weft_rc_offload(&conn->conn, &own);
}

bool weft_rc_rxe_offload(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->posted.first || conn->rxe.waiter || offload->flags & WEFT_FENCED ||
	    offload->kind == WEFT_OFFLOAD_READ)
		return post_any(conn, offload);
	return weft_rc_offload(base, offload);
}

bool weft_rc_rxe_end_wait(struct rc_conn *conn)
{
	if (conn->posted.first)
		return false;
	conn->rxe.waiter = NULL;
	return true;
}
