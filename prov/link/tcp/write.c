/* Frames into a connection's send buffer, and from there into its socket. */
#include <sys/socket.h>
#include <weft/base/iov.h>
#include "subflow.h"

enum {
	/* Up to here, a copy costs less than handing the kernel several pieces. */
	COPY_MAX = 2048,
	UNWRITTEN_MAX = 256 << 10,
	/* A batch is written once there is this much. */
	BATCH_MAX = 2 << 20,
	/* So many messages of a burst leave at once, for each peer. */
	BURST_MIN = 2,
	SEND_FLAGS = MSG_NOSIGNAL | MSG_DONTWAIT,
};

/* About the cost of a system call. After a longer pause, a message starts a new burst. */
#define BURST_GAP (10 * WEFT_MICROSECOND)
/* A burst that goes on does not keep its first messages for longer than this. */
#define BURST_HOLD (50 * WEFT_MICROSECOND)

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
		weft_progress_poll_later(link->link.set);
	if (!conn->subflows &&
	    weft_poller_change(&link->link.set->data_fds, conn->fd,
			       congested ? EPOLLIN | EPOLLOUT : EPOLLIN, &conn->watch))
		weft_tcp_stop_writing(conn);
}

void weft_tcp_stop_writing(struct tcp_conn *conn)
{
	conn->write_closed = true;
	shutdown(conn->fd, SHUT_RD);
	if (conn->subflows)
		weft_tcp_watch_subflows(conn);
}

size_t weft_tcp_write_pieces(struct tcp_conn *conn, int fd, struct iovec *pieces, size_t count)
{
	struct msghdr header = { .msg_iov = pieces, .msg_iovlen = count };
	ssize_t sent = count == 1 ? send(fd, pieces->iov_base, pieces->iov_len, SEND_FLAGS) :
				    sendmsg(fd, &header, SEND_FLAGS);

	if (likely(sent >= 0))
		return (size_t)sent;
	if (errno == EFAULT)
		weft_channel_fail(conn->conn.channel, FI_EFAULT, "a buffer could not be read");
	if (errno != EAGAIN && errno != EINTR)
		weft_tcp_stop_writing(conn);
	return 0;
}

static inline uint64_t unwritten(const struct tcp_conn *conn)
{
	return conn->out.end - conn->out.written;
}

static inline bool is_striping(const struct tcp_conn *conn)
{
	return unlikely(conn->subflows) && conn->subflows->striping;
}

static void after_write(struct tcp_conn *conn)
{
	set_congested(conn, !conn->write_closed && (unwritten(conn) || is_striping(conn)));
	if (unlikely(conn->subflows))
		weft_tcp_watch_subflows(conn);
}

/* Returns whether the socket has taken all that one call could offer. */
static bool write_some(struct tcp_conn *conn)
{
	struct iovec pieces[TCP_WRITE_PIECES];
	size_t count = weft_sendbuf_unwritten(&conn->out, pieces, TCP_WRITE_PIECES);
	size_t offered = 0, sent = weft_tcp_write_pieces(conn, conn->fd, pieces, count);

	conn->out.written += sent;
	conn->traffic->sent += sent;
	for (size_t i = 0; i < count; i++)
		offered += pieces[i].iov_len;
	return sent == offered;
}

unsigned int weft_tcp_write(struct tcp_conn *conn)
{
	uint64_t before = conn->out.written;

	if (unlikely(conn->fd < 0))
		return 0;
	/* The send buffer may refer to memory that a failure is about to give back. */
	conn->write_closed |= conn->conn.channel->error != 0;
	/* Unless it is congested, what was written before has ended with a frame. */
	if (unlikely(unwritten(conn) >= TCP_BULK_MIN) && !conn->congested && !is_striping(conn))
		weft_tcp_begin_bulk(conn, unwritten(conn));
	if (is_striping(conn)) {
		weft_tcp_write_stripes(conn);
	} else {
		while (!conn->write_closed && unwritten(conn) && write_some(conn))
			;
	}
	after_write(conn);
	return conn->out.written != before;
}

