/* Driving the protocol: arrivals, timers, and the service thread's part in them. */
#include <weft/base/log.h>
#include "ud.h"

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
	return ud_queue_reserve(&link_of(engine)->queue);
}

static void transmit(struct ud_engine *engine, struct ud_flow *flow, size_t length, bool wakes)
{
	struct ud_link *link = link_of(engine);
	struct weft_verbs_route *route = conn_of(flow)->route;
	unsigned int flags = wakes ? IBV_SEND_SOLICITED : 0;

	if (unlikely(!route || !route->handle))
		return;
	/* A last word's completion frees its handle, and tells a closing link that it has left. */
	if (unlikely(flow->state == UD_ENDED))
		flags |= IBV_SEND_SIGNALED;
	ud_queue_stage(&link->queue, route->handle, conn_of(flow)->number, length, flags);
	route->last_send = link->queue.staged;
}

static void deliver(struct ud_flow *flow, const void *message, size_t length)
{
	weft_channel_deliver(conn_of(flow)->conn.channel, message, length);
}

static bool expects(struct ud_flow *flow)
{
	struct weft_channel *channel = conn_of(flow)->conn.channel;

	return channel->hub->events->expects(channel);
}

static void trouble(struct ud_flow *flow, enum ud_trouble trouble)
{
	struct weft_channel *channel = conn_of(flow)->conn.channel;

	if (trouble == UD_SILENT)
		weft_channel_broken(channel, "the peer does not answer datagrams");
	else if (trouble == UD_CLOSED)
		weft_channel_fail(channel, FI_ECONNRESET, "the peer has closed");
	else if (trouble == UD_GARBLED)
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
	.trouble = trouble,
};

/* While it stays broken nothing is sent, so the peers seem silent and their channels end. */
bool weft_ud_recover(struct ud_link *link)
{
	struct weft_hub *hub = link->link.hub;

	if (!link->queue.failed || link->device_lost || weft_now() < link->next_reset)
		return !link->queue.failed;
	if (!weft_ud_queue_reset(&link->queue)) {
		weft_info(EP_CTRL, "the datagram queue pair had failed, and was reset");
		weft_count(hub->stats, qp_resets);
		/* The reset may have swallowed the completion that somebody is waiting for. */
		weft_hub_alert(hub);
	}
	link->next_reset = weft_now() + RESET_PAUSE;
	return !link->queue.failed;
}

static inline void take(struct ud_link *link, const struct ibv_wc *completion)
{
	struct ud_flow *proven;

	if (unlikely(completion->status != IBV_WC_SUCCESS || completion->byte_len < UD_GRH_SIZE)) {
		link->queue.failed = true;
		return;
	}
	proven = weft_ud_input(&link->engine,
			       ud_receive_buffer(&link->queue, completion->wr_id) + UD_GRH_SIZE,
			       completion->byte_len - UD_GRH_SIZE);
	if (proven)
		conn_of(proven)->conn.channel->mends = 0;
}

unsigned int weft_ud_progress(struct weft_link *base)
{
	struct ud_link *link = ud_link_of(base);
	struct ibv_wc completions[UD_BATCH];
	int count;

	if (unlikely(link->queue.failed))
		weft_ud_recover(link);
	count = ibv_poll_cq(link->queue.receives.cq, UD_BATCH, completions);
	if (unlikely(count < 0)) {
		link->queue.failed = true;
		count = 0;
	}
	if (!count && !link->engine.agenda.count)
		return 0;

	ud_engine_now(link);
	for (int i = 0; i < count; i++)
		take(link, &completions[i]);
	if (count && likely(!link->queue.failed))
		weft_ud_queue_refill(&link->queue, completions, count);
	/* What a timer waits for may be further on in the queue, but a flood must not stop it. */
	if (unlikely(ud_deadline(&link->engine) <=
		     link->engine.now - (count == UD_BATCH ? SLACK_MIN : 0))) {
		/* A send that fails may stop the send queue alone, which no receive would show. */
		weft_ud_queue_reap(&link->queue);
		weft_ud_expire(&link->engine);
		weft_verbs_routes_sweep(&link->routes, link->queue.completed);
	}
	return (unsigned int)count;
}

/* No descriptor announces room to send, or the time for another reset. */
static inline uint64_t next_duty(const struct ud_link *link)
{
	if (ud_has_output(&link->engine) || unlikely(link->queue.failed && !link->device_lost))
		return 0;
	return ud_deadline(&link->engine);
}

unsigned int weft_ud_flush(struct weft_link *base)
{
	struct ud_link *link = ud_link_of(base);
	struct weft_hub *hub = base->hub;
	unsigned int count;

	if (!link->engine.agenda.count && likely(!link->queue.failed))
		return 0;
	count = ud_has_output(&link->engine) ? weft_ud_output(&link->engine) : 0;
	weft_ud_queue_post(&link->queue);
	/* With background progress, a thread that is not dozing comes by, and arms before it dozes. */
	if (!load_relaxed(&hub->background) || load_relaxed(&hub->dozing))
		weft_hub_remind(hub, weft_max(next_duty(link), link->engine.now + link->slack));
	return count;
}

void weft_ud_arm(struct weft_link *base, bool urgent_only)
{
	struct ud_link *link = ud_link_of(base);

	weft_completions_arm(&link->queue.receives, urgent_only);
	if (!urgent_only && next_duty(link) != WEFT_NEVER)
		weft_hub_remind(base->hub, weft_max(next_duty(link), weft_now() + SLACK_MIN));
}

static WEFT_COLD void lose_device(struct ud_link *link)
{
	struct ud_conn *conn;

	link->device_lost = link->queue.failed = true;
	for (uint32_t slot = 0; (conn = weft_pool_at(&link->conns, slot)); slot++) {
		if (conn->link)
			weft_channel_fail(conn->conn.channel, FI_EIO, "the device has failed");
	}
}

/* A handle whose last send asked for no completion waits for later traffic, or the close. */
static void sweep_routes(struct ud_link *link)
{
	struct ud_queue *queue = &link->queue;

	weft_ud_queue_reap(queue);
	weft_verbs_routes_sweep(&link->routes, queue->completed);
	if (!weft_list_empty(&link->routes.unused) &&
	    (link->routes.makers || (queue->completed < queue->signalled && !queue->failed)))
		weft_hub_remind(link->link.hub, link->engine.now + UD_SWEEP_TIME);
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
		link->queue.failed = true;
	if (atomic_load(&base->hub->nic->failed) && !link->device_lost)
		lose_device(link);
	if (!weft_list_empty(&link->routes.unused))
		sweep_routes(link);
}
