/*
 * The whole life of a connection's queue pairs. A dead one is stopped, drained and destroyed here
 * and nowhere else; the connection may then get another, and go on where it was.
 */
#include <stdlib.h>
#include <string.h>
#include <weft/base/log.h>
#include "rc.h"

enum {
	OFFLOAD_MAX = 1 << 30
};

/* Some devices never say that the last receive has come; a dead one never returns the marker. */
#define LAST_RECEIVE_TIME (100 * WEFT_MILLISECOND)
#define MARKER_TIME (5 * WEFT_SECOND)
#define DRAIN_STEP_TIME WEFT_MILLISECOND

static void qp_event(struct weft_qp_owner *owner, enum ibv_event_type type)
{
	struct rc_conn *conn = weft_container(owner, struct rc_conn, owner);

	atomic_fetch_or(&conn->events, type == IBV_EVENT_QP_LAST_WQE_REACHED ?
					       RC_EVENT_LAST_RECEIVE :
					       RC_EVENT_FAILED);
	atomic_store(&conn->link->has_events, true);
	weft_hub_alert(conn->link->link.hub);
}

int weft_rc_create(struct weft_link *base, struct weft_conn **created)
{
	struct rc_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return -FI_ENOMEM;
	conn->link = weft_container(base, struct rc_link, link);
	conn->conn.atomics = conn->link->nic->attr.atomic_cap != IBV_ATOMIC_NONE;
	conn->owner.event = qp_event;
	weft_list_add_tail(&conn->link->conns, &conn->node);
	weft_list_init(&conn->chore_node);
	*created = &conn->conn;
	return 0;
}

static void destroy_qp(struct rc_conn *conn)
{
	weft_map_remove(&conn->link->by_number, conn->qp->qp_num);
	ibv_destroy_qp(conn->qp);
	weft_count(conn->link->link.hub->stats, qp_destroyed);
	conn->qp = NULL;
	conn->state = RC_NO_QP;
	atomic_store(&conn->events, 0);
}

static int create_qp(struct rc_conn *conn)
{
	struct rc_link *link = conn->link;
	struct weft_qp_attr attr = {
		.pd = link->domain.pd,
		.cq = link->cq,
		.srq = link->srq,
		.owner = &conn->owner,
		.depth = RC_SEND_DEPTH,
		.max_inline = link->max_inline,
	};
	int err = weft_qp_create(link->nic, &attr, &conn->qp, &conn->address);

	if (err)
		return err;
	weft_count(link->link.hub->stats, qp_created);
	link->max_inline = attr.max_inline;
	conn->state = RC_PREPARED;
	conn->unsignalled = 0;
	conn->owes_signal = false;
	conn->drain = (struct rc_drain){ 0 };
	err = weft_map_put(&link->by_number, conn->qp->qp_num, conn);
	if (err)
		destroy_qp(conn);
	return err;
}

static void start_drain(struct rc_conn *conn)
{
	conn->state = RC_DRAINING;
	conn->drain.deadline = weft_now() + MARKER_TIME;
	weft_qp_stop(conn->qp);
	rc_add_chore(conn);
	weft_hub_alert(conn->link->link.hub);
}

void weft_rc_break(struct rc_conn *conn, const char *cause)
{
	if (conn->state != RC_JOINED && conn->state != RC_STARTED)
		return;
	start_drain(conn);
	weft_channel_broken(conn->conn.channel, cause);
}

/*
 * The marker comes back after every send, and after every message that this side has acknowledged.
 * A receive that was half done may follow it, and its buffer would be lost with the queue pair.
 */
bool weft_rc_drain(struct rc_conn *conn, bool queue_empty)
{
	struct rc_drain *drain = &conn->drain;
	uint64_t now = weft_now();

	/* A queue that is never empty has still been swept once as much as it holds has been taken. */
	if (drain->sweeps && (queue_empty || drain->sweeps > conn->link->work_count)) {
		destroy_qp(conn);
		while (conn->posted.first)
			weft_rc_retire_failed(conn);
		return true;
	}
	if (!drain->marker_posted)
		drain->marker_posted = weft_rc_post_nothing(conn, RC_WORK_MARKER);
	if (drain->marker_back)
		drain->deadline = weft_min(drain->deadline, now + LAST_RECEIVE_TIME);
	if (now > drain->deadline ||
	    (drain->marker_back && atomic_load(&conn->events) & RC_EVENT_LAST_RECEIVE))
		drain->sweeps++;
	weft_hub_remind(conn->link->link.hub, now + DRAIN_STEP_TIME);
	return false;
}

