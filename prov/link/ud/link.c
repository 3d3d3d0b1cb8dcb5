/* The link's calls, each of which hands a connection's flow to the protocol. */
#include <weft/base/alloc.h>
#include <weft/base/random.h>
#include "hand_back.h"
#include "poll.h"
#include "send.h"

enum {
	/* Heap for packets that wait for an acknowledgement, and as much for early ones. */
	BUDGET_BYTES = 16 << 20,
	QPN_MAX = 0xffffff,
};

static void qp_event(struct weft_qp_handler *handler, enum ibv_event_type type)
{
	struct ud_link *link = weft_container(handler, struct ud_link, handler);

	atomic_store(&link->has_event, true);
	weft_progress_tick_soon(link->link.set);
}

static void ud_close(struct weft_link *base)
{
	struct ud_link *link = ud_link_of(base);

	weft_ud_qp_close(&link->qp);
	weft_ah_cache_close(&link->ah_cache);
	weft_ud_engine_close(&link->engine);
	weft_pool_fini(&link->conns);
	free(link);
}

static int ud_open(struct weft_link_set *set, struct weft_nic *nic, struct weft_link **opened)
{
	struct ud_link *link = weft_calloc(1, sizeof(*link));
	int err;

	if (!link)
		return -FI_ENOMEM;
	link->link.set = set;
	link->handler.event = qp_event;
	weft_pool_init(&link->conns, sizeof(struct ud_conn), offsetof(struct ud_conn, flow.slot));
	weft_ah_cache_open(&link->ah_cache, nic, set->stats, weft_link_timeout(set) / 2);
	err = weft_ud_qp_open(&link->qp, set, nic, &link->handler);
	if (err) {
		ud_close(&link->link);
		return err;
	}
	link->engine = (struct ud_engine){ .events = &weft_ud_events,
					   .stats = set->stats,
					   .timeout = weft_silence_time(set),
					   .mtu = link->qp.mtu,
					   .capacity = link->qp.receive_count,
					   .budget = BUDGET_BYTES / link->qp.mtu };
	weft_ud_engine_open(&link->engine);
	*opened = &link->link;
	return 0;
}

static int ud_create(struct weft_link *base, struct weft_conn **created)
{
	struct ud_link *link = ud_link_of(base);
	struct ud_conn *conn;
	uint64_t incarnation;
	uint32_t first;
	int err = weft_random_id(&incarnation);

	if (!err)
		err = weft_random(&first, sizeof(first));
	if (err)
		return err;
	conn = weft_pool_get(&link->conns);
	if (!conn)
		return -FI_ENOMEM;
	*conn = (struct ud_conn){ .link = link, .flow.slot = conn->flow.slot };
	weft_ud_flow_init(&conn->flow, conn->flow.slot, incarnation, first);
	*created = &conn->conn;
	return 0;
}

static int ud_prepare(struct weft_conn *base, void *address, const void *offered)
{
	struct ud_conn *conn = ud_conn_of(base);
	struct ud_link *link = conn->link;
	struct ud_address ours;

	/* A handshake is rare enough to be worth a reset at once. */
	link->next_reset = 0;
	link->qp.failed |= link->qp.pkey_index != weft_nic_port_now(link->qp.nic).pkey_index;
	if (atomic_load(&link->qp.nic->failed) || !weft_ud_recover(link))
		return -FI_EIO;
	ours.qp = link->qp.address;
	weft_qp_update_address(link->qp.nic, &ours.qp);
	conn->flow.stale = false;
	weft_ud_flow_prepare(ud_engine_now(link), &conn->flow, &ours.flow);
	memcpy(address, &ours, sizeof(ours));
	return 0;
}

static int ud_join(struct weft_conn *base, const void *address)
{
	struct ud_conn *conn = ud_conn_of(base);
	struct ud_address theirs;
	int err;

	memcpy(&theirs, address, sizeof(theirs));
	/* 0 and 1 are the management queue pairs, and the last is for multicast. */
	if (theirs.qp.qpn < 2 || theirs.qp.qpn >= QPN_MAX)
		return -FI_EINVAL;
	conn->link->ah_cache.tclass = conn->link->link.set->tclass;
	err = weft_ah_get(&conn->link->ah_cache, &theirs.qp, &conn->conn.ah);
	if (err)
		return err;
	conn->conn.qpn = theirs.qp.qpn;
	return weft_ud_flow_join(ud_engine_now(conn->link), &conn->flow, &theirs.flow);
}

