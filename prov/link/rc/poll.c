#include <weft/base/iov.h>
#include "canary.h"
#include "link/rc/setup/conn.h"
#include "credit.h"
#include "link/rc/setup/evict.h"
#include "fate.h"
#include "iwarp/sink.h"
#include "offload.h"
#include "poll.h"
#include "link/rc/setup/probe.h"
#include "link/rc/setup/qp_life.h"
#include "recv.h"
#include "send_backlog.h"
#include "soft_roce.h"
#include "sq.h"

/* An offload that nobody waits for gets a signal of its own within this many passes. */
enum {
	FORCE_SIGNAL_PASSES = 1024
};

/* The descriptor is the first in its queue. */
WEFT_INLINE void dequeue(struct rc_conn *conn, struct rc_desc *desc, enum rc_desc_kind kind)
{
	conn->posted.first = desc->next;
	conn->in_flight--;
	if (kind == RC_DESC_READ)
		conn->reads--;
	conn->flushes -= kind == RC_DESC_FLUSH;
	desc->conn = NULL;
}

static inline void complete(struct rc_conn *conn, struct rc_desc *desc,
			    enum weft_offload_status status)
{
	void *cookie = desc->cookie;

	rc_desc_put(conn->link, desc);
	if (cookie)
		weft_channel_offload_done(conn->conn.channel, cookie, status);
}

static WEFT_NOINLINE void complete_held(struct rc_conn *conn)
{
	struct rc_desc *desc;

	while ((desc = conn->held.first)) {
		conn->held.first = desc->next;
		complete(conn, desc, desc->status);
	}
}

/* The first in its queue has succeeded. Its kind is passed so that it can be a constant. */
WEFT_INLINE void retire_done(struct rc_conn *conn, struct rc_desc *desc, enum rc_desc_kind kind)
{
	size_t length = kind == RC_DESC_ATOMIC ? sizeof(uint64_t) : desc->length;
	enum weft_offload_status status = WEFT_OFFLOAD_DONE;

	dequeue(conn, desc, kind);
	if (kind == RC_DESC_MESSAGE) {
		rc_desc_put(conn->link, desc);
		return;
	}
	if ((kind == RC_DESC_READ || kind == RC_DESC_ATOMIC) && likely(desc->destination)) {
		if (unlikely(rc_canary_is_intact(conn->link, desc, length)))
			status = kind == RC_DESC_READ ? WEFT_OFFLOAD_NOT_DONE :
							WEFT_OFFLOAD_UNANSWERED;
		else
			weft_copy(desc->destination, desc->data, length);
	}
	if (kind == RC_DESC_READ && unlikely(rc_is_iwarp(conn->link)) &&
	    !weft_rc_sink_finish(conn, desc, true))
		status = WEFT_OFFLOAD_NOT_DONE;
	if (kind == RC_DESC_FLUSH && conn->held.first)
		complete_held(conn);
	if (kind == RC_DESC_WRITE_TO_FLUSH || unlikely(conn->held.first && desc->cookie)) {
		desc->status = status;
		rc_fifo_push(&conn->held, desc);
	} else {
		complete(conn, desc, status);
	}
}

/* A completion may post, and reuse a descriptor, so this looks at the queue before each one. */
static WEFT_NOINLINE void retire_before(struct rc_conn *conn, const struct rc_desc *desc,
					bool flushed)
{
	struct rc_desc *first;

	if (flushed && conn->held.first)
		complete_held(conn);
	while ((first = conn->posted.first) != desc) {
		if (first->kind == RC_DESC_MESSAGE)
			retire_done(conn, first, RC_DESC_MESSAGE);
		else if (first->kind == RC_DESC_WRITE ||
			 (flushed && first->kind == RC_DESC_WRITE_TO_FLUSH))
			retire_done(conn, first, RC_DESC_WRITE);
		else
			retire_done(conn, first, first->kind);
	}
}

