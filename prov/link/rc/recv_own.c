#include "link/rc/setup/qp_life.h"
#include "recv_own.h"
#include "recv_pool.h"

static bool is_receiving(const struct rc_conn *conn)
{
	return conn->credits.announced && conn->qp && conn->state != RC_DRAINING;
}

static int post(struct rc_conn *conn, uint64_t id)
{
	int err = weft_rc_recv_post(conn->link, conn->qp, &id, 1);

	conn->credits.own.posted += !err;
	return err;
}

/* After a break no credit leaves, so none is granted for a receive that is not posted. */
static void add(struct rc_conn *conn, uint64_t id)
{
	rc_recv_push(&conn->link->rx, &conn->credits.own.list, id);
	if (is_receiving(conn) && unlikely(post(conn, id)))
		weft_rc_break(conn, "a receive could not be posted");
}

void weft_rc_own_fill(struct rc_conn *conn)
{
	struct rc_link_rx *rx = &conn->link->rx;

	while (!rx->srq && conn->credits.own.list.count <= conn->credits.window)
		add(conn, rc_recv_pop(rx, &rx->free));
}

int weft_rc_own_post(struct rc_conn *conn)
{
	struct rc_link_rx *rx = &conn->link->rx;
	struct rc_own_queue *own = &conn->credits.own;
	struct rc_recv_list rest = own->list;
	int err = 0;

	/* An earlier call may have posted some. */
	for (uint32_t i = 0; rest.count && !err; i++) {
		uint64_t id = rc_recv_pop(rx, &rest);

		if (i == own->posted)
			err = post(conn, id);
	}
	return err;
}

void weft_rc_own_trim(struct rc_conn *conn, uint32_t kept)
{
	struct rc_link_rx *rx = &conn->link->rx;
	struct rc_own_queue *own = &conn->credits.own;

	own->posted = 0;
	while (own->list.count > kept)
		rc_recv_push(rx, &rx->free, rc_recv_pop(rx, &own->list));
}

/* Receives complete in the order of posting. */
void weft_rc_own_recycle(struct rc_conn *conn, bool succeeded)
{
	struct rc_link_rx *rx = &conn->link->rx;
	struct rc_own_queue *own = &conn->credits.own;
	uint64_t id;

	/* One that has not been connected can only see the failures of its last life. */
	if (!succeeded && conn->state == RC_PREPARED)
		return;
	own->posted -= own->posted > 0;
	if (unlikely(!succeeded || !is_receiving(conn)))
		return;
	id = rc_recv_pop(rx, &own->list);
	if (own->list.count > conn->credits.window)
		rc_recv_push(rx, &rx->free, id);
	else
		add(conn, id);
}
