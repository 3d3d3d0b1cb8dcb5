/* Frames out of a socket, and their acknowledgement. */
#include <sys/socket.h>
#include <weft/base/iov.h>
#include "subflow.h"

enum {
	/* Mostly an acknowledgement rides on a frame. Alone, it costs as much as a message. */
	ACKNOWLEDGE_NOW = 2 << 20,
	ACKNOWLEDGE_LATER = 2 * TCP_PAGE_SIZE,
	/* For a shorter message, a copy costs less than a system call of its own. */
	IN_PLACE_MIN = 16 << 10,
	/* The padding of one frame, and enough of the next to tell where it belongs. */
	LOOK_AHEAD = 8 + sizeof(struct tcp_frame) + WEFT_HDR_MAX,
	/* A large transfer has its small messages in between: offers, pulls and replies. */
	BULK_MEMORY = 8,
	READS_PER_PASS = 16,
};

#define ACKNOWLEDGE_TIME WEFT_SECOND

WEFT_INLINE bool get_buffer(struct tcp_conn *conn)
{
	conn->in = weft_freelist_get(&conn->link->buffers);
	if (unlikely(!conn->in)) {
		weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory for a buffer");
		return false;
	}
	conn->in->start = 0;
	conn->in->end = 0;
	conn->in->placed = 0;
	return true;
}

void weft_tcp_put_buffer(struct tcp_conn *conn)
{
	if (conn->in)
		weft_freelist_put(&conn->link->buffers, conn->in);
	conn->in = NULL;
}

static bool take_acknowledgement(struct tcp_conn *conn, uint32_t received)
{
	struct tcp_sendbuf *out = &conn->out;
	int32_t news = (int32_t)(received - (uint32_t)out->acknowledged);

	if (news <= 0)
		return true;
	if (unlikely((uint64_t)news > out->written - out->acknowledged))
		return false;
	weft_channel_path_ok(conn->conn.channel);
	weft_sendbuf_acknowledge(out, &conn->link->pages, out->acknowledged + (uint64_t)news);
	return true;
}

static inline bool reads_stripes(const struct tcp_conn *conn)
{
	return unlikely(conn->subflows) && conn->subflows->aside;
}

static inline struct tcp_frame *first_frame(struct tcp_buffer *in)
{
	return (void *)(in->bytes + in->start);
}

static void compact(struct tcp_buffer *in)
{
	memmove(in->bytes, in->bytes + in->start, in->end - in->start);
	in->end -= in->start;
	in->start = 0;
}

/* A peer that only asks, and never reads, must not make the send buffer grow. */
static void answer_ack_request(struct tcp_conn *conn)
{
	if (conn->reported != conn->received &&
	    conn->out.end - conn->out.acknowledged < TCP_UNACKNOWLEDGED_MAX)
		weft_tcp_send_control(conn, 0);
}

WEFT_INLINE unsigned int deliver(struct tcp_conn *conn)
{
	struct weft_channel *channel = conn->conn.channel;
	struct tcp_buffer *in = conn->in;
	unsigned int delivered = 0;

	while (in->end - in->start >= sizeof(struct tcp_frame)) {
		const struct tcp_frame *frame = first_frame(in);
		size_t length = frame->length == TCP_ACK_REQUEST ? 0 : frame->length;
		size_t size = tcp_frame_size(length) - in->placed;

		if (unlikely(length == TCP_FIN)) {
			weft_channel_fin_arrived(channel);
			break;
		}
		if (unlikely(length > WEFT_HDR_MAX + TCP_MAX_PAYLOAD ||
			     !take_acknowledgement(conn, frame->received))) {
			if (!tcp_is_notice(frame) || !conn->subflows || reads_stripes(conn))
				weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
			break;
		}
		if (in->end - in->start < size)
			break;
		in->start += size;
		conn->received += tcp_frame_size(length);
		if (likely(length)) {
			conn->in_bulk = in->placed ? BULK_MEMORY : conn->in_bulk - !!conn->in_bulk;
			weft_channel_deliver(channel, frame + 1, length - in->placed);
		} else if (frame->length) {
			answer_ack_request(conn);
		}
		/* What was received in place need not be whole words. */
		if (unlikely(in->placed)) {
			in->placed = 0;
			compact(in);
		}
		delivered++;
	}
	return delivered;
}

static bool starts_with_notice(struct tcp_buffer *in)
{
	return in->end - in->start >= sizeof(struct tcp_frame) && tcp_is_notice(first_frame(in));
}

/* Takes the notices that were set aside, up to that of the next stripe. False for a bad one. */
static bool take_notices(struct tcp_subflows *subflows)
{
	while (!subflows->left && starts_with_notice(subflows->aside)) {
		const struct tcp_frame *notice = first_frame(subflows->aside);

		subflows->aside->start += sizeof(*notice);
		subflows->source = notice->length - TCP_STRIPE;
		if (subflows->receivers[subflows->source] < 0)
			return false;
		subflows->left = notice->received;
		if (!subflows->left)
			weft_tcp_end_receiver(subflows, subflows->source);
	}
	return true;
}