static void retire_failed(struct rc_conn *conn)
{
	struct rc_desc *desc = conn->posted.first;

	weft_rc_end_held(conn);

	dequeue(conn, desc, desc->kind);
	if (desc->kind == RC_DESC_MESSAGE)
		weft_rc_hand_back(conn, desc->data, desc->length);
	if (desc->kind == RC_DESC_READ)
		weft_rc_sink_finish(conn, desc, false);
	if (desc->kind == RC_DESC_MARKER)
		conn->drain.marker_back = true;
	weft_rc_end_failed(conn, desc);
}

/* An unsignalled request that fails has a completion, so all before the first failure succeeded. */
static WEFT_COLD void send_failed(struct rc_conn *conn, struct rc_desc *desc,
				  enum ibv_wc_status status)
{
	if (rc_is_iwarp(conn->link)) {
		/* There nothing is known of a request that no read has confirmed. */
		weft_rc_break(conn, ibv_wc_status_str(status));
	} else if (!conn->drain.failure_seen) {
		conn->drain.failure_seen = true;
		if (status == IBV_WC_RETRY_EXC_ERR)
			weft_rc_break_silent(conn, ibv_wc_status_str(status));
		else
			weft_rc_break(conn, ibv_wc_status_str(status));
		retire_before(conn, desc, false);
		if (status == IBV_WC_REM_ACCESS_ERR)
			weft_rc_note_refusal(conn, desc);
	}
	while (desc->conn)
		retire_failed(conn);
}

/* A signalled completion also stands for the unsignalled requests before it. */
WEFT_INLINE void send_succeeded(struct rc_conn *conn, struct rc_desc *desc, enum rc_desc_kind kind)
{
	if (kind != RC_DESC_BIND)
		weft_channel_path_ok(conn->conn.channel);
	if (conn->posted.first != desc)
		retire_before(conn, desc, kind == RC_DESC_FLUSH);
	retire_done(conn, desc, kind);
}

static WEFT_NOINLINE void handle_any_send(struct rc_conn *conn, struct rc_desc *desc,
					  enum ibv_wc_status status)
{
	if (unlikely(status != IBV_WC_SUCCESS || desc->kind == RC_DESC_MARKER)) {
		send_failed(conn, desc, status);
	} else if (unlikely(conn->state == RC_JOINED)) {
		retire_done(conn, conn->posted.first, conn->posted.first->kind);
		weft_rc_probe_done(conn);
	} else {
		send_succeeded(conn, desc, desc->kind);
	}
}

WEFT_INLINE void handle_send(struct rc_link *link, const struct ibv_wc *wc)
{
	struct rc_desc *desc = &link->descs[(uint32_t)wc->wr_id];
	struct rc_conn *conn = desc->conn;
	bool plain;

	/* Some devices keep the completions of a queue pair that was destroyed. */
	if (unlikely(!conn || desc->id != wc->wr_id))
		return;
	plain = wc->status == IBV_WC_SUCCESS && conn->posted.first == desc;
	if (plain && desc->kind == RC_DESC_WRITE)
		send_succeeded(conn, desc, RC_DESC_WRITE);
	else if (plain && desc->kind == RC_DESC_ATOMIC)
		send_succeeded(conn, desc, RC_DESC_ATOMIC);
	else if (plain && desc->kind == RC_DESC_READ)
		send_succeeded(conn, desc, RC_DESC_READ);
	else
		handle_any_send(conn, desc, wc->status);
}

/* Before the message is delivered, so that closing the window then costs nothing. */
static inline void note_invalidation(struct rc_link *link, const struct ibv_wc *wc)
{
	struct rc_conn *conn;

	if (likely(wc->status != IBV_WC_SUCCESS || !weft_wc_invalidates(link->nic, wc)))
		return;
	conn = weft_map_get(&link->by_qpn, wc->qp_num);
	if (conn)
		weft_mw_invalidated(&conn->windows, wc->invalidated_rkey);
}

static WEFT_NOINLINE void handle_batch(struct rc_link *link, const struct ibv_wc *wcs, int count)
{
	for (int i = 0; i < count; i++) {
		if (wcs[i].wr_id & RC_RECEIVE_ID) {
			note_invalidation(link, &wcs[i]);
			weft_rc_handle_receive(link, &wcs[i]);
		} else {
			handle_send(link, &wcs[i]);
		}
	}
}

