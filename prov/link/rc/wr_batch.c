#include "link/rc/setup/qp_life.h"
#include "wr_batch.h"

enum {
	/* A larger request takes the NIC longer than a doorbell costs, and had better start. */
	WAITING_MAX = 1024
};

/* No completion will come for what the device would not take, so the drain must not trust any. */
void weft_rc_post_failed(struct rc_conn *conn)
{
	conn->drain.failure_seen = true;
	conn->drain.marker_refused |= conn->posted.last->kind == RC_DESC_MARKER;
	weft_rc_break(conn, "the device refused a request");
}

/* Posts the batch, and behind it the last requests, if any. */
static void post_batch(struct rc_wr_batch *batch, struct ibv_send_wr *last)
{
	struct rc_conn *conn = batch->conn;

	batch->wrs[batch->count - 1].next = last;
	batch->count = 0;
	rc_post_now(conn, batch->wrs);
}

unsigned int weft_rc_send_batch(struct weft_link *base)
{
	struct rc_wr_batch *batch = &rc_link_of(base)->batch;
	unsigned int count = batch->count;

	if (count)
		post_batch(batch, NULL);
	return count;
}

static bool can_wait(const struct rc_conn *conn, const struct ibv_send_wr *wr, bool lazy)
{
	const struct weft_link_set *set = conn->link->link.set;
	size_t length = wr->num_sge ? wr->sg_list->length : 0;

	/* A request may bring a second one along. */
	if (conn->state != RC_STARTED || conn->link->batch.count + 2 > RC_WR_BATCH_MAX ||
	    (wr->send_flags & IBV_SEND_INLINE && length > RC_WR_BATCH_INLINE))
		return false;
	return set->batch.open || ((set->in_pass || lazy) && length <= WAITING_MAX);
}

/* The device reads inline data when it is posted, by when the caller may have changed it. */
static void append(struct rc_wr_batch *batch, const struct ibv_send_wr *wr)
{
	uint32_t index = batch->count++;
	struct ibv_send_wr *copy = &batch->wrs[index];
	struct ibv_sge *sge = &batch->sges[index];

	*copy = *wr;
	copy->next = copy + 1;
	if (!wr->num_sge)
		return;
	*sge = *wr->sg_list;
	copy->sg_list = sge;
	if (wr->send_flags & IBV_SEND_INLINE)
		sge->addr = (uintptr_t)memcpy(batch->inlined[index],
					      (const void *)(uintptr_t)sge->addr, sge->length);
}

void weft_rc_post_batched(struct rc_conn *conn, struct ibv_send_wr *wr, bool lazy)
{
	struct rc_link *link = conn->link;
	struct rc_wr_batch *batch = &link->batch;

	if (batch->conn != conn)
		weft_rc_send_batch(&link->link);
	batch->conn = conn;
	weft_stats_add(link->link.set->stats, WEFT_STAT_batched, batch->count != 0);
	if (can_wait(conn, wr, lazy)) {
		for (; wr; wr = wr->next)
			append(batch, wr);
		rc_want_flush(link);
		weft_batch_hold(link->link.set);
	} else if (batch->count) {
		post_batch(batch, wr);
	} else {
		rc_post_now(conn, wr);
	}
}

void weft_rc_post_with_next(struct rc_conn *conn, struct ibv_send_wr *wr)
{
	struct rc_link *link = conn->link;

	if (link->batch.conn != conn || link->batch.count == RC_WR_BATCH_MAX)
		weft_rc_send_batch(&link->link);
	link->batch.conn = conn;
	append(&link->batch, wr);
	rc_want_flush(link);
}
