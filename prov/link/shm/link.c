/* The shm link's connections, from their creation to their end. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include "link/host/netif.h"
#include "shm.h"

static void shm_close(struct weft_link *base)
{
	struct shm_link *link = weft_container(base, struct shm_link, link);

	weft_poller_remove(&base->set->control_fds, link->bells.fd, NULL);
	weft_poller_remove(&base->set->data_fds, link->bells.fd, NULL);
	weft_poller_close(&link->bells);
	if (link->doorbell) {
		munmap(link->doorbell, sizeof(*link->doorbell));
		close(link->doorbell_fd);
	}
	free(link->conns);
	free(link->bounce);
	free(link);
}

static int shm_open_link(struct weft_link_set *set, struct weft_nic *nic, struct weft_link **opened)
{
	struct shm_link *link = weft_calloc(1, sizeof(*link));
	int err = link ? weft_poller_open(&link->bells) : -FI_ENOMEM;

	if (err) {
		free(link);
		return err;
	}
	link->link.set = set;
	link->wakes_control = !load_relaxed(&set->progress.automatic);
	link->cpu_aliases = weft_shm_cpu_aliases();
	weft_list_init(&link->hot);

	err = weft_shm_open_doorbell(link);
	if (!err)
		err = weft_poller_add(&set->data_fds, link->bells.fd, EPOLLIN, NULL);
	/* Under manual progress the service thread watches the control set alone. */
	if (!err && link->wakes_control)
		err = weft_poller_add(&set->control_fds, link->bells.fd, EPOLLIN, NULL);
	if (err) {
		shm_close(&link->link);
		return err;
	}
	/* Fails where there is no Yama, and then there is nothing to lift. */
	if (set->config.single_copy == WEFT_SINGLE_COPY_OPEN)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	*opened = &link->link;
	return 0;
}

static void unwatch(struct shm_conn *conn)
{
	weft_poller_remove(&conn->link->link.set->control_fds, conn->socket, &conn->end_watch);
	weft_poller_remove(&conn->link->bells, conn->socket, &conn->bell_watch);
}

/* What it wrote before its end is still read. */
static void neighbour_ended(struct weft_watch *watch, uint32_t events)
{
	struct shm_conn *conn = weft_container(watch, struct shm_conn, end_watch);

	unwatch(conn);
	conn->hung_up = true;
	weft_shm_make_hot(conn);
}

static void take_wake_ups(struct weft_watch *watch, uint32_t events)
{
	struct shm_conn *conn = weft_container(watch, struct shm_conn, bell_watch);
	char bytes[256];

	recv(conn->socket, bytes, sizeof(bytes), MSG_DONTWAIT);
}

static int take_bell(struct shm_link *link, struct shm_conn *conn)
{
	uint32_t bell = 0;

	while (bell < link->capacity && link->conns[bell])
		bell++;
	if (bell == SHM_NEIGHBOURS_MAX)
		return -FI_ENOSPC;
	if (bell == link->capacity) {
		struct shm_conn **conns =
			weft_reallocarray(link->conns, bell + 1, sizeof(struct shm_conn *));

		if (!conns)
			return -FI_ENOMEM;
		link->conns = conns;
		link->capacity++;
	}
	link->conns[bell] = conn;
	conn->own_bell = bell;
	return 0;
}

static int shm_create(struct weft_link *base, struct weft_conn **created)
{
	struct shm_link *link = weft_container(base, struct shm_link, link);
	struct shm_conn *conn = weft_calloc(1, sizeof(*conn));
	int err = conn ? take_bell(link, conn) : -FI_ENOMEM;

	if (err) {
		free(conn);
		return err;
	}
	conn->link = link;
	conn->socket = -1;
	conn->end_watch.ready = neighbour_ended;
	conn->bell_watch.ready = take_wake_ups;
	weft_list_init(&conn->hot);
	*created = &conn->conn;
	return 0;
}

static int shm_start(struct weft_conn *base, int *fd)
{
	struct shm_conn *conn = shm_conn_of(base);
	struct shm_link *link = conn->link;
	int err = weft_shm_finish_connect(conn);

	if (err)
		return err;
	conn->started = true;
	weft_shm_make_hot(conn);
	err = weft_poller_add(&link->link.set->control_fds, conn->socket, EPOLLRDHUP,
			      &conn->end_watch);
	return err ? err : weft_poller_add(&link->bells, conn->socket, EPOLLIN, &conn->bell_watch);
}

/* The neighbour's mapping keeps the ring. */
static bool shm_drained(struct weft_conn *conn)
{
	return true;
}

static void shm_send_fin(struct weft_conn *base)
{
	atomic_store(&shm_conn_of(base)->out->fin, true);
}

/* Each message has moved a slot. The rings count them anyway, so the fast path need not. */
static void count_slots(struct shm_conn *conn)
{
	struct weft_traffic *traffic = &conn->link->link.traffic;
	uint32_t sent = conn->slots_written + conn->shared_written - conn->sent_counted;
	uint32_t delivered = load_relaxed(&conn->in->delivered) - conn->delivered_counted;

	conn->sent_counted += sent;
	conn->delivered_counted += delivered;
	traffic->operations += sent;
	traffic->sent += sent * sizeof(struct shm_slot);
	traffic->received += delivered * sizeof(struct shm_slot);
}

static void shm_update_traffic(struct weft_link *base)
{
	struct shm_link *link = weft_container(base, struct shm_link, link);

	for (uint32_t bell = 0; bell < link->capacity; bell++) {
		if (link->conns[bell] && link->conns[bell]->started)
			count_slots(link->conns[bell]);
	}
}

static void shm_share_copies(struct weft_conn *base, weft_neighbour_check *check)
{
	shm_conn_of(base)->may_access = check;
}

static void shm_destroy(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);

	if (conn->started) {
		count_slots(conn);
		unwatch(conn);
	}
	weft_list_remove(&conn->hot);
	conn->link->conns[conn->own_bell] = NULL;
	weft_shm_reset(conn);
	free(conn);
}

const struct weft_link_ops weft_shm_link = {
	.kind = WEFT_LINK_SHM,
	.caps = WEFT_CAP_SHM,
	.peers_stat = WEFT_STAT_peers_shm,
	.max_payload = SHM_MAX_PAYLOAD,
	/* Abstract sockets and IP addresses both belong to a network namespace. */
	.reaches = weft_address_is_local,
	.open = shm_open_link,
	.close = shm_close,
	.progress = weft_shm_progress,
	.arm = weft_shm_arm,
	.create = shm_create,
	.prepare = weft_shm_prepare,
	.join = weft_shm_join,
	.start = shm_start,
	.drained = shm_drained,
	.send_fin = shm_send_fin,
	.was_read = weft_shm_was_read,
	.update_traffic = shm_update_traffic,
	.quiesce = weft_shm_quiesce,
	.destroy = shm_destroy,
	.send = weft_shm_send,
	.shm.commit = weft_shm_commit,
	.shm.copy = weft_shm_copy,
	.shm.finish_copy = weft_shm_finish_copy,
	.shm.share_copies = shm_share_copies,
	.shm.revoke = weft_shm_revoke,
	.shm.is_accessing = weft_shm_is_accessing,
};
