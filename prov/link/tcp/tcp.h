/*
 * The tcp link: framed messages on the socket that carried the handshake.
 *
 * A connection borrows a buffer only while it has part of a frame to read or something left to
 * write, so an idle one holds none.
 */
#pragma once

#include "link/hub/internal.h"

#define TCP_MAX_PAYLOAD (64 << 10)
#define TCP_BUFFER_SIZE (256 << 10)

/* A message of length bytes follows, padded to 8. */
struct tcp_frame {
	uint32_t length;
	uint32_t zero;
};

struct tcp_buffer {
	struct tcp_buffer *next;
	size_t start, end;
	_Alignas(8) char bytes[TCP_BUFFER_SIZE];
};

struct tcp_link {
	struct weft_link link;
	struct weft_list conns;
	unsigned int conn_count;
	struct weft_list held; /* connections with output that waits for the end of the pass */
	struct tcp_buffer *spares;
	unsigned int spare_count;
	unsigned int work; /* of the current dispatch */
};

struct tcp_conn {
	struct weft_conn conn;
	struct tcp_link *link;
	int fd;
	struct tcp_buffer *in, *out;
	bool congested; /* the socket is full, and watched for room */
	bool mute;	/* a write failed; what the peer sent is still read to its end */
	struct weft_watch watch;
	struct weft_list node, held_node;
};

static inline size_t tcp_frame_size(size_t length)
{
	return sizeof(struct tcp_frame) + weft_align_up(length, 8);
}

bool weft_tcp_send(struct weft_conn *base, const struct weft_message *message);
/* Both return how much they did. */
unsigned int weft_tcp_write(struct tcp_conn *conn);
unsigned int weft_tcp_read(struct tcp_conn *conn);
/* Gives the buffer back, if there is one. */
void weft_tcp_release(struct tcp_link *link, struct tcp_buffer **buffer);