/*
 * Goes on with what has been read, until a socket is needed. Stripes get a buffer of their own, for as
 * long as they have an unfinished frame. Until then only notices may come beside them.
 */
static WEFT_NOINLINE unsigned int follow_notices(struct tcp_conn *conn)
{
	struct weft_channel *channel = conn->conn.channel;
	struct tcp_subflows *subflows = conn->subflows;
	unsigned int delivered = 0;

	while (!channel->error && (subflows->aside || starts_with_notice(conn->in))) {
		struct tcp_buffer *own = subflows->aside ?: conn->in;
		bool well_formed;

		if (!subflows->aside && !get_buffer(conn)) {
			conn->in = own;
			break;
		}
		subflows->aside = own;
		well_formed = take_notices(subflows);
		if (subflows->left)
			break;
		if (!well_formed || conn->in->start != conn->in->end) {
			if (!well_formed || own->end - own->start >= sizeof(struct tcp_frame))
				weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
			break;
		}
		weft_tcp_put_buffer(conn);
		conn->in = own;
		subflows->aside = NULL;
		delivered += deliver(conn);
	}
	return delivered;
}

/* Until then the peer keeps its copy. It may keep a little for good. */
static void acknowledge(struct tcp_conn *conn)
{
	struct tcp_link *link = conn->link;
	uint64_t owed = conn->received - conn->reported;

	if (owed >= ACKNOWLEDGE_NOW) {
		weft_tcp_send_control(conn, 0);
	} else if (owed >= ACKNOWLEDGE_LATER && !weft_list_linked(&conn->ack_node)) {
		if (weft_list_empty(&link->delayed_acks)) {
			link->acks_due = weft_now() + ACKNOWLEDGE_TIME;
			weft_progress_tick_at(link->link.set, link->acks_due);
		}
		weft_list_add_tail(&link->delayed_acks, &conn->ack_node);
	}
}

void weft_tcp_send_delayed_acks(struct tcp_link *link)
{
	struct tcp_conn *conn;

	if (weft_list_empty(&link->delayed_acks))
		return;
	if (weft_now() < link->acks_due) {
		weft_progress_tick_at(link->link.set, link->acks_due);
		return;
	}
	while ((conn = weft_list_pop(&link->delayed_acks, struct tcp_conn, ack_node))) {
		if (conn->received - conn->reported >= ACKNOWLEDGE_LATER)
			weft_tcp_send_control(conn, 0);
	}
}

/* A peer that closes says so first. Only a reconnect can tell a dead one from a broken socket. */
static WEFT_COLD void stream_ended(struct tcp_conn *conn, int err)
{
	struct weft_channel *channel = conn->conn.channel;

	/* A socket that is closed with unread input sends a reset, and no end of the stream. */
	channel->was_read = !err && conn->out.acknowledged >= conn->striped_end &&
			    !reads_stripes(conn) && weft_tcp_has_left(conn) &&
			    !weft_channel_has_replay(channel);
	weft_tcp_close_socket(conn);
	weft_channel_take_down(channel);
	weft_tcp_hand_back(conn);
	weft_channel_broken(channel, err == ETIMEDOUT ? "the connection timed out" :
							"the connection was reset");
}

static ssize_t receive_stripe(struct tcp_subflows *subflows, struct iovec *pieces, size_t count)
{
	size_t length = subflows->left;
	struct msghdr header = { .msg_iov = pieces,
				 .msg_iovlen = tcp_shorten(pieces, count, &length) };
	ssize_t got = weft_tcp_skip_probe(subflows);

	if (got > 0)
		got = recvmsg(subflows->receivers[subflows->source], &header, MSG_DONTWAIT);
	if (got <= 0)
		return got;
	subflows->left -= (uint32_t)got;
	/* weft_tcp_read() counts all that it gets for the connection's own socket. */
	subflows->conn->traffic->received -= (size_t)got;
	tcp_netif_traffic(subflows->conn, subflows->tags[subflows->source])->received +=
		(size_t)got;
	return got;
}

static ssize_t receive_notices(struct tcp_conn *conn)
{
	struct tcp_buffer *own = conn->subflows->aside;
	ssize_t got;

	compact(own);
	got = recv(conn->fd, own->bytes + own->end, TCP_BUFFER_SIZE - own->end, MSG_DONTWAIT);
	if (got > 0)
		own->end += (size_t)got;
	return got;
}

