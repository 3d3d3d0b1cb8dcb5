/*
 * Sharing records and send buffers when they are scarce.
 *
 * A peer that is stopped runs out of receive buffers, and a message to it then stays in its send
 * queue with all behind it. Breaking the queue pair frees those, and the mend waits for the peer.
 * But it would leave the fate of an offload in doubt. So the last quarter of each pool goes only to
 * a request that is alone in its queue: that either ends by itself or can be taken back.
 *
 * The peer may post offloads of its own before it hears of the break. So the mend tells it the
 * horizon, the first packet that was not executed, and it does again what lies from there on.
 */
#include "rc.h"

/* While a pool is empty, a queue that has not moved for this long is taken back. */
#define STUCK_TIME (100 * WEFT_MILLISECOND)

void weft_rc_size_pools(struct rc_link *link, uint32_t descs, uint32_t buffers)
{
	link->desc_count = descs;
	link->buffer_count = buffers;
	/* A quarter may go to signals for stuck queues. A request and its flush must still fit. */
	link->low_descs = descs / 4 + RC_RESERVE + 3;
	link->low_buffers = (buffers + 3) / 4;
	link->signal_all_descs = (uint32_t)weft_max(descs / 2, link->low_descs);
}

static void starve(struct rc_link *link)
{
	link->starved = true;
	weft_progress_tick_at(link->link.set, link->next_eviction);
}

bool weft_rc_find_room(struct rc_conn *conn, uint32_t wrs, bool buffered)
{
	struct rc_link *link = conn->link;

	if (conn->unacked)
		return false;
	if (conn->posted.first) {
		if (!rc_awaits_completion(conn) && !weft_rc_post_nop(conn, RC_DESC_CONTROL))
			starve(link);
		return false;
	}
	if (link->free_desc_count < wrs + RC_RESERVE || (buffered && !link->free_buffers)) {
		starve(link);
		return false;
	}
	conn->depth = rc_pools_high(link, buffered) ? RC_DEPTH : 0;
	return true;
}

static bool has_offloads(const struct rc_conn *conn)
{
	for (const struct rc_desc *desc = conn->posted.first; desc; desc = desc->next) {
		if (desc->kind == RC_DESC_READ || desc->kind == RC_DESC_MODIFY)
			return true;
	}
	return false;
}

static bool is_stuck(struct rc_conn *conn)
{
	uint64_t former = conn->oldest_seen;

	conn->oldest_seen = rc_awaits_completion(conn) ? conn->posted.first->id : 0;
	return former && former == conn->oldest_seen;
}

void weft_rc_evict(struct rc_link *link)
{
	uint64_t now = weft_now();
	struct rc_conn *conn;

	if (!link->starved || now < link->next_eviction || link->link.set->closing)
		return;
	link->starved = false;
	link->next_eviction = now + STUCK_TIME;
	weft_list_for_each(conn, &link->conns, node) {
		struct weft_channel *channel = conn->conn.channel;

		if (conn->state != RC_STARTED || channel->fin_sent || !is_stuck(conn) ||
		    has_offloads(conn))
			continue;
		/* This break says nothing against the path. */
		weft_channel_path_ok(channel);
		conn->drain.evicted = true;
		weft_rc_break(conn, "it takes no messages, and others need their buffers");
	}
}

/* Some devices give the number that they were connected with, which the probes have long passed. */
uint32_t weft_rc_resume_psn(const struct rc_conn *conn)
{
	uint32_t psn;

	if (!conn->drain.evicted || weft_qp_query_rq_psn(conn->qp, &psn) ||
	    psn == conn->first_rq_psn)
		return 0;
	return RC_PSN_VALID | psn;
}

bool weft_rc_has_resume_psn(const struct rc_conn *conn, const struct rc_desc *desc)
{
	uint32_t end = conn->posted.first ? conn->posted.first->psn : conn->psn;

	return conn->drain.resume_psn &&
	       ((conn->drain.resume_psn - desc->psn) & WEFT_PSN_MASK) < end - desc->psn;
}

void weft_rc_plan_eviction(struct rc_link *link, uint64_t now)
{
	if (!link->starved || link->link.set->closing)
		return;
	/* Only a pass that has emptied the completion queue knows which queues have moved. */
	if (now >= link->next_eviction)
		atomic_store(&link->has_events, true);
	else
		weft_progress_tick_at(link->link.set, link->next_eviction);
}
