#include <weft/base/alloc.h>
#include <weft/base/random.h>
#include "active.h"
#include "cm.h"
#include "passive.h"

enum {
	/* Events in one hold of the lock, so that a flood of requests starves nothing else. */
	EVENT_BATCH = 32,
};

#define COLLECT_TIME (20 * WEFT_MILLISECOND)

static void passive_event(struct rc_cm_id *id, enum rdma_cm_event_type type, int status)
{
	if (type == RDMA_CM_EVENT_ESTABLISHED && id->state == RC_CM_CONNECTING)
		id->state = RC_CM_CONNECTED;
	else
		weft_rc_cm_end(id, status < 0 ? status : -FI_ECONNABORTED);
}

/* An id cannot be destroyed before its event is acknowledged, so this works on a copy. */
static bool take_event(struct rc_cm *cm)
{
	struct rdma_cm_event *taken, event;
	struct rc_cm_id *id;
	uint64_t secret;
	int err;

	weft_rdma_cm_enter();
	err = rdma_get_cm_event(cm->events.channel, &taken);
	weft_rdma_cm_exit();
	if (err)
		return false;
	event = *taken;
	secret = weft_rc_cm_shown_secret(&event.param.conn);
	rdma_ack_cm_event(taken);

	id = event.id->context;
	if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		weft_rc_passive_request(cm, event.id, secret);
	else if (!id)
		weft_rc_cm_destroy(&cm->listener); /* its device or address is gone */
	else if (event.event == RDMA_CM_EVENT_DISCONNECTED)
		weft_rc_cm_end(id, 0);
	else if (event.event == RDMA_CM_EVENT_ADDR_CHANGE ||
		 event.event == RDMA_CM_EVENT_TIMEWAIT_EXIT)
		return true;
	else if (id->passive)
		passive_event(id, event.event, event.status);
	else
		weft_rc_active_event(id, event.event, event.status, secret);
	return true;
}

static void take_events(struct weft_watch *watch, uint32_t events)
{
	struct rc_cm *cm = weft_container(watch, struct rc_cm, watch);

	for (int i = 0; i < EVENT_BATCH && take_event(cm); i++)
		;
}

/* The GID's place holds the IP address. The interface scopes one that is link-local. */
static union weft_sockaddr socket_address(const struct rc_link *link, const uint8_t *gid,
					  uint16_t port)
{
	union weft_sockaddr address;
	struct in6_addr ip;

	memset(&address, 0, sizeof(address));
	memcpy(&ip, gid, sizeof(ip));
	if (IN6_IS_ADDR_V4MAPPED(&ip)) {
		address.in.sin_family = AF_INET;
		address.in.sin_port = htobe16(port);
		address.in.sin_addr.s_addr = ip.s6_addr32[3];
		return address;
	}
	address.in6.sin6_family = AF_INET6;
	address.in6.sin6_port = htobe16(port);
	address.in6.sin6_addr = ip;
	if (IN6_IS_ADDR_LINKLOCAL(&ip))
		address.in6.sin6_scope_id = link->nic->port.ifindex;
	return address;
}

/* A listen may wait for iwpmd, so it is done here, without the lock. A handshake reports a failure. */
static void listen_early(struct rc_cm *cm)
{
	const struct weft_nic_port port = weft_nic_port_now(cm->link->nic);
	const union weft_sockaddr address = socket_address(cm->link, port.gid.raw, 0);

	weft_rc_passive_listen(cm, &address, weft_port_traffic_class(&port, FI_TC_UNSPEC));
}

int weft_rc_cm_open(struct rc_link *link)
{
	struct rc_cm *cm;
	int err;

	if (!weft_nic_is_iwarp(link->nic))
		return 0;
	cm = weft_calloc(1, sizeof(*cm));
	if (!cm)
		return -FI_ENOMEM;
	cm->link = link;
	cm->watch.ready = take_events;
	weft_list_init(&cm->given_up);
	err = weft_event_channel_open(&cm->events);
	if (err) {
		free(cm);
		return err;
	}
	link->cm = cm;
	listen_early(cm);
	return 0;
}

static void free_id(struct rc_cm_id *id)
{
	weft_rc_active_collect(id, true);
	weft_map_remove(&id->cm->awaited, id->secret);
	weft_rc_cm_destroy(&id->id);
	free(id);
}

static void free_given_up(struct rc_cm_id *id)
{
	struct weft_stats *stats = id->cm->link->link.set->stats;
	struct ibv_qp *qp = id->qp;

	weft_list_remove(&id->node);
	free_id(id);
	ibv_destroy_qp(qp);
	weft_count(stats, qp_destroyed);
	weft_stats_add(stats, WEFT_STAT_qp_dead, (uint64_t)-1);
}

/* rdma_destroy_id() would wait for it too, but would hold up any fork meanwhile. */
static void await_verdict(struct rc_cm_id *id)
{
	uint64_t deadline;

	weft_rc_active_collect(id, true);
	deadline = weft_now() + id->cm->link->link.set->config.timeout;
	while (id->state == RC_CM_CONNECTING && weft_now() < deadline) {
		if (!take_event(id->cm))
			weft_nap();
	}
}

