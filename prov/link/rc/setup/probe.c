#include "probe.h"
#include "link/rc/iwarp/cm.h"
#include "link/rc/sq.h"

/* A write and a read of the path's MTU, between the two probe pages. */
static void post_full_packets(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE,
				     .wr.rdma = { conn->page_iova, conn->page_rkey } };
	struct ibv_send_wr read;
	struct ibv_sge sge;

	if (link->free_desc_count < 2)
		return;
	rc_set_sge(&write, &sge, link->nic->probe_pin.iova, conn->mtu, link->nic->probe_pin.lkey);
	read = write;
	read.opcode = IBV_WR_RDMA_READ;
	rc_enqueue(conn, rc_desc_get(link, RC_DESC_CONTROL, 0, NULL), &write, WEFT_SIGNALED);
	rc_enqueue(conn, rc_desc_get(link, RC_DESC_CONTROL, 0, NULL), &read, WEFT_SIGNALED);
	/* Apart, since on iWARP requests that are posted together share a completion. */
	rc_post(conn, &write, false);
	rc_post(conn, &read, false);
}

/* The large ones wait for the small one, whose answer their failure could cut off. */
enum weft_probe_result weft_rc_probe(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->state != RC_JOINED || conn->in_flight ||
	    (rc_is_iwarp(conn->link) && !weft_rc_cm_is_connected(conn)))
		return conn->probe_result;
	if (conn->probe_result == WEFT_PROBE_NO_ANSWER)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
	else if (conn->probe_result == WEFT_PROBE_SMALL_ONLY)
		post_full_packets(conn);
	return conn->probe_result;
}

void weft_rc_probe_done(struct rc_conn *conn)
{
	if (conn->in_flight)
		return;
	conn->probe_result =
		conn->probe_result == WEFT_PROBE_NO_ANSWER ? WEFT_PROBE_SMALL_ONLY : WEFT_PROBE_OK;
	weft_rc_probe(&conn->conn);
}