static bool record(struct tcp_conn *conn, const struct iovec *pieces, size_t count)
{
	if (likely(weft_sendbuf_copy(&conn->out, &conn->link->pages, pieces, count)))
		return true;
	weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory for a buffer");
	return false;
}

static struct tcp_frame new_frame(struct tcp_conn *conn, uint32_t length)
{
	conn->reported = conn->received;
	return (struct tcp_frame){ length, (uint32_t)conn->received };
}

unsigned int weft_tcp_flush(struct weft_link *base)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);
	struct tcp_conn *conn;
	unsigned int work = 0;

	link->burst.held_since = 0;
	while ((conn = weft_list_pop(&link->held, struct tcp_conn, held_node)))
		work += weft_tcp_write(conn);
	return work;
}

static inline void hold(struct tcp_conn *conn)
{
	if (!weft_list_linked(&conn->held_node))
		weft_list_add_tail(&conn->link->held, &conn->held_node);
}

void weft_tcp_send_control(struct tcp_conn *conn, uint32_t length)
{
	struct tcp_frame frame = new_frame(conn, length);

	if (!record(conn, &(struct iovec){ &frame, sizeof(frame) }, 1) || conn->congested)
		return;
	if (conn->link->link.set->in_pass)
		hold(conn);
	else
		weft_tcp_write(conn);
}

/* Without memory for a copy the connection ends, and writes no more. */
void weft_tcp_revoke(struct weft_link *base, const void *memory, size_t length)
{
	struct tcp_link *link = weft_container(base, struct tcp_link, link);
	struct tcp_conn *conn, *next;

	weft_list_for_each_safe(conn, next, &link->revocable, revocable_node) {
		if (conn->out.acknowledged >= conn->revocable_end)
			weft_list_remove(&conn->revocable_node);
		else if (!weft_sendbuf_revoke(&conn->out, memory, length))
			weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory for a buffer");
	}
}

static void note_revocable(struct tcp_conn *conn, size_t length)
{
	conn->revocable_end = conn->out.end;
	if (!weft_list_linked(&conn->revocable_node))
		weft_list_add_tail(&conn->link->revocable, &conn->revocable_node);
	weft_stats_add(conn->link->link.set->stats, WEFT_STAT_bytes_borrowed, length);
}

/* Straight from the caller's memory. The copy is made afterwards, while the peer is reading. */
static bool write_and_record(struct tcp_conn *conn, struct iovec *pieces, size_t count)
{
	size_t sent = weft_tcp_write_pieces(conn, conn->fd, pieces, count);

	if (conn->conn.channel->error || !record(conn, pieces, count))
		return false;
	conn->out.written += sent;
	conn->traffic->sent += sent;
	after_write(conn);
	return true;
}

/* A message that is to be striped is recorded first. */
static bool goes_straight(struct tcp_conn *conn, size_t size)
{
	return !unwritten(conn) && (size < TCP_BULK_MIN || !weft_tcp_begin_bulk(conn, size));
}

static bool record_pieces(struct tcp_conn *conn, const struct weft_message *message, size_t size,
			  bool waits)
{
	size_t length = message->hdr_length + message->length, count = 0;
	struct tcp_frame frame = new_frame(conn, (uint32_t)length);
	struct iovec pieces[WEFT_PIECES_MAX + 3];

	pieces[count++] = (struct iovec){ &frame, sizeof(frame) };
	pieces[count++] = (struct iovec){ (void *)message->hdr, message->hdr_length };
	for (size_t i = 0; i < message->count; i++)
		pieces[count++] = message->pieces[i];
	pieces[count++] = (struct iovec){ (void *)&padding, size - sizeof(frame) - length };

	if (size <= COPY_MAX)
		return record(conn, pieces, count);
	if (!(message->flags & (WEFT_ZCOPY | WEFT_ZCOPY_REVOCABLE)))
		return waits || !goes_straight(conn, size) ? record(conn, pieces, count) :
							     write_and_record(conn, pieces, count);
	if (!record(conn, pieces, 2))
		return false;
	weft_sendbuf_refer(&conn->out, message->pieces, message->count);
	if (message->flags & WEFT_ZCOPY_REVOCABLE)
		note_revocable(conn, message->length);
	return record(conn, pieces + count - 1, 1);
}

