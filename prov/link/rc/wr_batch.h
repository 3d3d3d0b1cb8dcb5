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

static inline void rc_post_now(struct rc_conn *conn, struct ibv_send_wr *wrs)
{
	struct ibv_send_wr *bad;

	if (unlikely(ibv_post_send(conn->qp, wrs, &bad)))
		weft_rc_post_failed(conn);
}
