/* Frames into and out of one socket. */
#include <stdlib.h>
#include <sys/socket.h>
#include <rdma/fi_errno.h>
#include <weft/base/iov.h>
#include "tcp.h"

enum {
	SPARES_MAX = 8,
	/* Up to here, a copy costs less than handing the kernel several pieces. */
	COPY_MAX = 2048,
};

static bool borrow(struct tcp_conn *conn, struct tcp_buffer **buffer)
{
	struct tcp_link *link = conn->link;

	if (*buffer)
		return true;
	if (likely(link->spares)) {
		*buffer = link->spares;
		link->spares = link->spares->next;
		link->spare_count--;
	} else {
		*buffer = malloc(sizeof(**buffer));
		if (!*buffer) {
			weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory for a buffer");
			return false;
		}
	}
	(*buffer)->start = 0;
	(*buffer)->end = 0;
	return true;
}

void weft_tcp_release(struct tcp_link *link, struct tcp_buffer **buffer)
{
	if (*buffer && link->spare_count < SPARES_MAX) {
		(*buffer)->next = link->spares;
		link->spares = *buffer;
		link->spare_count++;
	} else {
		free(*buffer);
	}
	*buffer = NULL;
}

/* Watches for room exactly while output is left over. */
static void after_write(struct tcp_conn *conn)
{
	if (conn->mute || conn->out->start == conn->out->end)
		weft_tcp_release(conn->link, &conn->out);
	if (likely(conn->congested == !!conn->out))
		return;
	conn->congested = conn->out;
	if (conn->congested)
		weft_hub_chase(conn->link->link.hub);
	weft_poller_change(&conn->link->link.hub->data, conn->fd,
			   conn->congested ? EPOLLIN | EPOLLOUT : EPOLLIN, &conn->watch);
}

static size_t bytes_sent(struct tcp_conn *conn, ssize_t result)
{
	if (likely(result >= 0))
		return (size_t)result;
	if (errno != EAGAIN && errno != EINTR) {
		/* Whatever the cause, the reader now comes to an end of the stream. */
		conn->mute = true;
		shutdown(conn->fd, SHUT_RD);
	}
	return 0;
}

unsigned int weft_tcp_write(struct tcp_conn *conn)
{
	struct tcp_buffer *out = conn->out;
	size_t sent;

	if (!out)
		return 0;
	sent = bytes_sent(conn, send(conn->fd, out->bytes + out->start, out->end - out->start,
				     MSG_NOSIGNAL | MSG_DONTWAIT));
	out->start += sent;
	after_write(conn);
	return sent != 0;
}

static void append(struct tcp_buffer *out, const struct iovec *pieces, size_t count)
{
	out->end = (size_t)(weft_iov_gather(out->bytes + out->end, pieces, count) - out->bytes);
}

/* Straight from the caller's memory; only what the socket does not take is copied. */
static void write_direct(struct tcp_conn *conn, struct iovec *pieces, size_t count, size_t size)
{
	struct msghdr header = { .msg_iov = pieces, .msg_iovlen = count };
	size_t sent = bytes_sent(conn, sendmsg(conn->fd, &header, MSG_NOSIGNAL | MSG_DONTWAIT));
	struct iovec rest[WEFT_PIECES_MAX + 3];

	if (!conn->mute)
		append(conn->out, rest, weft_iov_slice(rest, pieces, sent, size - sent));
	after_write(conn);
}

bool weft_tcp_send(struct weft_conn *base, const struct weft_message *message)
{
	static const uint64_t padding;
	struct tcp_conn *conn = weft_container(base, struct tcp_conn, conn);
	struct tcp_frame frame = { .length = (uint32_t)(message->head_length + message->length) };
	size_t size = tcp_frame_size(frame.length), count = 0;
	struct iovec pieces[WEFT_PIECES_MAX + 3];
	bool large = size > COPY_MAX;

	if (conn->out && !conn->congested && (large || size > TCP_BUFFER_SIZE - conn->out->end))
		weft_tcp_write(conn);
	if (conn->mute || (conn->out && (large || size > TCP_BUFFER_SIZE - conn->out->end)))
		return false;
	if (!borrow(conn, &conn->out))
		return false;

	pieces[count++] = (struct iovec){ &frame, sizeof(frame) };
	pieces[count++] = (struct iovec){ (void *)message->head, message->head_length };
	for (size_t i = 0; i < message->count; i++)
		pieces[count++] = message->pieces[i];
	pieces[count++] = (struct iovec){ (void *)&padding, size - sizeof(frame) - frame.length };
	if (large) {
		write_direct(conn, pieces, count, size);
		return true;
	}

	append(conn->out, pieces, count);
	if (conn->congested)
		return true;
	if (!conn->link->link.hub->in_pass)
		weft_tcp_write(conn);
	else if (!weft_list_linked(&conn->held_node))
		weft_list_add_tail(&conn->link->held, &conn->held_node);
	return true;
}

static unsigned int deliver(struct tcp_conn *conn)
{
	struct tcp_buffer *in = conn->in;
	unsigned int delivered = 0;

	while (in->end - in->start >= sizeof(struct tcp_frame)) {
		const struct tcp_frame *frame = (const void *)(in->bytes + in->start);

		if (unlikely(frame->length > WEFT_HEAD_MAX + TCP_MAX_PAYLOAD || frame->zero)) {
			weft_channel_fail(conn->conn.channel, FI_EIO, "the peer sent a bad frame");
			break;
		}
		if (in->end - in->start < tcp_frame_size(frame->length))
			break;
		in->start += tcp_frame_size(frame->length);
		weft_channel_deliver(conn->conn.channel, frame + 1, frame->length);
		delivered++;
	}
	return delivered;
}

unsigned int weft_tcp_read(struct tcp_conn *conn)
{
	struct weft_channel *channel = conn->conn.channel;
	unsigned int work = 0;
	struct tcp_buffer *in;
	ssize_t got;

	if (unlikely(channel->error) || !borrow(conn, &conn->in))
		return 0;
	in = conn->in;
	if (TCP_BUFFER_SIZE - in->start < tcp_frame_size(WEFT_HEAD_MAX + TCP_MAX_PAYLOAD)) {
		memmove(in->bytes, in->bytes + in->start, in->end - in->start);
		in->end -= in->start;
		in->start = 0;
	}

	got = recv(conn->fd, in->bytes + in->end, TCP_BUFFER_SIZE - in->end, MSG_DONTWAIT);
	if (got > 0) {
		in->end += (size_t)got;
		work = (unsigned int)weft_max(deliver(conn), 1);
	} else if (!got || errno == ECONNRESET) {
		weft_channel_fail(channel, FI_ECONNRESET, "the peer has closed or died");
	} else if (errno != EAGAIN && errno != EINTR) {
		weft_channel_fail(channel, errno, "the connection failed");
	}
	if (in->start == in->end)
		weft_tcp_release(conn->link, &conn->in);
	return work;
}