void weft_rc_cm_close(struct rc_link *link)
{
	struct rc_cm *cm = link->cm;
	struct rc_cm_id *id, *next;

	if (!cm)
		return;
	weft_rc_cm_destroy(&cm->listener);
	weft_list_for_each_safe(id, next, &cm->given_up, node) {
		await_verdict(id);
		free_given_up(id);
	}
	if (cm->watched)
		weft_poller_remove(&link->link.set->control_fds, cm->events.channel->fd,
				   &cm->watch);
	weft_event_channel_close(&cm->events);
	weft_map_clear(&cm->awaited);
	free(cm);
}

void weft_rc_cm_tick(struct rc_link *link)
{
	struct rc_cm_id *id, *next;

	if (!link->cm)
		return;
	weft_list_for_each_safe(id, next, &link->cm->given_up, node) {
		weft_rc_active_collect(id, false);
		if (id->state != RC_CM_CONNECTING)
			free_given_up(id);
		else
			weft_progress_tick_at(link->link.set, weft_now() + COLLECT_TIME);
	}
}

/* Not at the open, which has no lock to keep the callback out. */
static int watch_events(struct rc_cm *cm)
{
	int err = cm->watched ? 0 :
				weft_poller_add(&cm->link->link.set->control_fds,
						cm->events.channel->fd, EPOLLIN, &cm->watch);

	cm->watched = !err;
	return err;
}

static int make_id(struct rc_conn *conn, bool passive)
{
	const struct ibv_device_attr *attr = &conn->link->nic->attr;
	struct rc_cm_id *id = weft_malloc(sizeof(*id));

	if (!id)
		return -FI_ENOMEM;
	*id = (struct rc_cm_id){
		.cm = conn->link->cm,
		.conn = conn,
		.qp = conn->qp,
		.passive = passive,
		.tos = weft_port_traffic_class(&conn->link->nic->port,
					       conn->link->link.set->tclass),
		.read_depth = (uint8_t)weft_min(
			weft_min(attr->max_qp_rd_atom, attr->max_qp_init_rd_atom), RC_IWARP_READS),
		.local = socket_address(conn->link, conn->address.gid, 0),
	};
	conn->cm_id = id;
	return weft_random_id(&id->secret);
}

/* The secret takes the place of the queue pair's number and first PSN, and the port that of the LID. */
int weft_rc_cm_prepare(struct rc_conn *conn, bool passive, struct weft_qp_address *ours)
{
	struct rc_cm *cm = conn->link->cm;
	int err;

	weft_rc_cm_release(conn);
	weft_map_remove(&conn->link->by_qpn, conn->qp->qp_num);
	err = watch_events(cm) ?: make_id(conn, passive);
	if (err)
		return err;
	ours->qpn = (uint32_t)conn->cm_id->secret;
	ours->first_psn = (uint32_t)(conn->cm_id->secret >> 32);
	ours->rd_atomic_depth = conn->cm_id->read_depth;
	ours->lid = 0;
	if (!passive)
		return 0;
	err = weft_rc_passive_listen(cm, &conn->cm_id->local, conn->cm_id->tos);
	if (!err)
		ours->lid = be16toh(rdma_get_src_port(cm->listener));
	return err;
}

int weft_rc_cm_join(struct rc_conn *conn, const struct weft_qp_address *theirs)
{
	struct rc_cm_id *id = conn->cm_id;

	id->remote = socket_address(conn->link, theirs->gid, theirs->lid);
	if (theirs->network != conn->address.network ||
	    id->remote.any.sa_family != id->local.any.sa_family)
		return -FI_ENETUNREACH;
	if (theirs->mtu < IBV_MTU_256 || theirs->mtu > IBV_MTU_4096 || !theirs->rd_atomic_depth ||
	    (!id->passive && !theirs->lid))
		return -FI_EINVAL;
	id->peer_secret = (uint64_t)theirs->first_psn << 32 | theirs->qpn;
	id->read_depth = (uint8_t)weft_min(id->read_depth, theirs->rd_atomic_depth);
	return id->passive ? weft_rc_passive_await(id) : weft_rc_active_start(id);
}

bool weft_rc_cm_is_connected(struct rc_conn *conn)
{
	weft_rc_active_collect(conn->cm_id, false);
	return conn->cm_id->state == RC_CM_CONNECTED;
}

/* A link set that is closing no longer looks at its descriptors. */
bool weft_rc_cm_is_over(struct rc_conn *conn)
{
	if (conn->cm_id->state == RC_CM_CONNECTED)
		take_events(&conn->link->cm->watch, EPOLLIN);
	return conn->cm_id->state != RC_CM_CONNECTED;
}

bool weft_rc_cm_release(struct rc_conn *conn)
{
	struct rc_cm_id *id = conn->cm_id;

	if (!id)
		return true;
	conn->cm_id = NULL;
	id->conn = NULL;
	if (id->state != RC_CM_CONNECTING) {
		free_id(id);
		return true;
	}
	weft_list_add_tail(&id->cm->given_up, &id->node);
	weft_count(conn->link->link.set->stats, qp_dead);
	weft_progress_tick_at(conn->link->link.set, weft_now() + COLLECT_TIME);
	return false;
}
