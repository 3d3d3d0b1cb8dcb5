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

void weft_rc_size_pools(struct rc_link *link, uint32_t works, uint32_t buffers)
{
	link->work_count = works;
	link->buffer_count = buffers;
	/* A quarter may go to signals for stuck queues. A request and its flush must still fit. */
	link->scarce_works = works / 4 + RC_RESERVE + 3;
	link->scarce_buffers = (buffers + 3) / 4;
	link->lean_works = (uint32_t)weft_max(works / 2, link->scarce_works);
}

static void starve(struct rc_link *link)
{
	link->starved = true;
	weft_hub_remind(link->link.hub, link->next_eviction);
}

bool weft_rc_find_room(struct rc_conn *conn, uint32_t requests, bool buffered)
{
	struct rc_link *link = conn->link;

	if (conn->unconfirmed)
		return false;
	if (conn->posted.first) {
		if (!rc_awaits_completion(conn) && !weft_rc_post_nothing(conn, RC_WORK_CONTROL))
			starve(link);
		return false;
	}
	if (link->free_work_count < requests + RC_RESERVE || (buffered && !link->free_buffers)) {
		starve(link);
		return false;
	}
	conn->depth = rc_is_plentiful(link, buffered) ? RC_DEPTH : 0;
	return true;
}

static bool has_offloads(const struct rc_conn *conn)
{
	for (const struct rc_work *work = conn->posted.first; work; work = work->next) {
		if (work->kind == RC_WORK_READ || work->kind == RC_WORK_MODIFY)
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

	if (!link->starved || now < link->next_eviction || link->link.hub->closing)
		return;
	link->starved = false;
	link->next_eviction = now + STUCK_TIME;
	weft_list_for_each(conn, &link->conns, node) {
		struct weft_channel *channel = conn->conn.channel;

		if (conn->state != RC_STARTED || channel->parted || !is_stuck(conn) ||
		    has_offloads(conn))
			continue;
		/* This break says nothing against the path. */
		channel->mends = 0;
		conn->drain.evicted = true;
		weft_rc_break(conn, "it takes no messages, and others need their buffers");
	}
}

/* Some devices give the number that they were connected with, which the probes have long passed. */
uint32_t weft_rc_horizon(const struct rc_conn *conn)
{
	uint32_t packet;

	if (!conn->drain.evicted || weft_qp_expected_packet(conn->qp, &packet) ||
	    packet == conn->first_expected)
		return 0;
	return RC_HORIZON | packet;
}

bool weft_rc_is_at_horizon(const struct rc_conn *conn, const struct rc_work *work)
{
	uint32_t end = conn->posted.first ? conn->posted.first->packet : conn->packet;

	return conn->drain.horizon &&
	       ((conn->drain.horizon - work->packet) & WEFT_PSN_MASK) < end - work->packet;
}

void weft_rc_plan_eviction(struct rc_link *link, uint64_t now)
{
	if (!link->starved || link->link.hub->closing)
		return;
	/* Only a pass that has emptied the completion queue knows which queues have moved. */
	if (now >= link->next_eviction)
		atomic_store(&link->has_events, true);
	else
		weft_hub_remind(link->link.hub, link->next_eviction);
}
