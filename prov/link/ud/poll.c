#include <weft/base/log.h>
#include "poll.h"
#include "receive.h"
#include "send.h"

#define SLACK_MIN WEFT_MILLISECOND
#define SLACK_MAX (16 * WEFT_MILLISECOND)
/* A path that fails every send must leave the queue pair some time for the others. */
#define RESET_PAUSE (2 * WEFT_MILLISECOND)

static inline struct ud_link *link_of(struct ud_engine *engine)
{
	return weft_container(engine, struct ud_link, engine);
}

static inline struct ud_conn *conn_of(struct ud_flow *flow)
{
	return weft_container(flow, struct ud_conn, flow);
}

static struct ud_flow *find(struct ud_engine *engine, uint32_t slot)
{
	struct ud_conn *conn = weft_pool_at(&link_of(engine)->conns, slot);

	return conn && conn->link ? &conn->flow : NULL;
}

static void *reserve(struct ud_engine *engine)
{
	return ud_qp_reserve(&link_of(engine)->qp);
}

static void transmit(struct ud_engine *engine, struct ud_flow *flow, size_t length, bool wakes)
{
	struct ud_link *link = link_of(engine);
	struct weft_ah *ah = conn_of(flow)->conn.ah;
	unsigned int flags = wakes ? IBV_SEND_SOLICITED : 0;

	if (unlikely(!ah || !ah->handle))
		return;
	/* The completion of a flow's last packet frees its handle, and tells a closing link that it has left. */
	if (unlikely(flow->state == UD_ENDED))
		flags |= IBV_SEND_SIGNALED;
	ud_qp_stage(&link->qp, ah->handle, conn_of(flow)->conn.qpn, length, flags);
	ah->last_send = link->qp.staged;
	link->link.traffic.sent += length;
}

static void deliver(struct ud_flow *flow, const void *message, size_t length)
{
	struct weft_channel *channel = conn_of(flow)->conn.channel;

	if (likely(length))
		weft_channel_deliver(channel, message, length);
	else
		weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
}

static bool expects(struct ud_flow *flow)
{
	struct weft_channel *channel = conn_of(flow)->conn.channel;

	return weft_channel_owner_waits(channel);
}

static void fail(struct ud_flow *flow, enum ud_error error)
{
	struct weft_channel *channel = conn_of(flow)->conn.channel;

	if (error == UD_ERR_TIMEOUT)
		weft_channel_fell_silent(channel, "the peer does not answer datagrams");
	else if (error == UD_ERR_CLOSED)
		weft_channel_fin_arrived(channel);
	else if (error == UD_ERR_PROTOCOL)
		weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
	else
		weft_channel_fail(channel, FI_ENOMEM, "no memory for what the peer sent");
}

const struct ud_events weft_ud_events = {
	.find = find,
	.reserve = reserve,
	.transmit = transmit,
	.deliver = deliver,
	.expects = expects,
	.error = fail,
};

/* This may run inside a handshake, so the next tick starts those that follow from it. */
static int replace_qp(struct ud_link *link)
{
	int err = weft_ud_qp_replace(&link->qp);
	struct ud_conn *conn;

	/* An event of the former one must not end this one. */
	atomic_store(&link->has_event, false);
	for (uint32_t slot = 0; (conn = weft_pool_at(&link->conns, slot)); slot++) {
		if (conn->link)
			conn->flow.stale = true;
	}
	link->moved = true;
	return err;
}

static void reconnect_stale(struct ud_link *link)
{
	struct ud_conn *conn;

	link->moved = false;
	for (uint32_t slot = 0; (conn = weft_pool_at(&link->conns, slot)); slot++) {
		if (!conn->link || !conn->flow.stale)
			continue;
		conn->flow.stale = false;
		if (conn->flow.state == UD_STARTED || conn->conn.channel->handshake)
			weft_channel_broken(conn->conn.channel, "the datagram queue pair is new");
	}
}

/* While it stays broken nothing is sent, so the peers seem silent and their channels end. */
bool weft_ud_recover(struct ud_link *link)
{
	struct weft_link_set *set = link->link.set;

	if (!link->qp.failed || link->device_lost || weft_now() < link->next_reset)
		return !link->qp.failed;
	if (!weft_ud_qp_reset(&link->qp) || !replace_qp(link)) {
		weft_info(EP_CTRL, "the datagram queue pair had failed, and works again");
		weft_count(set->stats, qp_resets);
		/* The reset may have swallowed the completion that somebody is waiting for. */
		weft_progress_tick_soon(set);
	}
	link->next_reset = weft_now() + RESET_PAUSE;
	return !link->qp.failed;
}

