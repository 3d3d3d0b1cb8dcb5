/*
 * A connection's further sockets, called subflows as in multipath TCP. Each has a path of its own,
 * and carries data one way. A long run of frames is cut into stripes, wherever that suits, and each
 * stripe goes on a subflow. The connection's own socket then says which subflow has the next bytes,
 * and how many. So the kernel's buffers do the reordering, and a failure is like that of any socket.
 */
#pragma once

#include "tcp.h"

#define TCP_SUBFLOWS 16
/* Less than this at once stays on the connection's own socket. */
#define TCP_BULK_MIN (64 << 10)

/*
 * In place of a frame's length, plus the receiver's number for a subflow. In place of received is
 * the stripe's length, where 0 ends the subflow. These notices are not counted as bytes received.
 */
#define TCP_STRIPE (TCP_ACK_REQUEST - TCP_SUBFLOWS)

/*
 * A subflow starts with this many zeroes, and is not used until the peer's kernel has them. A path
 * with a wrong MTU passes the handshake's small packets, and would stall the stream.
 */
#define TCP_PROBE_SIZE (16 << 10)

/* Bytes acknowledged, microseconds with any under way, and those of them with a full window. */
struct tcp_effort {
	uint64_t bytes, time, held_back;
};

struct tcp_sender {
	int fd;	     /* or -1 */
	bool usable; /* its probe has arrived */
	struct weft_watch failure;
	struct tcp_conn *conn;
	unsigned int tag;
	uint64_t queued;      /* bytes that the peer's kernel lacks */
	uint64_t rate;	      /* bytes a millisecond, or 0 until that is measured */
	uint64_t bytes, time; /* from which that comes; older ones weigh less */
	struct tcp_effort counted;
	uint64_t slow_until; /* or 0 */
	unsigned int times_slow;
};

/* Ownership: its connection's, from the first subflow until none is left. */
struct tcp_subflows {
	struct weft_list node;
	struct tcp_conn *conn;
	uint32_t own_events;  /* for which the connection's own socket is watched */
	int reading, writing; /* the subflows that are watched, as descriptors, or -1 */

	/* Both tables go by the receiver's numbers. */
	struct tcp_sender senders[TCP_SUBFLOWS];
	unsigned int sender_count; /* of the usable ones */
	unsigned int probing;	   /* a bit for each of the others */
	unsigned int ended;	   /* a bit for each whose end the peer has yet to be told */
	bool striping;		   /* until all frames so far have left, and their notices */
	int full;		   /* the subflow that has no room, as a descriptor, or -1 */
	uint64_t last_bulk, next_sample;
	size_t notices_start, notices_end;	    /* in bytes */
	struct tcp_frame notices[2 * TCP_SUBFLOWS]; /* an end and a stripe for each */

	int receivers[TCP_SUBFLOWS];	    /* or -1 */
	uint16_t probes_left[TCP_SUBFLOWS]; /* in bytes */
	uint8_t tags[TCP_SUBFLOWS];
	unsigned int source;
	uint32_t left; /* of the source's stripe */
	/* While stripes are read, what has come on the connection's own socket. Else NULL. */
	struct tcp_buffer *aside;
};

static inline bool tcp_is_notice(const struct tcp_frame *frame)
{
	return frame->length - TCP_STRIPE < TCP_SUBFLOWS;
}

/* Returns how many pieces are left, and sets the length to theirs. */
static inline size_t tcp_shorten(struct iovec *pieces, size_t count, size_t *length)
{
	size_t kept = 0, total = 0;

	for (; kept < count && total < *length; kept++) {
		pieces[kept].iov_len = weft_min(pieces[kept].iov_len, *length - total);
		total += pieces[kept].iov_len;
	}
	*length = total;
	return kept;
}

/* subflow.c */
unsigned int weft_tcp_senders_held(struct weft_conn *base);
unsigned int weft_tcp_subflow_total(struct weft_conn *base);
int weft_tcp_add_sender(struct weft_conn *base, int fd, unsigned int tag, unsigned int number);
int weft_tcp_add_receiver(struct weft_conn *base, int fd, unsigned int tag);
/* Makes the senders usable whose probes have arrived. */
void weft_tcp_check_probes(struct tcp_subflows *subflows);
/* Reads what is left of the source's probe. As recv, but positive once all is read. */
ssize_t weft_tcp_skip_probe(struct tcp_subflows *subflows);
void weft_tcp_end_receiver(struct tcp_subflows *subflows, unsigned int number);
/* Watches the sockets that the connection now waits for. */
void weft_tcp_watch_subflows(struct tcp_conn *conn);
/* Ends those that have been idle for long. */
void weft_tcp_review_subflows(struct tcp_link *link);
void weft_tcp_close_subflows(struct tcp_conn *conn);

/* stripe.c */
/* That many bytes are about to be written, from the start of a frame on. Whether to stripe them. */
bool weft_tcp_begin_bulk(struct tcp_conn *conn, size_t length);
/* Writes stripes and notices, for as long as there is room. */
void weft_tcp_write_stripes(struct tcp_conn *conn);
/* Whether the peer's kernel has every stripe and every notice. */
bool weft_tcp_stripes_have_left(const struct tcp_conn *conn);

/* schedule.c */
void weft_tcp_schedule_start(struct tcp_sender *sender);
/* In bytes a millisecond, and at least 1. */
uint64_t weft_tcp_best_rate(const struct tcp_subflows *subflows);
/* Returns the sum of the subflows' queues. */
uint64_t weft_tcp_update_queues(struct tcp_subflows *subflows);
/* Brings the subflows' queues and rates up to date. */
void weft_tcp_schedule_update(struct tcp_subflows *subflows);
/* The subflow that would first finish that many more bytes, or NULL. It may lower the length. */
struct tcp_sender *weft_tcp_schedule(struct tcp_subflows *subflows, size_t *length);

/* The bytes that the peer's kernel has not acknowledged. Many, if that cannot be told. */
uint64_t weft_tcp_queued(int fd);
