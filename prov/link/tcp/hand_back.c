/* What a connection leaves to its channel when its socket is gone. */
#include <weft/base/alloc.h>
#include "tcp.h"

/* The peer has the frame still, so one that has hardly begun can be forgotten. */
static void keep_partial(struct tcp_conn *conn)
{
	struct tcp_buffer *in = conn->in;
	const struct tcp_frame *frame = (const void *)(in->bytes + in->start);
	size_t here = in->end - in->start, kept;

	in->start = in->end;
	if (here < sizeof(*frame) + sizeof(uint64_t) || frame->length < sizeof(uint64_t))
		return;
	kept = weft_min(here - sizeof(*frame), frame->length - in->placed);
	weft_channel_keep_partial(conn->conn.channel, frame + 1, kept,
				  frame->length - in->placed - kept);
}

/* False if the peer has acknowledged part of a frame. */
static bool hand_back_frames(struct weft_channel *channel, const char *bytes, size_t length,
			     size_t readable)
{
	struct tcp_frame frame;

	for (size_t at = 0; at < length; at += tcp_frame_size(frame.length)) {
		if (length - at < sizeof(frame))
			return false;
		memcpy(&frame, bytes + at, sizeof(frame));
		if (frame.length >= TCP_ACK_REQUEST)
			frame.length = 0;
		if (tcp_frame_size(frame.length) > length - at)
			return false;
		if (at < readable)
			weft_channel_hand_back_unreadable(channel);
		else if (frame.length >= sizeof(uint64_t))
			weft_channel_hand_back(channel, bytes + at + sizeof(frame), frame.length,
					       frame.length);
	}
	return true;
}

static void hand_back_unacknowledged(struct tcp_conn *conn)
{
	struct weft_channel *channel = conn->conn.channel;
	size_t length = conn->out.end - conn->out.acknowledged;
	char *bytes = weft_calloc(1, length);

	if (!bytes)
		weft_channel_fail(channel, FI_ENOMEM, "no memory for a reconnect");
	else if (!hand_back_frames(channel, bytes, length, weft_sendbuf_read(&conn->out, bytes)))
		weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
	free(bytes);
}

void weft_tcp_hand_back(struct tcp_conn *conn)
{
	if (conn->in && !conn->conn.channel->error)
		keep_partial(conn);
	if (conn->out.acknowledged < conn->messages_end && !conn->conn.channel->error)
		hand_back_unacknowledged(conn);
	weft_sendbuf_clear(&conn->out, &conn->link->pages);
	/* Later connections start past its marks, and at 0 in the low half, which frames carry. */
	conn->link->offset = weft_max(conn->link->offset, (conn->out.end | UINT32_MAX) + 1);
}