static inline void handle_receive(struct ud_link *link, const struct ibv_wc *wc)
{
	struct ud_flow *proven;

	if (unlikely(wc->status != IBV_WC_SUCCESS || wc->byte_len < UD_GRH_SIZE)) {
		link->qp.failed = true;
		return;
	}
	link->link.traffic.received += wc->byte_len - UD_GRH_SIZE;
	proven = weft_ud_input(&link->engine, ud_receive_buffer(&link->qp, wc->wr_id) + UD_GRH_SIZE,
			       wc->byte_len - UD_GRH_SIZE);
	if (proven)
		weft_channel_path_ok(conn_of(proven)->conn.channel);
}

unsigned int weft_ud_progress(struct weft_link *base)
{
	struct ud_link *link = ud_link_of(base);
	struct ibv_wc wcs[UD_BATCH];
	int count;

	if (unlikely(link->qp.failed))
		weft_ud_recover(link);
	count = ibv_poll_cq(link->qp.receives.cq, UD_BATCH, wcs);
	if (unlikely(count < 0)) {
		link->qp.failed = true;
		count = 0;
	}
	if (!count && !link->engine.heap.count)
		return 0;

	ud_engine_now(link);
	for (int i = 0; i < count; i++)
		handle_receive(link, &wcs[i]);
	if (count && likely(!link->qp.failed))
		weft_ud_qp_refill(&link->qp, wcs, count);
	/* What a timer waits for may be further on in the queue, but a flood must not stop it. */
	if (unlikely(ud_deadline(&link->engine) <=
		     link->engine.now - (count == UD_BATCH ? SLACK_MIN : 0))) {
		/* A send that fails may stop the send queue alone, which no receive would show. */
		weft_ud_qp_reap(&link->qp);
		weft_ud_expire(&link->engine);
		weft_ah_cache_sweep(&link->ah_cache, link->qp.completed);
	}
	return (unsigned int)count;
}

/* No descriptor announces room to send, or the time for another reset. */
static inline uint64_t next_deadline(const struct ud_link *link)
{
	if (ud_has_output(&link->engine) || unlikely(link->qp.failed && !link->device_lost))
		return 0;
	return ud_deadline(&link->engine);
}

unsigned int weft_ud_flush(struct weft_link *base)
{
	struct ud_link *link = ud_link_of(base);
	struct weft_link_set *set = base->set;
	unsigned int count;

	if (!link->engine.heap.count && likely(!link->qp.failed))
		return 0;
	count = ud_has_output(&link->engine) ? weft_ud_output(&link->engine) : 0;
	weft_ud_qp_post(&link->qp);
	/* With automatic progress, a service thread that is not armed will come by, and arm. */
	if (!load_relaxed(&set->progress.automatic) || load_relaxed(&set->progress.armed))
		weft_progress_tick_at(
			set, weft_max(next_deadline(link), link->engine.now + link->slack));
	return count;
}

void weft_ud_arm(struct weft_link *base, bool urgent_only)
{
	struct ud_link *link = ud_link_of(base);

	weft_verbs_cq_arm(&link->qp.receives, urgent_only);
	if (!urgent_only && next_deadline(link) != WEFT_NEVER)
		weft_progress_tick_at(base->set,
				      weft_max(next_deadline(link), weft_now() + SLACK_MIN));
}

/* A handle whose last send asked for no completion waits for later traffic, or the close. */
static void sweep_ah_cache(struct ud_link *link)
{
	struct ud_qp *qp = &link->qp;

	weft_ud_qp_reap(qp);
	weft_ah_cache_sweep(&link->ah_cache, qp->completed);
	if (!weft_list_empty(&link->ah_cache.unused) &&
	    (link->ah_cache.resolvers || (qp->completed < qp->signalled && !qp->failed)))
		weft_progress_tick_at(link->link.set, link->engine.now + UD_SWEEP_TIME);
}

/* Passes run the timers. While the application makes them, the service thread comes seldom. */
void weft_ud_tick(struct weft_link *base)
{
	struct ud_link *link = ud_link_of(base);
	uint64_t last_pass = link->engine.now;

	link->slack = ud_engine_now(link)->now - last_pass < SLACK_MIN / 2 ?
			      weft_min(2 * link->slack, SLACK_MAX) :
			      SLACK_MIN;
	link->slack = weft_max(link->slack, SLACK_MIN);
	if (atomic_exchange(&link->has_event, false))
		link->qp.failed = true;
	if (atomic_load(&base->nic->failed))
		link->device_lost = link->qp.failed = true;
	if (link->moved && !link->qp.failed)
		reconnect_stale(link);
	if (!weft_list_empty(&link->ah_cache.unused))
		sweep_ah_cache(link);
}