static bool get_recv_iov(struct tcp_conn *conn, struct weft_recv_iov *iov)
{
	struct weft_channel *channel = conn->conn.channel;
	struct tcp_buffer *in = conn->in;
	struct tcp_frame *frame = first_frame(in);
	size_t here = in->end - in->start;

	if (!in->placed && (here < sizeof(*frame) + WEFT_HDR_MAX || frame->length < IN_PLACE_MIN))
		return false;
	return here + in->placed < sizeof(*frame) + frame->length &&
	       channel->set->events->get_recv_iov(channel, frame + 1, frame->length - in->placed,
						  iov);
}

/*
 * The payload that is here goes to its place, and then the socket's follows it. The buffer keeps
 * only the header, so if the place is gone next time, the rest arrives like any other message.
 */
static ssize_t receive_in_place(struct tcp_conn *conn, const struct weft_recv_iov *iov,
				size_t *room)
{
	struct weft_channel *channel = conn->conn.channel;
	struct tcp_buffer *in = conn->in;
	struct tcp_frame *frame = first_frame(in);
	char *payload = (char *)(frame + 1) + iov->hdr_length;
	size_t here = (size_t)(in->bytes + in->end - payload), direct;
	size_t missing = frame->length - in->placed - iov->hdr_length - here;
	struct iovec pieces[WEFT_PIECES_MAX + 1];
	struct msghdr header = { .msg_iov = pieces };
	ssize_t got;

	weft_iov_scatter(iov->pieces, 0, payload, here);
	header.msg_iovlen = weft_iov_slice(pieces, iov->pieces, here, missing);
	pieces[header.msg_iovlen++] = (struct iovec){ payload, LOOK_AHEAD };
	*room = missing + LOOK_AHEAD;
	got = reads_stripes(conn) ? receive_stripe(conn->subflows, pieces, header.msg_iovlen) :
				    recvmsg(conn->fd, &header, MSG_DONTWAIT);

	direct = got > 0 ? weft_min((size_t)got, missing) : 0;
	in->end = in->end - here + (got > 0 ? (size_t)got - direct : 0);
	in->placed += here + direct;
	weft_channel_recv_advance(channel, frame + 1, here + direct);
	weft_stats_add(channel->set->stats, WEFT_STAT_bytes_in_place, direct);
	return got;
}

/* As recv. Tells how much it has asked for. */
static inline ssize_t receive(struct tcp_conn *conn, size_t *room)
{
	struct tcp_buffer *in = conn->in;
	struct weft_recv_iov iov;
	ssize_t got;

	if (reads_stripes(conn) && !conn->subflows->left)
		return receive_notices(conn);
	if (TCP_BUFFER_SIZE - in->start <
	    tcp_frame_size(WEFT_HDR_MAX + TCP_MAX_PAYLOAD) + LOOK_AHEAD)
		compact(in);
	if (in->end != in->start && get_recv_iov(conn, &iov))
		return receive_in_place(conn, &iov, room);
	if (conn->in_bulk && in->end - in->start < sizeof(struct tcp_frame) + WEFT_HDR_MAX)
		*room = LOOK_AHEAD;
	else
		*room = TCP_BUFFER_SIZE - in->end;
	if (reads_stripes(conn))
		got = receive_stripe(conn->subflows, &(struct iovec){ in->bytes + in->end, *room },
				     1);
	else
		got = recv(conn->fd, in->bytes + in->end, *room, MSG_DONTWAIT);
	if (got > 0)
		in->end += (size_t)got;
	return got;
}

/* Returns how much it did. */
static inline unsigned int received_nothing(struct tcp_conn *conn, int err)
{
	if (likely((err == EAGAIN || err == EINTR) && !conn->write_closed))
		return 0;
	if (err == EFAULT)
		weft_channel_fail(conn->conn.channel, FI_EFAULT, "a buffer could not be written");
	else
		stream_ended(conn, err);
	return 1;
}

unsigned int weft_tcp_read(struct tcp_conn *conn)
{
	struct weft_channel *channel = conn->conn.channel;
	unsigned int work = 0;

	if (unlikely(channel->error || (!conn->in && !get_buffer(conn))))
		return 0;
	for (int reads = 0; reads < READS_PER_PASS && !channel->error; reads++) {
		size_t room = 0;
		ssize_t got = receive(conn, &room);

		if (got <= 0) {
			work += received_nothing(conn, got ? errno : 0);
			break;
		}
		conn->traffic->received += (size_t)got;
		work += (unsigned int)weft_max(deliver(conn), 1);
		if (unlikely(conn->subflows))
			work += follow_notices(conn);
		acknowledge(conn);
		/* The end of a stripe makes a read short, though more is there. */
		if (reads_stripes(conn))
			continue;
		/* A whole buffer is enough for one pass. */
		if ((size_t)got < room || room > TCP_MAX_PAYLOAD + LOOK_AHEAD)
			break;
	}
	if (unlikely(conn->subflows))
		weft_tcp_watch_subflows(conn);
	if (conn->in->start == conn->in->end || channel->error)
		weft_tcp_put_buffer(conn);
	return work;
}
