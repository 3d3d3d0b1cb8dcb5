#include "link/rc/setup/conn.h"
#include "link/rc/setup/qp_life.h"
#include "credit.h"
#include "recv.h"
#include "recv_own.h"

/* Receives that may not have been posted back no credit from here on. */
static WEFT_COLD void lose_receives(struct rc_link *link, uint32_t count)
{
	link->rx.count -= count;
	link->rx.limit -= count;
	link->rx.capacity -= count;
	weft_rc_break_all(link, "the receive queue has failed");
}

/* Own queues have no slack, so each of their receives comes here. */
static WEFT_NOINLINE void refill(struct rc_link *link, struct rc_conn *conn)
{
	uint32_t count = link->rx.used_count;

	link->rx.used_count = 0;
	if (!link->rx.srq)
		weft_rc_own_recycle(conn, true);
	else if (unlikely(weft_rc_recv_post(link, NULL, link->rx.used, count)))
		lose_receives(link, count);
}

/* This comes before the buffer's credit is given again. */
static inline void recycle(struct rc_link *link, struct rc_conn *conn, uint64_t id)
{
	link->rx.used[link->rx.used_count++] = id;
	if (link->rx.used_count > link->rx.slack)
		refill(link, conn);
}

static WEFT_COLD void reject(struct rc_conn *conn)
{
	weft_channel_fail(conn->conn.channel, FI_EIO, "the peer sent a bad frame");
}

/* False if it is out of place. */
static bool take_fragment(struct rc_conn *conn, struct rc_header header, const void *bytes,
			  size_t length)
{
	struct weft_freelist *pool = &conn->link->rx.reassemblies;

	if (header.kind == RC_NEXT_FRAGMENT)
		return weft_reassembly_add(&conn->reassembly, pool, conn->conn.channel, bytes,
					   length);
	return weft_reassembly_start(&conn->reassembly, pool, conn->conn.channel, bytes, length,
				     header.value);
}

static bool take_payload(struct rc_conn *conn, struct rc_header header, const void *bytes,
			 size_t length)
{
	switch (header.kind) {
	case RC_DATA:
		if (conn->reassembly)
			return false;
		conn->credits.received++;
		weft_channel_deliver(conn->conn.channel, bytes, length);
		return true;
	case RC_FIRST_FRAGMENT:
	case RC_NEXT_FRAGMENT:
		conn->credits.received++;
		return take_fragment(conn, header, bytes, length);
	case RC_FIN:
		conn->peer_closed = true;
		weft_channel_fin_arrived(conn->conn.channel);
		return true;
	default:
		return header.kind <= RC_CREDIT;
	}
}

/* The credits that it brings count first, so that a reply can use them. */
static WEFT_NOINLINE void handle_any(struct rc_conn *conn, uint64_t id, size_t length)
{
	const struct rc_header *start = (const void *)rc_recv_buffer(conn->link, id);
	struct rc_header header = *start;
	bool valid =
		weft_rc_credits_take(conn, header) && take_payload(conn, header, start + 1, length);

	recycle(conn->link, conn, id);
	if (!valid || !weft_rc_credits_account(conn, header))
		reject(conn);
}

static WEFT_COLD void handle_failed(struct rc_link *link, struct rc_conn *conn,
				    const struct ibv_wc *wc)
{
	if (link->rx.srq)
		recycle(link, conn, wc->wr_id);
	else if (conn)
		weft_rc_own_recycle(conn, wc->status == IBV_WC_SUCCESS);
	if (conn && wc->status != IBV_WC_SUCCESS)
		weft_rc_break(conn, ibv_wc_status_str(wc->status));
	else if (conn)
		reject(conn);
}

void weft_rc_handle_receive(struct rc_link *link, const struct ibv_wc *wc)
{
	const struct rc_header *header = (const void *)rc_recv_buffer(link, wc->wr_id);
	struct rc_conn *conn = weft_map_get(&link->by_qpn, wc->qp_num);

	if (unlikely(!conn || wc->status != IBV_WC_SUCCESS || wc->byte_len < sizeof(*header))) {
		handle_failed(link, conn, wc);
		return;
	}
	weft_channel_path_ok(conn->conn.channel);
	link->link.traffic.received += wc->byte_len;
	if (unlikely(header->flags || header->kind != RC_DATA || conn->reassembly ||
		     !rc_credits_may_take(&conn->credits, header->credits))) {
		handle_any(conn, wc->wr_id, wc->byte_len - sizeof(*header));
		return;
	}
	conn->credits.held += header->credits;
	conn->credits.received++;
	weft_channel_deliver(conn->conn.channel, header + 1, wc->byte_len - sizeof(*header));
	recycle(link, conn, wc->wr_id);
	if (unlikely(!rc_credits_owe_one(&conn->credits)))
		reject(conn);
}
