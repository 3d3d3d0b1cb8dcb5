#include "offload.h"
#include "soft_roce.h"
#include "sq.h"

static bool is_atomic(const struct weft_offload *offload)
{
	return offload->kind == WEFT_OFFLOAD_ADD || offload->kind == WEFT_OFFLOAD_SWAP;
}

/* Of a queue that is not empty. */
static bool must_wait(const struct rc_conn *conn, const struct weft_offload *offload)
{
	if (offload->kind == WEFT_OFFLOAD_WRITE && !(offload->flags & WEFT_REMOTE_FLUSH))
		return false;
	if (is_atomic(offload) && conn->posted.last->kind != RC_DESC_ATOMIC)
		return true;
	return offload->flags & WEFT_FENCED || rc_fence_in_flight(conn);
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

bool weft_rc_rxe_offload(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct weft_offload own = *offload;

	if (conn->rxe.waiter && conn->rxe.waiter != offload->cookie)
		return false;
	if (conn->reads && own.kind != WEFT_OFFLOAD_READ)
		own.flags |= WEFT_FENCED;
	if (!conn->posted.first)
		own.flags &= ~WEFT_FENCED;
	else if (must_wait(conn, &own))
		return await_empty_queue(conn, offload->cookie);
	conn->rxe.waiter = NULL;
	return own.kind == WEFT_OFFLOAD_READ ? post_read(conn, &own) :
					       weft_rc_offload(&conn->conn, &own);
}

/* With an empty queue, only a read or a fence needs care. */
#define DEFINE_SMALL(name, usual)                                                           \
	static bool name(struct weft_conn *base, const struct weft_offload *offload)        \
	{                                                                                   \
		const struct rc_conn *conn = rc_conn_of(base);                              \
                                                                                            \
		if (conn->posted.first || conn->rxe.waiter || offload->flags & WEFT_FENCED) \
			return weft_rc_rxe_offload(base, offload);                          \
		return usual(base, offload);                                                \
	}

DEFINE_SMALL(write_small, weft_rc_write_small)
DEFINE_SMALL(add_small, weft_rc_add_small)
DEFINE_SMALL(swap_small, weft_rc_swap_small)

void weft_rc_rxe_set_ops(struct weft_offload_ops *ops)
{
	ops->post = weft_rc_rxe_offload;
	ops->post_small[WEFT_OFFLOAD_WRITE] = write_small;
	ops->post_small[WEFT_OFFLOAD_READ] = weft_rc_rxe_offload;
	ops->post_small[WEFT_OFFLOAD_ADD] = add_small;
	ops->post_small[WEFT_OFFLOAD_SWAP] = swap_small;
}

bool weft_rc_rxe_end_wait(struct rc_conn *conn)
{
	if (conn->posted.first)
		return false;
	conn->rxe.waiter = NULL;
	return true;
}
