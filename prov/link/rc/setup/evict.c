#include "evict.h"
#include "qp_life.h"
#include "link/rc/sq.h"

/* While a pool is empty, a queue that has not moved for this long is evicted. */
#define STUCK_TIME (100 * WEFT_MILLISECOND)
/* TCP may take 200 ms over one lost packet, and a break leaves the peer's writes in doubt. */
#define IWARP_STUCK_TIME WEFT_SECOND

static bool has_offloads(const struct rc_conn *conn)
{
	for (const struct rc_desc *desc = conn->posted.first; desc; desc = desc->next) {
		if (desc->cookie || desc->kind == RC_DESC_READ)
			return true;
	}
	return conn->held.first;
}

static bool is_stuck(struct rc_conn *conn)
{
	uint64_t former = conn->oldest_seen;

	conn->oldest_seen = rc_awaits_completion(conn) ? conn->posted.first->id : 0;
	return former && former == conn->oldest_seen;
}

void weft_rc_evict_one(struct rc_conn *conn, const char *cause)
{
	struct weft_channel *channel = conn->conn.channel;

	if (conn->state != RC_STARTED || channel->fin_sent || has_offloads(conn))
		return;
	/* This break says nothing against the path. */
	weft_channel_path_ok(channel);
	weft_rc_break(conn, cause);
}

void weft_rc_evict(struct rc_link *link)
{
	uint64_t now = weft_now();
	struct rc_conn *conn;

	if (!link->starved || now < link->next_eviction || link->link.set->closing)
		return;
	link->starved = false;
	link->next_eviction = now + (rc_is_iwarp(link) ? IWARP_STUCK_TIME : STUCK_TIME);
	weft_list_for_each(conn, &link->conns, node) {
		if (conn->state == RC_STARTED && is_stuck(conn))
			weft_rc_evict_one(conn,
					  "it takes no messages, and others need their buffers");
	}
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
