/*
 * Requests that share a doorbell. They already count as part of their connection's send queue, and
 * reach the device with the next request that cannot wait, or when the batch or pass ends.
 */
#pragma once

#include "rc.h"

/* Posts one or two linked requests, now or with others. */
void weft_rc_post_batched(struct rc_conn *conn, struct ibv_send_wr *wr, bool lazy);
/* For a request that is of no use before the next one, and so needs no timer. */
void weft_rc_post_with_next(struct rc_conn *conn, struct ibv_send_wr *wr);
unsigned int weft_rc_send_batch(struct weft_link *base);
WEFT_COLD void weft_rc_post_failed(struct rc_conn *conn);

static inline bool rc_is_batching(const struct rc_link *link)
{
	return link->batch.count || weft_batch_is_open(link->link.set);
}

/* Whether a small request can join those that are waiting already. Another may bring a second along. */
static inline bool rc_batch_has_room(const struct rc_conn *conn)
{
	const struct rc_wr_batch *batch = &conn->link->batch;

	return batch->count && batch->count + 2 <= RC_WR_BATCH_MAX && batch->conn == conn;
}

/* The place in which to build that request, which has its own sg_list. */
static inline struct ibv_send_wr *rc_batch_add(struct rc_link *link)
{
	uint32_t index = link->batch.count++;

	weft_count(link->link.set->stats, batched);
	link->batch.wrs[index].sg_list = &link->batch.sges[index];
	return &link->batch.wrs[index];
}

static inline void rc_post_now(struct rc_conn *conn, struct ibv_send_wr *wrs)
{
	struct ibv_send_wr *bad;

	if (unlikely(conn->link->post_send(conn->qp, wrs, &bad)))
		weft_rc_post_failed(conn);
}
