#include "link/verbs/qp.h"
#include "connector.h"
#include "qp_life.h"
#include "link/rc/iwarp/cm.h"
#include "link/rc/iwarp/fin.h"
#include "link/rc/iwarp/rma.h"
#include "link/rc/recv.h"
#include "link/rc/send_backlog.h"
#include "link/rc/sq.h"

/* Some devices never raise the last-WQE event. */
#define LAST_RECEIVE_TIME (100 * WEFT_MILLISECOND)
#define DRAIN_STEP_TIME WEFT_MILLISECOND
/* Outlasts the queue pair of a peer that has sent a FIN. */
#define SHORT_TIMEWAIT (250 * WEFT_MILLISECOND)

static void qp_event(struct weft_qp_handler *handler, enum ibv_event_type type)
{
	struct rc_conn *conn = weft_container(handler, struct rc_conn, handler);

	atomic_fetch_or(&conn->events, type == IBV_EVENT_QP_LAST_WQE_REACHED ?
					       RC_EVENT_LAST_RECEIVE :
					       RC_EVENT_FAILED);
	atomic_store(&conn->link->has_events, true);
	weft_progress_tick_soon(conn->link->link.set);
}

static void count(struct rc_link *link, enum weft_stat stat, int change)
{
	weft_stats_add(link->link.set->stats, stat, (uint64_t)change);
}

static void destroy(struct rc_link *link, struct ibv_qp *qp)
{
	ibv_destroy_qp(qp);
	count(link, WEFT_STAT_qp_destroyed, 1);
}

static struct ibv_qp *remove_idle_qp(struct rc_link *link, uint32_t index)
{
	struct ibv_qp *qp = link->idle_qps[index].qp;

	link->idle_qps[index] = link->idle_qps[--link->idle_qp_count];
	count(link, WEFT_STAT_qp_dead, -1);
	return qp;
}

/* Where connections are made more rarely than this, the cost of making one does not count. */
static uint64_t expiry(const struct rc_link *link, uint64_t timewait_end)
{
	return timewait_end + weft_link_timeout(link->link.set);
}

void weft_rc_expire_idle_qps(struct rc_link *link, uint64_t now)
{
	for (uint32_t i = link->idle_qp_count; i--;) {
		uint64_t due = expiry(link, link->idle_qps[i].timewait_end);

		if (due <= now)
			destroy(link, remove_idle_qp(link, i));
		else
			weft_progress_tick_at(link->link.set, due);
	}
}

static struct ibv_qp *reuse(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	uint64_t now = weft_now();

	for (uint32_t i = link->idle_qp_count; i--;) {
		struct ibv_qp *qp;

		if (link->idle_qps[i].timewait_end > now)
			continue;
		conn->qp_ex = link->idle_qps[i].qp_ex;
		qp = remove_idle_qp(link, i);
		if (!weft_qp_to_init(link->nic, qp, &conn->address)) {
			count(link, WEFT_STAT_qp_reused, 1);
			return qp;
		}
		destroy(link, qp);
	}
	return NULL;
}

/* Idle queue pairs that are still in time-wait give way to the cap, and to the device's own limit. */
static int create(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	struct weft_qp_attr attr = {
		.pd = link->domain.pd,
		.cq = link->cq.cq,
		.srq = link->rx.srq,
		.depth = RC_SEND_DEPTH * rc_wrs_per_desc(link),
		.recv_depth = RC_RECV_DEPTH,
		.max_inline = link->max_inline,
		.extended = !rc_is_iwarp(link),
	};
	int err;

	while (link->idle_qp_count &&
	       link->conn_count + link->idle_qp_count > link->link.set->config.max_qps)
		destroy(link, remove_idle_qp(link, 0));
	while ((err = weft_qp_create_rc(link->nic, &attr, &conn->qp, &conn->address)) &&
	       link->idle_qp_count)
		destroy(link, remove_idle_qp(link, 0));
	if (err)
		return err;
	count(link, WEFT_STAT_qp_created, 1);
	link->max_inline = attr.max_inline;
	conn->qp_ex = attr.ex;
	return 0;
}

/* With WEFT_NEVER for a time, it is destroyed. */
static void release(struct rc_conn *conn, uint64_t timewait_end)
{
	struct rc_link *link = conn->link;
	struct ibv_qp *qp = conn->qp;

	count(link, conn->state == RC_DRAINING ? WEFT_STAT_qp_dead : WEFT_STAT_qp_active, -1);
	weft_mw_revoke_all(&conn->windows);
	weft_map_remove(&link->by_qpn, qp->qp_num);
	weft_qp_set_handler(link->nic, qp, NULL);
	atomic_store(&conn->events, 0);
	conn->qp = NULL;
	conn->state = RC_NO_QP;

	if (!weft_rc_cm_release(conn))
		return;
	if (timewait_end == WEFT_NEVER || link->link.set->closing ||
	    link->nic->quirks & WEFT_QUIRK_NO_RESET || link->idle_qp_count == RC_IDLE_QPS_MAX ||
	    weft_qp_to_reset(qp)) {
		destroy(link, qp);
		return;
	}
	link->idle_qps[link->idle_qp_count++] =
		(struct rc_idle_qp){ qp, conn->qp_ex, timewait_end };
	count(link, WEFT_STAT_qp_dead, 1);
	weft_progress_tick_at(link->link.set, expiry(link, timewait_end));
}

