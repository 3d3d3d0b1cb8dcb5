/* The tcp link's connections, and polling them. */
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include "tcp.h"

/* With so few connections, trying each costs less than asking epoll first. */
enum {
	DIRECT_MAX = 2
};

static int tcp_open(struct weft_hub *hub, struct weft_link **opened)
{
	struct tcp_link *link = calloc(1, sizeof(*link));

	if (!link)
		return -FI_ENOMEM;
	weft_list_init(&link->conns);
	weft_list_init(&link->held);
	*opened = &link->link;
	return 0;
}

static void tcp_close(struct weft_link *base)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);

	while (link->spares) {
		struct tcp_buffer *buffer = link->spares;

		link->spares = buffer->next;
		free(buffer);
	}
	free(link);
}

static void conn_ready(struct weft_watch *watch, uint32_t events)
{
	struct tcp_conn *conn = weft_container(watch, struct tcp_conn, watch);

	if (events & EPOLLOUT && conn->congested)
		conn->link->work += weft_tcp_write(conn);
	if (events & ~EPOLLOUT)
		conn->link->work += weft_tcp_read(conn);
}

static unsigned int tcp_progress(struct weft_link *base)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);
	struct tcp_conn *conn;

	link->work = 0;
	if (link->conn_count > DIRECT_MAX) {
		weft_poller_dispatch(&base->hub->data);
	} else {
		weft_list_for_each(conn, &link->conns, node)
			conn_ready(&conn->watch, EPOLLIN | EPOLLOUT);
	}
	return link->work;
}

static unsigned int tcp_flush(struct weft_link *base)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);
	struct tcp_conn *conn;
	unsigned int work = 0;

	while ((conn = weft_list_pop(&link->held, struct tcp_conn, held_node)))
		work += weft_tcp_write(conn);
	return work;
}

static void tcp_tick(struct weft_link *base)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);
	struct tcp_conn *conn;

	weft_list_for_each(conn, &link->conns, node) {
		if (conn->congested)
			weft_hub_chase(base->hub);
	}
}

static int tcp_create(struct weft_link *base, struct weft_conn **created)
{
	struct tcp_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return -FI_ENOMEM;
	conn->link = weft_container(base, struct tcp_link, link);
	conn->fd = -1;
	conn->watch.ready = conn_ready;
	weft_list_init(&conn->held_node);
	*created = &conn->conn;
	return 0;
}

static int tcp_start(struct weft_conn *base, int *fd)
{
	struct tcp_conn *conn = weft_container(base, struct tcp_conn, conn);
	struct tcp_link *link = conn->link;
	int err = weft_poller_add(&link->link.hub->data, *fd, EPOLLIN, &conn->watch);

	if (err)
		return err;
	conn->fd = *fd;
	*fd = -1;
	weft_list_add_tail(&link->conns, &conn->node);
	link->conn_count++;
	return 0;
}

/* Closing with unread input resets the connection, and drops what is not yet acknowledged. */
static bool tcp_drained(struct weft_conn *base)
{
	struct tcp_conn *conn = weft_container(base, struct tcp_conn, conn);
	int unacknowledged;

	return conn->mute ||
	       (!conn->out && (ioctl(conn->fd, SIOCOUTQ, &unacknowledged) || !unacknowledged));
}

static void tcp_destroy(struct weft_conn *base)
{
	struct tcp_conn *conn = weft_container(base, struct tcp_conn, conn);
	struct tcp_link *link = conn->link;

	if (conn->fd >= 0) {
		weft_poller_remove(&link->link.hub->data, conn->fd, &conn->watch);
		weft_close(conn->fd);
		weft_list_remove(&conn->node);
		link->conn_count--;
	}
	weft_list_remove(&conn->held_node);
	weft_tcp_release(link, &conn->in);
	weft_tcp_release(link, &conn->out);
	free(conn);
}

const struct weft_link_ops weft_tcp_link = {
	.kind = WEFT_LINK_TCP,
	.peers_stat = WEFT_STAT_peers_tcp,
	.max_payload = TCP_MAX_PAYLOAD,
	.open = tcp_open,
	.close = tcp_close,
	.progress = tcp_progress,
	.flush = tcp_flush,
	.tick = tcp_tick,
	.create = tcp_create,
	.start = tcp_start,
	.drained = tcp_drained,
	.destroy = tcp_destroy,
	.send = weft_tcp_send,
};
