/* Frames into a connection's journal, and from there into its socket. */
#include <sys/socket.h>
#include "tcp.h"

enum {
	/* Up to here, a copy costs less than handing the kernel several pieces. */
	COPY_MAX = 2048,
	UNWRITTEN_MAX = 256 << 10,
	/* What waits for company is written once there is this much. */
	BATCH = 512 << 10,
	/* More than a socket's buffers hold by default, so that this is not what slows a stream. */
	UNACKNOWLEDGED_MAX = 8 << 20,
	WRITE_PIECES = 160,
	SEND_FLAGS = MSG_NOSIGNAL | MSG_DONTWAIT,
};

static const uint64_t padding;

/* Watches for room exactly while output is left over. */
static void set_congested(struct tcp_conn *conn, bool congested)
{
	struct tcp_link *link = conn->link;

	if (likely(conn->congested == congested))
		return;
	conn->congested = congested;
	link->congested_count += congested ? 1 : -1;
	if (congested)
		weft_hub_chase(link->link.hub);
	if (weft_poller_change(&link->link.hub->data, conn->fd,
			       congested ? EPOLLIN | EPOLLOUT : EPOLLIN, &conn->watch))
		weft_tcp_mute(conn);
}

void weft_tcp_mute(struct tcp_conn *conn)
{
	conn->mute = true;
	shutdown(conn->fd, SHUT_RD);
}

static size_t write_pieces(struct tcp_conn *conn, struct iovec *pieces, size_t count)
{
	struct msghdr header = { .msg_iov = pieces, .msg_iovlen = count };
	ssize_t sent = count == 1 ? send(conn->fd, pieces->iov_base, pieces->iov_len, SEND_FLAGS) :
				    sendmsg(conn->fd, &header, SEND_FLAGS);

	if (likely(sent >= 0))
		return (size_t)sent;
	if (errno == EFAULT)
		weft_channel_fail(conn->conn.channel, FI_EFAULT, "a buffer could not be read");
	if (errno != EAGAIN && errno != EINTR)
		weft_tcp_mute(conn);
	return 0;
}

static void after_write(struct tcp_conn *conn)
{
	set_congested(conn, !conn->mute && conn->out.written != conn->out.end);
}

unsigned int weft_tcp_write(struct tcp_conn *conn)
{
	struct iovec pieces[WRITE_PIECES];
	size_t count, sent = 0;

	if (unlikely(conn->fd < 0))
		return 0;
	/* The journal may refer to buffers that a failure is about to give back. */
	conn->mute |= conn->conn.channel->error != 0;
	count = conn->mute ? 0 : weft_journal_unwritten(&conn->out, pieces, WRITE_PIECES);
	if (count)
		sent = write_pieces(conn, pieces, count);
	conn->out.written += sent;
	after_write(conn);
	return sent != 0;
}

static bool record(struct tcp_conn *conn, const struct iovec *pieces, size_t count)
{
	if (likely(weft_journal_copy(&conn->out, &conn->link->pages, pieces, count)))
		return true;
	weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory for a buffer");
	return false;
}

static struct tcp_frame new_frame(struct tcp_conn *conn, uint32_t length)
{
	conn->reported = conn->received;
	return (struct tcp_frame){ length, (uint32_t)conn->received };
}

static void write_soon(struct tcp_conn *conn, bool followed)
{
	struct weft_hub *hub = conn->link->link.hub;

	if (conn->congested)
		return;
	if (!hub->in_pass && !followed) {
		weft_tcp_write(conn);
		return;
	}
	if (weft_list_linked(&conn->held_node))
		return;
	weft_list_add_tail(&conn->link->held, &conn->held_node);
	/* The application may not poll again. */
	if (!hub->in_pass) {
		weft_hub_nudge(hub);
		weft_hub_chase(hub);
	}
}

void weft_tcp_send_bare(struct tcp_conn *conn, uint32_t length)
{
	struct tcp_frame frame = new_frame(conn, length);

	if (record(conn, &(struct iovec){ &frame, sizeof(frame) }, 1))
		write_soon(conn, false);
}

/* The pieces are the frame, the head, the payload and the padding. */
static bool record_message(struct tcp_conn *conn, const struct iovec *pieces, size_t count,
			   bool refer)
{
	if (!refer)
		return record(conn, pieces, count);
	if (!record(conn, pieces, 2))
		return false;
	weft_journal_refer(&conn->out, pieces + 2, count - 3);
	return record(conn, pieces + count - 1, 1);
}

/* Straight from the caller's memory. The copy is made afterwards, while the peer is reading. */
static bool write_and_record(struct tcp_conn *conn, struct iovec *pieces, size_t count)
{
	size_t sent = write_pieces(conn, pieces, count);

	if (conn->conn.channel->error || !record(conn, pieces, count))
		return false;
	conn->out.written += sent;
	after_write(conn);
	return true;
}

static inline uint64_t unwritten(const struct tcp_conn *conn)
{
	return conn->out.end - conn->out.written;
}

static bool has_room(struct tcp_conn *conn, size_t size)
{
	if (conn->congested && (size > COPY_MAX || unwritten(conn) + size > UNWRITTEN_MAX))
		return false;
	return !conn->mute && conn->out.end - conn->out.acknowledged < UNACKNOWLEDGED_MAX;
}

bool weft_tcp_send(struct weft_conn *base, const struct weft_message *message)
{
	struct tcp_conn *conn = tcp_conn_of(base);
	size_t length = message->head_length + message->length;
	size_t size = tcp_frame_size(length), count = 0;
	bool large = size > COPY_MAX, steady = message->flags & WEFT_STEADY;
	bool followed = message->flags & WEFT_FOLLOWED;
	struct iovec pieces[WEFT_PIECES_MAX + 3];
	struct tcp_frame frame;

	if (unlikely(!has_room(conn, size)))
		return false;
	frame = new_frame(conn, (uint32_t)length);
	pieces[count++] = (struct iovec){ &frame, sizeof(frame) };
	pieces[count++] = (struct iovec){ (void *)message->head, message->head_length };
	for (size_t i = 0; i < message->count; i++)
		pieces[count++] = message->pieces[i];
	pieces[count++] = (struct iovec){ (void *)&padding, size - sizeof(frame) - length };

	if (large && !steady && !followed && !unwritten(conn))
		return write_and_record(conn, pieces, count);
	if (unlikely(!record_message(conn, pieces, count, large && steady)))
		return false;
	if (!conn->congested && (unwritten(conn) >= BATCH || (large && !followed)))
		weft_tcp_write(conn);
	else
		write_soon(conn, followed);
	return true;
}