bool weft_rc_quiesce(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->state == RC_PREPARED)
		destroy_qp(conn);
	else if (conn->state == RC_JOINED || conn->state == RC_STARTED)
		start_drain(conn);
	return conn->state == RC_NO_QP;
}

static uint32_t own_max_offload(const struct rc_link *link)
{
	return (uint32_t)weft_min(link->nic->port.max_message, OFFLOAD_MAX);
}

int weft_rc_prepare(struct weft_conn *base, void *address, bool calling)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct rc_link *link = conn->link;
	struct rc_address ours;

	if (conn->state != RC_PREPARED) {
		int err = weft_rc_quiesce(base) ? create_qp(conn) : -FI_EAGAIN;

		if (err)
			return err;
	}
	ours = (struct rc_address){
		.qp = conn->address,
		.flush_iova = link->nic->flush_pin.iova,
		.flush_rkey = link->nic->flush_pin.rkey,
		.received = conn->received,
		.window = link->window,
		.max_offload = own_max_offload(link),
	};
	conn->reported = conn->received;
	memcpy(address, &ours, sizeof(ours));
	return 0;
}

/* Drops the messages that did arrive. What is left must start where the peer's count ends. */
static bool confirm(struct rc_conn *conn, uint32_t received)
{
	struct rc_work *work = conn->unconfirmed.first;
	uint32_t oldest = work ? work->sequence : conn->sent;

	if (received - oldest > conn->sent - oldest)
		return false;
	for (; oldest != received; oldest++)
		rc_work_put(conn->link, rc_fifo_pop(&conn->unconfirmed));
	conn->credited = received;
	return true;
}

int weft_rc_join(struct weft_conn *base, const void *address)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct rc_address theirs;
	int err;

	memcpy(&theirs, address, sizeof(theirs));
	if (!theirs.window || theirs.max_offload < RC_MAX_PAYLOAD ||
	    !confirm(conn, theirs.received))
		return -FI_EINVAL;
	err = weft_qp_connect(conn->link->nic, conn->qp, &conn->address, &theirs.qp);
	if (err) {
		destroy_qp(conn);
		return err;
	}
	conn->state = RC_JOINED;
	conn->window = (uint32_t)weft_min(theirs.window, RC_WINDOW_MAX);
	conn->flush_iova = theirs.flush_iova;
	conn->flush_rkey = theirs.flush_rkey;

	base->max_offload = weft_min(theirs.max_offload, own_max_offload(conn->link));
	return 0;
}

int weft_rc_start(struct weft_conn *base, int *fd)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct rc_fifo again = conn->unconfirmed;
	struct rc_work *work;

	conn->state = RC_STARTED;
	conn->unconfirmed.first = NULL;
	while ((work = rc_fifo_pop(&again))) {
		weft_count(conn->link->link.hub->stats, retransmits);
		weft_rc_resend(conn, work);
	}
	/* Credits may be owed for what came before the start. */
	rc_add_chore(conn);
	return conn->state == RC_STARTED ? 0 : -FI_EIO;
}

bool weft_rc_drained(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->state == RC_STARTED && conn->unsignalled)
		weft_rc_post_nothing(conn, RC_WORK_CONTROL);
	return !conn->posted.first && !conn->unconfirmed.first;
}

void weft_rc_farewell(struct weft_conn *base)
{
	weft_rc_send_control(rc_conn_of(base), RC_FAREWELL);
}

void weft_rc_destroy(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct rc_work *work;

	while ((work = rc_fifo_pop(&conn->unconfirmed)))
		rc_work_put(conn->link, work);
	weft_list_remove(&conn->node);
	weft_list_remove(&conn->chore_node);
	free(conn);
}