/* Returns how many completions it took. */
WEFT_INLINE unsigned int poll_batch(struct rc_link *link)
{
	struct ibv_wc wcs[RC_POLL_BATCH];
	int count = weft_verbs_cq_poll(&link->cq, wcs, RC_POLL_BATCH, RC_RECEIVE_ID);

	if (likely(count == 1) && !(wcs->wr_id & RC_RECEIVE_ID)) {
		handle_send(link, wcs);
		return 1;
	}
	if (count > 0) {
		handle_batch(link, wcs, count);
		return (unsigned int)count;
	}
	if (unlikely(count))
		weft_rc_break_all(link, "the completion queue has failed");
	return 0;
}

/* Returns whether work is left for later. */
static bool do_deferred(struct rc_conn *conn, bool force_signal)
{
	if (conn->state != RC_STARTED)
		return conn->state == RC_DRAINING;
	if (conn->unflushed)
		weft_rc_flush_if_due(conn);
	if (conn->state != RC_STARTED || !weft_rc_return_credits(conn))
		return true;
	if (force_signal && conn->state == RC_STARTED)
		weft_rc_force_signal(&conn->conn);
	return conn->needs_signal || conn->unflushed || conn->backlog || conn->rxe.waiter ||
	       conn->state == RC_DRAINING;
}

static bool drain(struct rc_conn *conn)
{
	if (!weft_rc_drain(conn, conn->link->was_empty))
		return false;
	weft_rc_end_held(conn);
	while (conn->posted.first)
		retire_failed(conn);
	weft_rc_report_stop(conn);
	return true;
}

static unsigned int run_deferred(struct rc_link *link, bool force_signal)
{
	struct rc_conn *conn, *next;
	unsigned int count = 0;

	weft_list_for_each_safe(conn, next, &link->deferred, deferred_node) {
		if (unlikely(conn->state == RC_DRAINING))
			count += drain(conn);
		else if (unlikely(conn->rxe.waiter))
			count += weft_rc_rxe_end_wait(conn);
		if (!do_deferred(conn, force_signal))
			weft_list_remove(&conn->deferred_node);
	}
	return count;
}

/* A queue that is never empty has still been swept once as much as it holds has been taken. */
static inline bool is_swept(struct rc_link *link)
{
	return link->was_empty || ++link->passes_with_events > link->cq.cq->cqe / RC_POLL_BATCH;
}

unsigned int weft_rc_progress(struct weft_link *base)
{
	struct rc_link *link = rc_link_of(base);
	unsigned int count = poll_batch(link);

	link->was_empty = count < RC_POLL_BATCH;
	/* A FIN that is still in the queue explains the failure, and saves a reconnect. */
	if (unlikely(load_relaxed(&link->has_events)) && is_swept(link)) {
		link->passes_with_events = 0;
		weft_rc_handle_events(link);
		weft_rc_evict(link);
	}
	/* Before newer messages to other peers take what this pass has freed. */
	if (unlikely(link->has_backlogs))
		weft_rc_send_backlogs(link);
	return count;
}

static WEFT_NOINLINE unsigned int end_pass(struct rc_link *link)
{
	unsigned int count = 0;

	if (!weft_list_empty(&link->deferred))
		count = run_deferred(link, ++link->passes % FORCE_SIGNAL_PASSES == 0);
	return count + weft_rc_send_batch(&link->link);
}

unsigned int weft_rc_flush(struct weft_link *base)
{
	struct rc_link *link = rc_link_of(base);

	if (!weft_list_empty(&link->deferred) || link->batch.count)
		return end_pass(link);
	base->set->flushing &= ~base->bit;
	return 0;
}

void weft_rc_arm(struct weft_link *base, bool urgent_only)
{
	struct rc_link *link = rc_link_of(base);

	/* The next pass forces signals, so a sleeper waits for no unsignalled request. */
	if (!urgent_only)
		link->passes = FORCE_SIGNAL_PASSES - 1;
	weft_verbs_cq_arm(&link->cq, urgent_only);
}