static enum weft_probe_result ud_probe(struct weft_conn *base)
{
	struct ud_conn *conn = ud_conn_of(base);
	enum weft_probe_result probe_result =
		weft_ud_flow_probe(ud_engine_now(conn->link), &conn->flow);

	weft_ud_flush(&conn->link->link);
	return probe_result;
}

static int ud_start(struct weft_conn *base, int *fd)
{
	struct ud_conn *conn = ud_conn_of(base);
	int err = weft_ud_flow_start(ud_engine_now(conn->link), &conn->flow);

	weft_ud_flush(&conn->link->link);
	return err;
}

static bool ud_send(struct weft_conn *base, const struct weft_message *message)
{
	struct ud_conn *conn = ud_conn_of(base);
	struct ud_link *link = conn->link;
	struct weft_link_set *set = link->link.set;

	if (unlikely(!weft_ud_flow_send(ud_engine_now(link), &conn->flow, message)))
		return false;
	link->link.traffic.operations++;
	if (weft_batch_is_open(set))
		weft_batch_hold(set);
	else
		weft_ud_flush(&link->link);
	return true;
}

/* The batch may be a millisecond old, which is no part of a round trip. */
static unsigned int ud_send_batch(struct weft_link *base)
{
	ud_engine_now(ud_link_of(base));
	return weft_ud_flush(base);
}

static void ud_keepalive(struct weft_conn *base)
{
	struct ud_conn *conn = ud_conn_of(base);

	if (conn->flow.active)
		return;
	weft_ud_flow_keepalive(ud_engine_now(conn->link), &conn->flow);
	if (!conn->link->link.set->in_pass)
		weft_ud_flush(&conn->link->link);
}

static bool ud_drained(struct weft_conn *base)
{
	return weft_ud_flow_drained(&ud_conn_of(base)->flow);
}

static void ud_send_fin(struct weft_conn *base)
{
	struct ud_conn *conn = ud_conn_of(base);

	weft_ud_flow_send_fin(ud_engine_now(conn->link), &conn->flow);
}

static bool ud_quiesce(struct weft_conn *base)
{
	struct ud_conn *conn = ud_conn_of(base);

	weft_ud_hand_back(&conn->flow, base->channel);
	weft_ud_flow_stop(ud_engine_now(conn->link), &conn->flow);
	weft_ud_qp_post(&conn->link->qp);
	return true;
}

static void ud_destroy(struct weft_conn *base)
{
	struct ud_conn *conn = ud_conn_of(base);
	struct ud_link *link = conn->link;

	weft_ah_put(&link->ah_cache, &conn->conn.ah);
	if (!weft_list_empty(&link->ah_cache.unused))
		weft_progress_tick_at(link->link.set, weft_now() + UD_SWEEP_TIME);
	conn->link = NULL;
	weft_pool_put(&link->conns, conn);
}

static void ud_set_dormant(struct weft_link *base, bool dormant)
{
	weft_verbs_cq_set_dormant(&ud_link_of(base)->qp.receives, dormant);
}

const struct weft_link_ops weft_ud_link = {
	.kind = WEFT_LINK_UD,
	.peers_stat = WEFT_STAT_peers_ud,
	.max_payload = UD_MAX_PAYLOAD,
	.open = ud_open,
	.close = ud_close,
	.progress = weft_ud_progress,
	.flush = weft_ud_flush,
	.send_batch = ud_send_batch,
	.set_dormant = ud_set_dormant,
	.arm = weft_ud_arm,
	.tick = weft_ud_tick,
	.create = ud_create,
	.prepare = ud_prepare,
	.join = ud_join,
	.probe = ud_probe,
	.start = ud_start,
	.keepalive = ud_keepalive,
	.drained = ud_drained,
	.send_fin = ud_send_fin,
	.quiesce = ud_quiesce,
	.destroy = ud_destroy,
	.send = ud_send,
};
