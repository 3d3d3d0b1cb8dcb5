/* The tcp link's connections: polling them, and their sockets' coming and going. */
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/tclass.h>
#include "subflow.h"

enum {
	/* With so few connections, trying each costs less than asking epoll first. */
	DIRECT_MAX = 2,
	/* Enough for a stream at full speed to need no allocation. */
	SPARE_PAGES = 2048,
	SPARE_BUFFERS = 8,
};

#define ACK_REQUEST_DELAY (5 * WEFT_MILLISECOND)

static int tcp_open(struct weft_link_set *set, struct weft_nic *nic, struct weft_link **opened)
{
	struct tcp_link *link = weft_calloc(1, sizeof(*link));

	if (!link)
		return -FI_ENOMEM;
	link->pages = (struct weft_freelist){ .size = TCP_PAGE_SIZE, .max_count = SPARE_PAGES };
	link->buffers = (struct weft_freelist){ .size = sizeof(struct tcp_buffer),
						.max_count = SPARE_BUFFERS };
	weft_list_init(&link->conns);
	weft_list_init(&link->held);
	weft_list_init(&link->delayed_acks);
	weft_list_init(&link->revocable);
	weft_list_init(&link->with_subflows);
	*opened = &link->link;
	return 0;
}

static void tcp_close(struct weft_link *base)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);

	weft_freelist_clear(&link->buffers);
	weft_freelist_clear(&link->pages);
	free(link);
}

static void conn_ready(struct weft_watch *watch, uint32_t events)
{
	struct tcp_conn *conn = weft_container(watch, struct tcp_conn, watch);

	/* The stripe that is awaited may never come. */
	if (unlikely(events & (EPOLLERR | EPOLLHUP)) && conn->subflows)
		weft_tcp_stop_writing(conn);
	if (events & EPOLLOUT && conn->congested)
		conn->link->work += weft_tcp_write(conn);
	if (events & ~EPOLLOUT)
		conn->link->work += weft_tcp_read(conn);
}

static unsigned int tcp_progress(struct weft_link *base)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);
	struct tcp_conn *conn, *next;

	link->work = 0;
	link->burst.number++;
	if (link->conn_count > DIRECT_MAX || unlikely(link->subflows_watched)) {
		weft_poller_dispatch(&base->set->data_fds);
	} else {
		weft_list_for_each_safe(conn, next, &link->conns, node)
			conn_ready(&conn->watch, EPOLLIN | EPOLLOUT);
	}
	return link->work;
}

static void tcp_tick(struct weft_link *base)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);

	weft_tcp_send_delayed_acks(link);
	if (!weft_list_empty(&link->with_subflows))
		weft_tcp_review_subflows(link);
	if (link->congested_count)
		weft_progress_poll_later(base->set);
}

static int tcp_create(struct weft_link *base, struct weft_conn **created)
{
	struct tcp_conn *conn = weft_calloc(1, sizeof(*conn));

	if (!conn)
		return -FI_ENOMEM;
	conn->link = weft_container(base, struct tcp_link, link);
	conn->traffic = &base->traffic;
	conn->fd = -1;
	conn->watch.ready = conn_ready;
	conn->out.acknowledged = conn->out.written = conn->out.end = conn->link->offset;
	conn->messages_end = conn->link->offset;
	weft_list_init(&conn->held_node);
	weft_list_init(&conn->ack_node);
	weft_list_init(&conn->revocable_node);
	*created = &conn->conn;
	return 0;
}

void weft_tcp_close_socket(struct tcp_conn *conn)
{
	struct tcp_link *link = conn->link;

	if (conn->fd < 0)
		return;
	if (conn->subflows)
		weft_tcp_close_subflows(conn);
	weft_poller_remove(&link->link.set->data_fds, conn->fd, &conn->watch);
	weft_close(conn->fd);
	weft_list_remove(&conn->node);
	link->conn_count--;
	link->congested_count -= conn->congested;
	conn->fd = -1;
	conn->congested = false;
}

/* The socket is the handshake's, so there is no address. */
static int tcp_prepare(struct weft_conn *base, void *address, const void *offered)
{
	return 0;
}

static int tcp_join(struct weft_conn *base, const void *address)
{
	return 0;
}

/* What the socket still holds is read first, and need not be sent again. */
static bool tcp_quiesce(struct weft_conn *base)
{
	struct tcp_conn *conn = tcp_conn_of(base);

	if (conn->fd < 0 || base->channel->error)
		return true;
	weft_tcp_stop_writing(conn);
	return false;
}

/* An IPv6 socket may carry IPv4. An IPv4 socket refuses the second option. */
void weft_tcp_set_class(int fd, uint32_t tclass)
{
	int dscp = weft_tclass_dscp(tclass), class = dscp * (1 << WEFT_ECN_BITS);

	if (dscp < 0)
		return;
	setsockopt(fd, IPPROTO_IP, IP_TOS, &class, sizeof(class));
	setsockopt(fd, IPPROTO_IPV6, IPV6_TCLASS, &class, sizeof(class));
}