static inline bool record_message(struct tcp_conn *conn, const struct weft_message *message,
				  size_t size, bool waits)
{
	char *bytes = size <= COPY_MAX ? weft_sendbuf_extend(&conn->out, size) : NULL;
	struct tcp_frame frame;

	if (!bytes)
		return record_pieces(conn, message, size, waits);
	frame = new_frame(conn, (uint32_t)(message->hdr_length + message->length));
	memcpy(bytes + size - sizeof(padding), &padding, sizeof(padding));
	memcpy(bytes, &frame, sizeof(frame));
	bytes = weft_copy(bytes + sizeof(frame), message->hdr, message->hdr_length);
	weft_iov_gather(bytes, message->pieces, message->count);
	return true;
}

static inline bool has_room(struct tcp_conn *conn, size_t size)
{
	if (conn->congested && (size > COPY_MAX || unwritten(conn) + size > UNWRITTEN_MAX))
		return false;
	return !conn->write_closed &&
	       conn->out.end - conn->out.acknowledged < TCP_UNACKNOWLEDGED_MAX;
}

/* Whether the application is posting faster than a system call for each message would let it. */
static inline bool joins_burst(struct tcp_conn *conn, uint64_t now)
{
	struct tcp_burst *burst = &conn->link->burst;

	burst->number += now - burst->last_post > BURST_GAP;
	if (conn->burst != burst->number) {
		conn->burst = burst->number;
		conn->posts = 0;
	}
	if (conn->posts == BURST_MIN)
		return true;
	conn->posts++;
	return false;
}

/*
 * Returns false for want of memory. A message that may wait does so unless the batch is full. Large
 * ones too: a system call for each costs more than the peer gains by starting to read.
 */
static inline bool add(struct tcp_conn *conn, const struct weft_message *message, size_t size,
		       bool may_wait)
{
	uint64_t ahead = unwritten(conn);
	bool waits = may_wait && ahead + size < BATCH_MAX;

	if (unlikely(!record_message(conn, message, size, waits)))
		return false;
	conn->messages_end = conn->out.end;
	conn->traffic->operations++;
	weft_stats_add(conn->link->link.set->stats, WEFT_STAT_batched, ahead != 0);
	if (conn->congested)
		return true;
	if (waits)
		hold(conn);
	else
		weft_tcp_write(conn);
	return true;
}

/* Outside a pass, the application may not call again. */
static inline bool post(struct tcp_conn *conn, const struct weft_message *message, size_t size)
{
	struct tcp_link *link = conn->link;
	struct tcp_burst *burst = &link->burst;
	uint64_t now = weft_now();
	bool may_wait = joins_burst(conn, now) || link->link.set->batch.open;

	if (unlikely(!add(conn, message, size, may_wait)))
		return false;
	if (burst->held_since && now - burst->held_since > BURST_HOLD)
		weft_tcp_flush(&link->link);
	if (may_wait && unwritten(conn)) {
		if (!burst->held_since)
			burst->held_since = now;
		weft_batch_hold(link->link.set);
	}
	/* The time that writing or copying took is no pause. */
	burst->last_post = size <= COPY_MAX && unwritten(conn) ? now : weft_now();
	return true;
}

bool weft_tcp_send(struct weft_conn *base, const struct weft_message *message)
{
	struct tcp_conn *conn = tcp_conn_of(base);
	size_t size = tcp_frame_size(message->hdr_length + message->length);

	if (unlikely(!has_room(conn, size)))
		return false;
	if (conn->link->link.set->in_pass || message->flags & WEFT_MORE)
		return add(conn, message, size, true);
	return post(conn, message, size);
}
