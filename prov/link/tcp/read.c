/* Frames out of a socket, and their acknowledgement. */
#include <sys/socket.h>
#include <weft/base/alloc.h>
#include "tcp.h"

enum {
	SPARES_MAX = 8,
	/* Mostly an acknowledgement rides on a frame. Alone, it costs as much as a message. */
	ACKNOWLEDGE_NOW = 1 << 20,
	ACKNOWLEDGE_LATER = 2 * TCP_PAGE_SIZE,
};

#define ACKNOWLEDGE_TIME WEFT_SECOND

static bool borrow(struct tcp_conn *conn)
{
	struct tcp_link *link = conn->link;

	if (likely(link->spares)) {
		conn->in = link->spares;
		link->spares = link->spares->next;
		link->spare_count--;
	} else {
		conn->in = weft_alloc_lines(sizeof(*conn->in));
		if (!conn->in) {
			weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory for a buffer");
			return false;
		}
	}
	conn->in->start = 0;
	conn->in->end = 0;
	return true;
}

void weft_tcp_release(struct tcp_conn *conn)
{
	struct tcp_link *link = conn->link;

	if (conn->in && link->spare_count < SPARES_MAX) {
		conn->in->next = link->spares;
		link->spares = conn->in;
		link->spare_count++;
	} else {
		free(conn->in);
	}
	conn->in = NULL;
}

/* A frame that was sent again may acknowledge less than its handshake did. */
static bool take_acknowledgement(struct tcp_conn *conn, uint32_t received)
{
	struct tcp_journal *out = &conn->out;
	int32_t news = (int32_t)(received - (uint32_t)out->acknowledged);

	if (news <= 0)
		return true;
	if (unlikely((uint64_t)news > out->written - out->acknowledged))
		return false;
	conn->conn.channel->mends = 0;
	conn->fruitless = 0;
	weft_journal_acknowledge(out, &conn->link->pages, out->acknowledged + (uint64_t)news);
	return true;
}

static unsigned int deliver(struct tcp_conn *conn)
{
	struct weft_channel *channel = conn->conn.channel;
	struct tcp_buffer *in = conn->in;
	unsigned int delivered = 0;

	while (in->end - in->start >= sizeof(struct tcp_frame)) {
		const struct tcp_frame *frame = (const void *)(in->bytes + in->start);

		if (unlikely(frame->length == TCP_FAREWELL)) {
			weft_channel_fail(channel, FI_ECONNRESET, "the peer has closed");
			break;
		}
		if (unlikely(frame->length > WEFT_HEAD_MAX + TCP_MAX_PAYLOAD ||
			     !take_acknowledgement(conn, frame->received))) {
			weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
			break;
		}
		if (in->end - in->start < tcp_frame_size(frame->length))
			break;
		in->start += tcp_frame_size(frame->length);
		if (frame->length)
			weft_channel_deliver(channel, frame + 1, frame->length);
		delivered++;
	}
	return delivered;
}

/* Until then the peer keeps its copy. It may keep a little for good. */
static void acknowledge(struct tcp_conn *conn)
{
	struct tcp_link *link = conn->link;
	uint64_t owed = conn->received - conn->reported;

	if (owed >= ACKNOWLEDGE_NOW) {
		weft_tcp_send_bare(conn, 0);
	} else if (owed >= ACKNOWLEDGE_LATER && !weft_list_linked(&conn->owing_node)) {
		if (weft_list_empty(&link->owing)) {
			link->owing_due = weft_now() + ACKNOWLEDGE_TIME;
			weft_hub_remind(link->link.hub, link->owing_due);
		}
		weft_list_add_tail(&link->owing, &conn->owing_node);
	}
}

void weft_tcp_settle(struct tcp_link *link)
{
	struct tcp_conn *conn;

	if (weft_list_empty(&link->owing))
		return;
	if (weft_now() < link->owing_due) {
		weft_hub_remind(link->link.hub, link->owing_due);
		return;
	}
	while ((conn = weft_list_pop(&link->owing, struct tcp_conn, owing_node))) {
		if (conn->received - conn->reported >= ACKNOWLEDGE_LATER)
			weft_tcp_send_bare(conn, 0);
	}
}

/* A peer that closes says so first. Only a call can tell one that died from a broken connection. */
static WEFT_COLD void stream_ended(struct tcp_conn *conn, int err)
{
	weft_tcp_close_socket(conn);
	weft_channel_broken(conn->conn.channel, err == ETIMEDOUT ? "the connection timed out" :
								   "the connection was reset");
}

unsigned int weft_tcp_read(struct tcp_conn *conn)
{
	unsigned int work = 0;
	struct tcp_buffer *in;
	ssize_t got;

	if (unlikely(conn->conn.channel->error || (!conn->in && !borrow(conn))))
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
		conn->received += (size_t)got;
		work = (unsigned int)weft_max(deliver(conn), 1);
		acknowledge(conn);
	} else if (!got || (errno != EAGAIN && errno != EINTR) || conn->mute) {
		stream_ended(conn, got ? errno : 0);
		work = 1;
	}
	if (in->start == in->end)
		weft_tcp_release(conn);
	return work;
}
