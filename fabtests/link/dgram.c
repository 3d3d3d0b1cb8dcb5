/*
 * The least that a link must do, over a pair of Unix datagram sockets, which are reliable and keep
 * their order. A real link would also notice a peer that dies while nothing is sent to it, wake a
 * sleeping thread when a full socket has room again, and drop what others sent before the join.
 */
#include "list.h"
#include <sys/socket.h>
#include <weft/base/alloc.h>
#include <weft/base/limits.h>
#include "link/core/link_impl.h"

enum {
	MAX_PAYLOAD = WEFT_PAYLOAD_MIN
};

struct dgram_link {
	struct weft_link link;
	struct weft_list conns;
	_Alignas(8) char buffer[WEFT_HDR_MAX + MAX_PAYLOAD];
};

struct dgram_conn {
	struct weft_conn conn;
	struct dgram_link *link;
	struct weft_list node;
	int fd;
};

/* The kernel's own choice of a name: a zero and five digits. */
struct dgram_address {
	sa_family_t family;
	char path[6];
};

static struct dgram_link *link_of(struct weft_link *link)
{
	return weft_container(link, struct dgram_link, link);
}

static struct dgram_conn *conn_of(struct weft_conn *conn)
{
	return weft_container(conn, struct dgram_conn, conn);
}

static int dgram_open(struct weft_link_set *set, struct weft_nic *nic, struct weft_link **opened)
{
	struct dgram_link *link = weft_calloc(1, sizeof(*link));

	if (!link)
		return -FI_ENOMEM;
	weft_list_init(&link->conns);
	*opened = &link->link;
	return 0;
}

static void dgram_close(struct weft_link *link)
{
	free(link_of(link));
}

static bool receive(struct dgram_conn *conn)
{
	struct dgram_link *link = conn->link;
	ssize_t length = recv(conn->fd, link->buffer, sizeof(link->buffer), MSG_DONTWAIT);

	if (length > 0)
		weft_channel_deliver(conn->conn.channel, link->buffer, (size_t)length);
	return length > 0;
}

static unsigned int dgram_progress(struct weft_link *base)
{
	struct dgram_conn *conn;
	unsigned int work = 0;

	weft_list_for_each(conn, &link_of(base)->conns, node)
		work += receive(conn);
	return work;
}

/*
 * Whatever send has taken is in the peer's socket, and so confirmed. This link therefore has nothing to
 * hand back, but must refuse further messages and deliver those that it has.
 */
static bool dgram_quiesce(struct weft_conn *base)
{
	shutdown(conn_of(base)->fd, SHUT_RD);
	while (receive(conn_of(base)))
		;
	return true;
}

static void dgram_destroy(struct weft_conn *base)
{
	struct dgram_conn *conn = conn_of(base);

	weft_list_remove(&conn->node);
	if (conn->fd >= 0) {
		weft_poller_remove(&conn->link->link.set->data_fds, conn->fd, NULL);
		weft_close(conn->fd);
	}
	free(conn);
}

static int dgram_create(struct weft_link *link, struct weft_conn **created)
{
	const struct dgram_address any = { .family = AF_UNIX };
	struct dgram_conn *conn = weft_calloc(1, sizeof(*conn));
	int err;

	if (!conn)
		return -FI_ENOMEM;
	weft_list_init(&conn->node);
	conn->link = link_of(link);
	conn->fd = weft_datagram_socket();
	if (conn->fd < 0 || bind(conn->fd, (const struct sockaddr *)&any, sizeof(any.family))) {
		err = weft_errno();
		dgram_destroy(&conn->conn);
		return err;
	}
	weft_list_add_tail(&link_of(link)->conns, &conn->node);
	*created = &conn->conn;
	return 0;
}

static int dgram_prepare(struct weft_conn *conn, void *address, const void *offered)
{
	socklen_t length = sizeof(struct dgram_address);

	return getsockname(conn_of(conn)->fd, address, &length) ? weft_errno() : 0;
}

static int dgram_join(struct weft_conn *conn, const void *address)
{
	return connect(conn_of(conn)->fd, address, sizeof(struct dgram_address)) ? weft_errno() : 0;
}

/* So that a message wakes whoever sleeps. */
static int dgram_start(struct weft_conn *base, int *fd)
{
	struct dgram_conn *conn = conn_of(base);

	return weft_poller_add(&conn->link->link.set->data_fds, conn->fd, EPOLLIN, NULL);
}

static bool dgram_send(struct weft_conn *conn, const struct weft_message *message)
{
	struct iovec pieces[1 + WEFT_PIECES_MAX] = { { (void *)message->hdr,
						       message->hdr_length } };
	struct msghdr datagram = { .msg_iov = pieces, .msg_iovlen = 1 + message->count };

	for (size_t i = 0; i < message->count; i++)
		pieces[1 + i] = message->pieces[i];
	if (sendmsg(conn_of(conn)->fd, &datagram, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return true;
	if (errno != EAGAIN)
		weft_channel_broken(conn->channel, "its socket takes no more");
	return false;
}

/* What the kernel has taken is in the peer's socket. */
static bool dgram_drained(struct weft_conn *conn)
{
	return true;
}

const struct weft_link_ops weft_dgram_link = {
	.kind = WEFT_LINK_DGRAM,
	/* Counters are for users, so this has none of its own. */
	.peers_stat = WEFT_STAT_peers_ud,
	.max_payload = MAX_PAYLOAD,
	.open = dgram_open,
	.close = dgram_close,
	.progress = dgram_progress,
	.create = dgram_create,
	.prepare = dgram_prepare,
	.join = dgram_join,
	.start = dgram_start,
	.send = dgram_send,
	.drained = dgram_drained,
	.quiesce = dgram_quiesce,
	.destroy = dgram_destroy,
};
