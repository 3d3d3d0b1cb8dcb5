#include "offload.h"
#include "send.h"
#include "soft_roce.h"
#include "sq.h"

static bool is_in_flight(const struct rc_conn *conn, uint64_t id)
{
	const struct rc_desc *desc = &conn->link->descs[(uint32_t)id];

	return desc->conn == conn && desc->id == id;
}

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
	if (is_atomic(offload) && conn->posted.last->id != conn->rxe.last_atomic)
		return true;
	return needs_fence(conn, offload) || is_in_flight(conn, conn->rxe.last_fenced);
}

/* Nothing else is posted meanwhile, or the queue might never empty. */
static bool await_empty_queue(struct rc_conn *conn, const void *cookie)
{
	conn->rxe.waiter = cookie;
	rc_defer(conn);
	if (conn->unsignalled)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
	return false;
}

bool weft_rc_rxe_send(struct weft_conn *base, const struct weft_message *message)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->rxe.waiter || !weft_rc_send(base, message))
		return false;
	if (message->flags & WEFT_FENCED)
		conn->rxe.last_fenced = conn->posted.last->id;
	return true;
}

static bool post_read(struct rc_conn *conn, struct weft_offload read)
{
	/* A copy costs less than a second read. */
	if (read.length <= RC_SMALL_SIZE)
		read.pin = NULL;
	/* A canary proves nothing unless it lies wholly in the last packet. */
	return weft_rc_post_read(conn, &read, read.pin || read.length % sizeof(uint64_t));
}

bool weft_rc_rxe_offload(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct weft_offload unfenced;
	bool fenced;

	if (conn->rxe.waiter && conn->rxe.waiter != offload->cookie)
		return false;
	if (conn->posted.first && must_wait(conn, offload))
		return await_empty_queue(conn, offload->cookie);
	if (!conn->posted.first && offload->flags & WEFT_FENCED) {
		unfenced = *offload;
		unfenced.flags &= ~WEFT_FENCED;
		offload = &unfenced;
	}
	fenced = needs_fence(conn, offload);
	if (!(offload->kind == WEFT_OFFLOAD_READ ? post_read(conn, *offload) :
						   weft_rc_offload(base, offload)))
		return false;
	conn->rxe.waiter = NULL;
	if (fenced)
		conn->rxe.last_fenced = conn->posted.last->id;
	if (is_atomic(offload))
		conn->rxe.last_atomic = conn->posted.last->id;
	return true;
}

bool weft_rc_rxe_end_wait(struct rc_conn *conn)
{
	if (conn->posted.first)
		return false;
	conn->rxe.waiter = NULL;
	return true;
}
