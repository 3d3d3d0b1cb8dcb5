/* Cutting the outgoing stream into stripes. A notice follows its stripe, once its length is known. */
#include "subflow.h"

enum {
	/* A peer gets subflows once it has been sent this much in bulk. */
	BULK_FOR_SUBFLOWS = 1 << 20,
	STRIPE_MIN = 32 << 10,
	STRIPE_MAX = 512 << 10,
	/* A stripe costs system calls at both ends, so it lasts for so many microseconds at least. */
	STRIPE_TIME = 100,
	/* Several stripes for each subflow let them finish together. */
	STRIPES_EACH = 4,
};

static uint64_t shortest_stripe(const struct tcp_subflows *subflows)
{
	uint64_t length = weft_tcp_best_rate(subflows) * STRIPE_TIME / 1000;

	return weft_min(weft_max(length, STRIPE_MIN), STRIPE_MAX);
}

/* What is too short to be cut gains from a subflow only while the network is behind the CPU. */
static bool gains(struct tcp_subflows *subflows, size_t length)
{
	uint64_t shortest = shortest_stripe(subflows);

	return length >= 2 * shortest || weft_tcp_update_queues(subflows) >= shortest ||
	       weft_tcp_queued(subflows->conn->fd) >= shortest;
}

bool weft_tcp_begin_bulk(struct tcp_conn *conn, size_t length)
{
	struct tcp_subflows *subflows = conn->subflows;

	conn->bulk += (uint32_t)length;
	if (conn->bulk >= BULK_FOR_SUBFLOWS) {
		conn->bulk = 0;
		weft_channel_ask_for_subflows(conn->conn.channel);
	}
	if (!subflows)
		return false;
	subflows->last_bulk = weft_now();
	weft_tcp_check_probes(subflows);
	subflows->striping = subflows->sender_count > 1 && gains(subflows, length);
	return subflows->striping;
}

static void add_notice(struct tcp_subflows *subflows, unsigned int number, size_t length)
{
	subflows->notices[subflows->notices_end / sizeof(struct tcp_frame)] =
		(struct tcp_frame){ TCP_STRIPE + number, (uint32_t)length };
	subflows->notices_end += sizeof(struct tcp_frame);
}

/* Returns whether none is left. */
static bool write_notices(struct tcp_conn *conn)
{
	struct tcp_subflows *subflows = conn->subflows;
	struct iovec rest = { (char *)subflows->notices + subflows->notices_start,
			      subflows->notices_end - subflows->notices_start };

	if (rest.iov_len)
		subflows->notices_start += weft_tcp_write_pieces(conn, conn->fd, &rest, 1);
	if (subflows->notices_start != subflows->notices_end)
		return false;
	subflows->notices_start = 0;
	subflows->notices_end = 0;
	return true;
}

static size_t stripe_length(const struct tcp_conn *conn)
{
	uint64_t rest = conn->out.end - conn->out.written;
	uint64_t share = rest / (STRIPES_EACH * weft_max(conn->subflows->sender_count, 1));
	uint64_t shortest = shortest_stripe(conn->subflows);
	uint64_t length = weft_min(weft_max(share, shortest), STRIPE_MAX);

	return rest < length + shortest / 2 ? rest : length;
}

/* Returns whether the subflow has taken all of it. */
static bool write_stripe(struct tcp_conn *conn)
{
	struct tcp_subflows *subflows = conn->subflows;
	size_t length = stripe_length(conn), count, sent;
	struct tcp_sender *sender = weft_tcp_schedule(subflows, &length);
	struct iovec pieces[TCP_WRITE_PIECES];

	/* The last one has ended in the middle of a frame. */
	if (!sender) {
		weft_tcp_stop_writing(conn);
		return false;
	}
	count = weft_sendbuf_unwritten(&conn->out, pieces, TCP_WRITE_PIECES);
	sent = weft_tcp_write_pieces(conn, sender->fd, pieces, tcp_shorten(pieces, count, &length));
	if (sent) {
		add_notice(subflows, (unsigned int)(sender - subflows->senders), sent);
		sender->queued += sent;
		tcp_netif_traffic(conn, sender->tag)->sent += sent;
		conn->striped_end = conn->out.written += sent;
		weft_stats_add(conn->link->link.set->stats, WEFT_STAT_bytes_striped, sent);
	}
	subflows->full = sent < length ? sender->fd : -1;
	return sent == length;
}

static void add_ends(struct tcp_subflows *subflows)
{
	for (; subflows->ended; subflows->ended &= subflows->ended - 1)
		add_notice(subflows, (unsigned int)__builtin_ctz(subflows->ended), 0);
}

/* The receiver can read no stripe before its notice, so the first does not wait for many more. */
void weft_tcp_write_stripes(struct tcp_conn *conn)
{
	struct tcp_subflows *subflows = conn->subflows;
	bool has_room = true;

	subflows->full = -1;
	if (conn->write_closed || !write_notices(conn))
		return;
	add_ends(subflows);
	weft_tcp_schedule_update(subflows);
	do {
		for (unsigned int i = 0; i < weft_max(subflows->sender_count, 1) && has_room &&
					 conn->out.written != conn->out.end;
		     i++)
			has_room = write_stripe(conn);
		if (conn->write_closed || !write_notices(conn)) {
			subflows->full = -1;
			return;
		}
	} while (has_room && conn->out.written != conn->out.end);
	subflows->striping = !has_room;
}

bool weft_tcp_stripes_have_left(const struct tcp_conn *conn)
{
	const struct tcp_subflows *subflows = conn->subflows;

	for (unsigned int i = 0; subflows && i < TCP_SUBFLOWS; i++) {
		if (subflows->senders[i].usable && weft_tcp_queued(subflows->senders[i].fd))
			return false;
	}
	return !(subflows && subflows->striping) && !weft_tcp_queued(conn->fd);
}