static int tcp_start(struct weft_conn *base, int *fd)
{
	struct tcp_conn *conn = tcp_conn_of(base);
	struct tcp_link *link = conn->link;
	int err = weft_poller_add(&link->link.set->data_fds, *fd, EPOLLIN, &conn->watch);

	/* The peer may have started, so this must reconnect. */
	if (err) {
		weft_channel_broken(base->channel, "its socket could not be watched");
		return 0;
	}
	weft_tcp_set_class(*fd, link->link.set->tclass);
	if (base->channel->netif)
		conn->traffic = tcp_netif_traffic(conn, base->channel->netif - 1U);
	conn->fd = *fd;
	*fd = -1;
	weft_list_add_tail(&link->conns, &conn->node);
	link->conn_count++;
	/* Only a path that loses all that it is given counts as one that keeps breaking. */
	if (weft_channel_has_replay(base->channel))
		weft_count(link->link.set->stats, retransmits);
	else
		weft_channel_path_ok(base->channel);
	return 0;
}

bool weft_tcp_has_left(const struct tcp_conn *conn)
{
	int in_kernel;

	if (conn->fd < 0 || conn->write_closed || conn->out.written < conn->messages_end)
		return false;
	if (conn->out.acknowledged < conn->striped_end)
		return weft_tcp_stripes_have_left(conn);
	return !ioctl(conn->fd, SIOCOUTQ, &in_kernel) &&
	       (uint64_t)in_kernel <= conn->out.written - conn->messages_end;
}

/*
 * A peer that takes its last message and calls _exit() would leave an earlier request unread. Its
 * kernel then resets the connection, and nothing shows that the message was read.
 */
static void ask_for_ack(struct tcp_conn *conn)
{
	uint64_t now = weft_now();

	if (!conn->ack_request_due)
		conn->ack_request_due = now + ACK_REQUEST_DELAY;
	if (now < conn->ack_request_due) {
		weft_progress_tick_at(conn->link->link.set, conn->ack_request_due);
		return;
	}
	weft_tcp_send_control(conn, TCP_ACK_REQUEST);
	conn->ack_request_end = conn->out.end;
	conn->ack_request_due = 0;
}

/*
 * Closing with unread input resets the connection, and drops what is not yet acknowledged. The
 * peer's kernel may put that off for 40 ms, so the peer is asked too. Control frames are not worth
 * a wait: a peer that misses the FIN reconnects, and is refused.
 */
static bool tcp_drained(struct weft_conn *base)
{
	struct tcp_conn *conn = tcp_conn_of(base);

	if (conn->out.acknowledged >= conn->messages_end || weft_tcp_has_left(conn)) {
		conn->ack_request_due = 0;
		return true;
	}
	if (conn->fd < 0 || conn->write_closed || conn->out.written < conn->messages_end)
		return false;
	if (conn->ack_request_end < conn->messages_end)
		ask_for_ack(conn);
	return false;
}

static uint64_t tcp_mark(struct weft_conn *base)
{
	return tcp_conn_of(base)->out.end;
}

static bool tcp_is_released(struct weft_conn *base, uint64_t mark)
{
	return tcp_conn_of(base)->out.acknowledged >= mark;
}

static size_t tcp_unacked(struct weft_conn *base)
{
	return tcp_conn_of(base)->out.end - tcp_conn_of(base)->out.acknowledged;
}

static void tcp_send_fin(struct weft_conn *base)
{
	tcp_conn_of(base)->fin_sent = true;
	weft_tcp_send_control(tcp_conn_of(base), TCP_FIN);
}

void weft_tcp_reset_on_close(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
}

static void tcp_destroy(struct weft_conn *base)
{
	struct tcp_conn *conn = tcp_conn_of(base);

	/* What was read may have been dropped, and only a reset keeps the peer from relying on it. */
	if (conn->fd >= 0 && !conn->fin_sent)
		weft_tcp_reset_on_close(conn->fd);
	weft_tcp_close_socket(conn);
	weft_list_remove(&conn->held_node);
	weft_list_remove(&conn->ack_node);
	weft_list_remove(&conn->revocable_node);
	weft_tcp_put_buffer(conn);
	weft_sendbuf_clear(&conn->out, &conn->link->pages);
	free(conn);
}

const struct weft_link_ops weft_tcp_link = {
	.kind = WEFT_LINK_TCP,
	.caps = WEFT_CAP_ZCOPY | WEFT_CAP_ORDERED_FIN,
	.peers_stat = WEFT_STAT_peers_tcp,
	.max_payload = TCP_MAX_PAYLOAD,
	.open = tcp_open,
	.close = tcp_close,
	.progress = tcp_progress,
	.flush = weft_tcp_flush,
	.send_batch = weft_tcp_flush,
	.zcopy.revoke = weft_tcp_revoke,
	.tick = tcp_tick,
	.create = tcp_create,
	.prepare = tcp_prepare,
	.join = tcp_join,
	.start = tcp_start,
	.drained = tcp_drained,
	.quiesce = tcp_quiesce,
	.send_fin = tcp_send_fin,
	.destroy = tcp_destroy,
	.send = weft_tcp_send,
	.zcopy.unacked = tcp_unacked,
	.zcopy.mark = tcp_mark,
	.zcopy.is_released = tcp_is_released,
	.subflows.held = weft_tcp_senders_held,
	.subflows.total = weft_tcp_subflow_total,
	.subflows.add_receiver = weft_tcp_add_receiver,
	.subflows.add_sender = weft_tcp_add_sender,
};
