/*
 * The tcp link: framed messages on the socket that carried the handshake. Only whole frames are
 * acknowledged, so what a failed socket leaves unacknowledged starts with a frame.
 *
 * A connection holds a receive buffer only while it has part of a frame to read.
 */
#pragma once

#include "link/core/link_impl.h"
#include "send_buffer.h"

/* Up to here, copying a lone message at both ends costs less than a rendezvous. */
#define TCP_MAX_PAYLOAD WEFT_PAYLOAD_MAX
#define TCP_BUFFER_SIZE (640 << 10)
/* More than a socket's buffers hold by default, so that this is not what slows a stream. */
#define TCP_UNACKNOWLEDGED_MAX (8 << 20)
#define TCP_WRITE_PIECES 160

/* In place of a length. */
#define TCP_FIN UINT32_MAX
#define TCP_ACK_REQUEST (UINT32_MAX - 1) /* asks for an acknowledgement */

/* A message of length bytes follows, padded to 8. A length of 0 only acknowledges. */
struct tcp_frame {
	uint32_t length;
	uint32_t received; /* bytes of the other direction, of which these are the low bits */
};

struct tcp_buffer {
	size_t start, end;
	size_t placed; /* bytes of the first frame's payload that are in their place, and not here */
	_Alignas(8) char bytes[TCP_BUFFER_SIZE];
};

/* Messages that the application posts back to back, without polling. */
struct tcp_burst {
	uint32_t number;
	uint64_t last_post;
	uint64_t held_since; /* or 0 */
};

struct tcp_link {
	struct weft_link link;
	struct weft_list conns; /* those with a socket */
	unsigned int conn_count;
	unsigned int congested_count;
	struct weft_list held; /* connections with output that waits for more */
	struct tcp_burst burst;
	struct weft_list revocable;    /* those whose send buffers may refer to a region */
	struct weft_list delayed_acks; /* those that owe an acknowledgement, but not yet */
	uint64_t acks_due;
	struct weft_freelist pages, buffers;
	struct weft_list with_subflows; /* of struct tcp_subflows */
	unsigned int subflow_count, subflows_watched;
	uint64_t review_due;
	unsigned int work; /* of the current dispatch */
	uint64_t offset;   /* at which a new connection's stream starts; see weft_tcp_hand_back() */
};

struct tcp_conn {
	struct weft_conn conn;
	struct tcp_link *link;
	struct weft_traffic *traffic; /* of its own socket's interface, or else the link's */
	int fd;			      /* or -1 */
	bool congested;		      /* the socket is full, and watched for room */
	bool write_closed; /* it writes no more; what the peer sent is still read to its end */
	bool fin_sent;
	uint8_t in_bulk; /* for so many more messages, expect one to receive in place */
	uint8_t posts;	 /* in the burst with this number */
	uint32_t burst;
	uint32_t bulk; /* bytes since it last asked for subflows */
	struct tcp_sendbuf out;
	/* Where in it the last message ends, the last revocable one, and the last TCP_ACK_REQUEST. */
	uint64_t messages_end, revocable_end, ack_request_end;
	uint64_t ack_request_due; /* or 0 */
	struct tcp_buffer *in;
	struct tcp_subflows *subflows; /* or NULL */
	uint64_t striped_end;
	uint64_t received, reported; /* in whole frames */
	struct weft_watch watch;
	struct weft_list node, held_node, ack_node, revocable_node;
};

static inline struct tcp_conn *tcp_conn_of(struct weft_conn *conn)
{
	return weft_container(conn, struct tcp_conn, conn);
}

static inline struct weft_traffic *tcp_netif_traffic(const struct tcp_conn *conn,
						     unsigned int netif)
{
	return &conn->link->link.set->traffic.netifs[netif].traffic;
}

static inline size_t tcp_frame_size(size_t length)
{
	return sizeof(struct tcp_frame) + weft_align_up(length, 8);
}

/* link.c */
/* Whether the peer's kernel has every message. */
bool weft_tcp_has_left(const struct tcp_conn *conn);
void weft_tcp_close_socket(struct tcp_conn *conn);
void weft_tcp_set_class(int fd, uint32_t tclass);
void weft_tcp_reset_on_close(int fd);

/* write.c */
bool weft_tcp_send(struct weft_conn *base, const struct weft_message *message);
/* A frame with no message: its length is 0, TCP_ACK_REQUEST or TCP_FIN. */
void weft_tcp_send_control(struct tcp_conn *conn, uint32_t length);
/* To one of its sockets. Returns how much that has taken, and deals with an error. */
size_t weft_tcp_write_pieces(struct tcp_conn *conn, int fd, struct iovec *pieces, size_t count);
/* These two return how much they did. */
unsigned int weft_tcp_write(struct tcp_conn *conn);
unsigned int weft_tcp_flush(struct weft_link *base);
void weft_tcp_revoke(struct weft_link *base, const void *memory, size_t length);
/* Whatever the cause, the reader now comes to an end of the stream. */
void weft_tcp_stop_writing(struct tcp_conn *conn);

/* hand_back.c */
/* The socket is closed. Leaves what is unfinished, either way, to the channel. */
void weft_tcp_hand_back(struct tcp_conn *conn);

/* read.c */
/* Returns how much it did. */
unsigned int weft_tcp_read(struct tcp_conn *conn);
/* Gives its buffer back, if it has one. */
void weft_tcp_put_buffer(struct tcp_conn *conn);
/* Sends the acknowledgements that have waited long enough. */
void weft_tcp_send_delayed_acks(struct tcp_link *link);
