/*
 * The tcp link: framed messages on the socket that carried the handshake. When a socket fails, the
 * next handshake brings another, and each side goes on from the byte that the other has reached.
 *
 * A connection borrows a buffer only while it has part of a frame to read.
 */
#pragma once

#include "link/hub/internal.h"
#include "journal.h"

#define TCP_MAX_PAYLOAD (64 << 10)
#define TCP_BUFFER_SIZE (256 << 10)

/* In place of a length. */
#define TCP_FAREWELL UINT32_MAX

/* A message of length bytes follows, padded to 8. A length of 0 only acknowledges. */
struct tcp_frame {
	uint32_t length;
	uint32_t received; /* bytes of the other direction, of which these are the low bits */
};

struct tcp_address {
	uint64_t received;
};

struct tcp_buffer {
	struct tcp_buffer *next;
	size_t start, end;
	_Alignas(8) char bytes[TCP_BUFFER_SIZE];
};

struct tcp_link {
	struct weft_link link;
	struct weft_list conns; /* those with a socket */
	unsigned int conn_count;
	unsigned int congested_count;
	struct weft_list held;	/* connections with output that waits for the end of the pass */
	struct weft_list owing; /* those that owe an acknowledgement, but not yet */
	uint64_t owing_due;
	struct tcp_pages pages;
	struct tcp_buffer *spares;
	unsigned int spare_count;
	unsigned int work; /* of the current dispatch */
};

struct tcp_conn {
	struct weft_conn conn;
	struct tcp_link *link;
	int fd;		   /* or -1 */
	bool congested;	   /* the socket is full, and watched for room */
	bool mute;	   /* it writes no more; what the peer sent is still read to its end */
	bool parted;	   /* all but the farewell has reached the peer's host */
	uint8_t fruitless; /* handshakes in a row that found nothing more acknowledged */
	struct tcp_journal out;
	struct tcp_buffer *in;
	uint64_t received, reported;
	struct weft_watch watch;
	struct weft_list node, held_node, owing_node;
};

static inline struct tcp_conn *tcp_conn_of(struct weft_conn *conn)
{
	return weft_container(conn, struct tcp_conn, conn);
}

static inline size_t tcp_frame_size(size_t length)
{
	return sizeof(struct tcp_frame) + weft_align_up(length, 8);
}

/* link.c */
void weft_tcp_close_socket(struct tcp_conn *conn);

/* write.c */
bool weft_tcp_send(struct weft_conn *base, const struct weft_message *message);
/* A frame with no message: its length is 0 or TCP_FAREWELL. */
void weft_tcp_send_bare(struct tcp_conn *conn, uint32_t length);
/* Returns how much it did. */
unsigned int weft_tcp_write(struct tcp_conn *conn);
/* Whatever the cause, the reader now comes to an end of the stream. */
void weft_tcp_mute(struct tcp_conn *conn);

/* read.c */
/* Returns how much it did. */
unsigned int weft_tcp_read(struct tcp_conn *conn);
/* Gives its buffer back, if it has one. */
void weft_tcp_release(struct tcp_conn *conn);
/* Sends the acknowledgements that have waited long enough. */
void weft_tcp_settle(struct tcp_link *link);
