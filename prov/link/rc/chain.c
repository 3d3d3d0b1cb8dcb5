/*
 * Requests that share a doorbell. They are in their connection's send queue as far as its records
 * go, and reach the device with the next request that cannot wait, or when the batch or pass ends.
 */
#include "rc.h"

enum {
	/* A larger request takes the NIC longer than a doorbell costs, and had better start. */
	WAITING_MAX = 1024
};

/* No completion will come for what the device would not take, so the drain must not trust any. */
void weft_rc_post_failed(struct rc_conn *conn)
{
	conn->drain.failure_seen = true;
	conn->drain.marker_refused |= conn->posted.last->kind == RC_WORK_MARKER;
	weft_rc_break(conn, "the device refused a request");
}

/* Posts the chain, and behind it the last requests, if any. */
static void ring(struct rc_chain *chain, struct ibv_send_wr *last)
{
	struct rc_conn *conn = chain->conn;

	chain->requests[chain->count - 1].next = last;
	chain->count = 0;
	rc_ring(conn, chain->requests);
}

unsigned int weft_rc_push(struct weft_link *base)
{
	struct rc_chain *chain = &weft_container(base, struct rc_link, link)->chain;
	unsigned int count = chain->count;

	if (count)
		ring(chain, NULL);
	return count;
}

static bool can_wait(const struct rc_conn *conn, const struct ibv_send_wr *request, bool patient)
{
	const struct weft_hub *hub = conn->link->link.hub;
	size_t length = request->num_sge ? request->sg_list->length : 0;

	/* A request may bring a second one along. */
	if (conn->state != RC_STARTED || conn->link->chain.count + 2 > RC_CHAIN_MAX ||
	    (request->send_flags & IBV_SEND_INLINE && length > RC_CHAIN_INLINE))
		return false;
	return hub->batch.open || ((hub->in_pass || patient) && length <= WAITING_MAX);
}

/* The device reads inline data when it is posted, by when the caller may have changed it. */
static void append(struct rc_chain *chain, const struct ibv_send_wr *request)
{
	uint32_t index = chain->count++;
	struct ibv_send_wr *copy = &chain->requests[index];
	struct ibv_sge *piece = &chain->pieces[index];

	*copy = *request;
	copy->next = copy + 1;
	if (!request->num_sge)
		return;
	*piece = *request->sg_list;
	copy->sg_list = piece;
	if (request->send_flags & IBV_SEND_INLINE)
		piece->addr = (uintptr_t)memcpy(
			chain->inlined[index], (const void *)(uintptr_t)piece->addr, piece->length);
}

void weft_rc_chain(struct rc_conn *conn, struct ibv_send_wr *request, bool patient)
{
	struct rc_link *link = conn->link;
	struct rc_chain *chain = &link->chain;

	if (chain->conn != conn)
		weft_rc_push(&link->link);
	chain->conn = conn;
	weft_stats_add(link->link.hub->stats, WEFT_STAT_batched, chain->count != 0);
	if (can_wait(conn, request, patient)) {
		for (; request; request = request->next)
			append(chain, request);
		rc_want_flush(link);
		weft_batch_hold(link->link.hub);
	} else if (chain->count) {
		ring(chain, request);
	} else {
		rc_ring(conn, request);
	}
}
