/* The link from a worker to itself: a buffer of messages that the next pass delivers. */
#include <stdlib.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include "link/core/link_impl.h"

enum {
	MAX_PAYLOAD = 16 << 10,
	BUFFER_SIZE = 128 << 10
};

/* Each message follows its length, and is padded to 8 bytes. */
struct self_buffer {
	size_t used;
	uint64_t words[BUFFER_SIZE / 8];
};

struct self_link {
	struct weft_link link;
	struct self_conn *conn; /* the newest; an older one is ending */
	/* What a delivery sends goes into the other buffer. */
	struct self_buffer *filling, buffers[2];
};

struct self_conn {
	struct weft_conn conn;
	struct self_link *link;
};

static struct self_link *link_of(struct weft_conn *conn)
{
	return weft_container(conn, struct self_conn, conn)->link;
}

static int self_open(struct weft_link_set *set, struct weft_nic *nic, struct weft_link **opened)
{
	struct self_link *link = weft_calloc(1, sizeof(*link));

	if (!link)
		return -FI_ENOMEM;
	link->filling = &link->buffers[0];
	*opened = &link->link;
	return 0;
}

static void self_close(struct weft_link *link)
{
	free(weft_container(link, struct self_link, link));
}

static bool self_send(struct weft_conn *conn, const struct weft_message *message)
{
	struct self_link *link = link_of(conn);
	struct self_buffer *buffer = link->filling;
	size_t length = message->hdr_length + message->length;
	size_t words = 1 + weft_align_up(length, 8) / 8;
	uint64_t *frame = buffer->words + buffer->used;

	if (words > ARRAY_SIZE(buffer->words) - buffer->used)
		return false;
	frame[0] = length;
	weft_iov_gather(weft_copy(frame + 1, message->hdr, message->hdr_length), message->pieces,
			message->count);
	buffer->used += words;
	weft_traffic_add(&link->link.traffic, length, length);
	weft_progress_wake(link->link.set);
	return true;
}

static unsigned int self_progress(struct weft_link *base)
{
	struct self_link *link = weft_container(base, struct self_link, link);
	struct self_buffer *buffer = link->filling;
	unsigned int delivered = 0;

	if (!buffer->used)
		return 0;
	link->filling = &link->buffers[buffer == link->buffers];
	for (size_t at = 0; at < buffer->used; delivered++) {
		size_t length = buffer->words[at];

		weft_channel_deliver(link->conn->conn.channel, buffer->words + at + 1, length);
		at += 1 + weft_align_up(length, 8) / 8;
	}
	buffer->used = 0;
	return delivered;
}

/* Waiting messages count as work, so that nobody goes to sleep on them. */
static unsigned int self_flush(struct weft_link *link)
{
	return weft_container(link, struct self_link, link)->filling->used != 0;
}

static int self_create(struct weft_link *base, struct weft_conn **created)
{
	struct self_link *link = weft_container(base, struct self_link, link);
	struct self_conn *conn = weft_calloc(1, sizeof(*conn));

	if (!conn)
		return -FI_ENOMEM;
	conn->link = link;
	link->conn = conn;
	link->filling->used = 0;
	*created = &conn->conn;
	return 0;
}

static int self_start(struct weft_conn *conn, int *fd)
{
	return 0;
}

/* Only this side could read what waits, and it is the one closing. */
static bool self_drained(struct weft_conn *conn)
{
	return true;
}

static void self_destroy(struct weft_conn *base)
{
	struct self_conn *conn = weft_container(base, struct self_conn, conn);

	if (conn->link->conn == conn) {
		conn->link->conn = NULL;
		conn->link->filling->used = 0;
	}
	free(conn);
}

const struct weft_link_ops weft_self_link = {
	.kind = WEFT_LINK_SELF,
	.caps = WEFT_CAP_SELF,
	.peers_stat = WEFT_STAT_peers_self,
	.max_payload = MAX_PAYLOAD,
	.open = self_open,
	.close = self_close,
	.progress = self_progress,
	.flush = self_flush,
	.create = self_create,
	.start = self_start,
	.drained = self_drained,
	.destroy = self_destroy,
	.send = self_send,
};