int weft_rc_take_qp(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	int err;

	conn->qp = reuse(conn);
	err = conn->qp ? 0 : create(conn);
	if (err)
		return err;
	count(link, WEFT_STAT_qp_active, 1);
	conn->state = RC_PREPARED;
	conn->psn = conn->address.first_psn;
	conn->depth = RC_DEPTH;
	conn->handler.event = qp_event;
	weft_qp_set_handler(link->nic, conn->qp, &conn->handler);
	err = weft_map_put(&link->by_qpn, conn->qp->qp_num, conn);
	if (err)
		release(conn, WEFT_NEVER);
	return err;
}

/* An event may be late, and concern the queue pair's last connection, so the device is asked. */
void weft_rc_handle_events(struct rc_link *link)
{
	struct rc_conn *conn;

	atomic_exchange(&link->has_events, false);
	if (rc_is_iwarp(link))
		weft_rc_iwarp_renew_lease(link);
	weft_list_for_each(conn, &link->conns, node) {
		unsigned int events;

		if (!load_relaxed(&conn->events) || conn->state == RC_DRAINING)
			continue;
		events = atomic_exchange(&conn->events, 0);
		if (!rc_is_connected(conn) || (!rc_is_iwarp(link) && !weft_qp_has_failed(conn->qp)))
			continue;
		atomic_fetch_or(&conn->events, events);
		weft_rc_break(conn, "the queue pair has failed");
	}
}

/*
 * A packet names only the number of its queue pair, so that stays in time-wait until the old peer has
 * given up. One whose drain timed out may yet complete something, and is not reused.
 */
static uint64_t timewait_end(const struct rc_conn *conn, uint64_t now)
{
	if (!conn->drain.confirmed || conn->drain.suspect)
		return WEFT_NEVER;
	return now + (conn->peer_closed ? SHORT_TIMEWAIT : conn->link->link.set->config.timeout);
}

static void note_stop(struct rc_conn *conn)
{
	struct weft_stop *stop = &conn->drain.stop;

	stop->knows_psn = !conn->link->link.set->closing && weft_nic_tells_psn(conn->link->nic) &&
			  !weft_qp_query_stop_psn(conn->qp, &stop->psn);
}

/*
 * The marker comes back after every send, and after every message that this side has acknowledged.
 * A receive that was half done may follow it, and its buffer would be lost with the queue pair.
 */
static void await_marker(struct rc_conn *conn, uint64_t now)
{
	struct rc_drain *drain = &conn->drain;

	if (!drain->marker_posted)
		drain->marker_posted = weft_rc_post_nop(conn, RC_DESC_MARKER);
	if (drain->marker_back || drain->marker_refused || atomic_load(&conn->link->nic->failed))
		drain->deadline = weft_min(drain->deadline, now + LAST_RECEIVE_TIME);
	if (!drain->sweeps)
		drain->confirmed = drain->marker_back && rc_recv_is_flushed(conn);
}

/* Soft-iWARP never completes what is posted in the error state, so no marker would come back. */
static void await_disconnect(struct rc_conn *conn, uint64_t now)
{
	conn->drain.deadline = weft_min(conn->drain.deadline, now + LAST_RECEIVE_TIME);
	conn->drain.confirmed = weft_rc_cm_is_over(conn);
}

bool weft_rc_drain(struct rc_conn *conn, bool queue_empty)
{
	struct rc_drain *drain = &conn->drain;
	uint64_t now = weft_now();

	/* A queue that is never empty has still been swept once as much as it holds has been taken. */
	if (drain->sweeps && (queue_empty || drain->sweeps > conn->link->desc_count)) {
		note_stop(conn);
		/* One that never got to start may be spoilt by an earlier use, so the next try gets a new one. */
		if (drain->suspect)
			weft_rc_expire_idle_qps(conn->link, WEFT_NEVER);
		release(conn, timewait_end(conn, now));
		return true;
	}
	if (rc_is_iwarp(conn->link))
		await_disconnect(conn, now);
	else
		await_marker(conn, now);
	if (now > drain->deadline || drain->confirmed)
		drain->sweeps++;
	weft_progress_tick_at(conn->link->link.set, now + DRAIN_STEP_TIME);
	return false;
}

bool weft_rc_quiesce(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (!weft_rc_stop_connecting(conn) || weft_rc_iwarp_lingers(conn))
		return false;
	/* No peer sends before it has heard that this side has joined, so it needs no time-wait. */
	if (conn->state == RC_PREPARED)
		release(conn, weft_now());
	else if (rc_is_connected(conn))
		weft_rc_start_drain(conn);
	if (conn->state != RC_NO_QP)
		return false;
	weft_rc_hand_back_backlog(conn);
	weft_reassembly_stop(&conn->reassembly, &conn->link->rx.reassemblies, base->channel);
	return true;
}
