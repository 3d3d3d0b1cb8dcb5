/*
 * A peer's control queue: replies, streams of data, and the protocols' other messages. They leave in
 * order, beside the peer's operations. They are queued while the link has no room, so the handler of
 * a message never has to wait.
 */
#pragma once

#include "op.h"

struct weft_stream;

/* Finds the stream's next bytes, that many, and passes them to weft_stream_send(). */
typedef enum weft_step weft_stream_next(struct weft_peer *peer, struct weft_stream *stream,
					size_t length);
/* Whether a message with that id, which had to wait, is still to be sent. */
typedef bool weft_ctrl_check(struct weft_peer *peer, uint32_t id);

/* The replies to a read or a get, whose bytes are fetched as the link has room for them. */
struct weft_stream {
	uint32_t id;
	size_t offset, end;
	weft_stream_next *next;
	union {
		struct weft_op *op;
		uint32_t held_id;
		struct {
			bool piece;
			size_t count;
			struct weft_range ranges[WEFT_IOV_MAX];
		};
	};
};

/* A message that is all header, and no longer than a struct weft_rkey_info. */
void weft_ctrl_send(struct weft_peer *peer, const void *hdr, size_t length, unsigned int flags);
void weft_ctrl_send_if(struct weft_peer *peer, const struct weft_hdr *hdr, unsigned int flags,
		       weft_ctrl_check *is_wanted);
/* One reply to the operation with that id. The bytes are copied. */
void weft_reply(struct weft_peer *peer, uint32_t id, unsigned int flags, enum weft_status status,
		size_t offset, const void *bytes, size_t length);
/* A last, successful reply that also invalidates that memory window of the peer's. */
void weft_reply_invalidating(struct weft_peer *peer, uint32_t id, uint32_t rkey);
/* A write or plain atomic has succeeded. Those of one pass share replies, which leave at its end. */
void weft_reply_applied(struct weft_peer *peer, uint32_t id);
/* The same for an atomic that has fetched one word. */
void weft_reply_word(struct weft_peer *peer, uint32_t id, uint64_t word);

/* The caller says in the stream where its bytes are. NULL if the connection has been ended. */
struct weft_stream *weft_stream_open(struct weft_peer *peer, uint32_t id, size_t offset, size_t end,
				     weft_stream_next *next);
/* Sends its next fragment out of the buffers, or the failure that ends it. */
enum weft_step weft_stream_send(struct weft_peer *peer, struct weft_stream *stream,
				const struct weft_buffers *buffers, size_t length,
				enum weft_status status, unsigned int flags);

/* Returns whether any of them moved. */
bool weft_ctrl_drain(struct weft_peer *peer);
void weft_ctrl_drop(struct weft_peer *peer);
void weft_ctrl_pool_init(struct weft_pool *pool);

static inline void weft_reply_done(struct weft_peer *peer, uint32_t id, enum weft_status status)
{
	weft_reply(peer, id, WEFT_LAST, status, 0, NULL, 0);
}

/* A whole, successful reply, if nothing waits before it and the link has room. */
WEFT_INLINE bool weft_reply_now(struct weft_peer *peer, uint32_t id, const void *bytes,
				size_t length)
{
	struct weft_ctrl_msg hdr = {
		.hdr = { .type = WEFT_TYPE_REPLY, .flags = WEFT_LAST, .id = id }
	};

	return likely(weft_list_empty(&peer->active->ctrl)) &&
	       weft_peer_send_short(peer, &hdr, sizeof(hdr), bytes, length);
}

/* Answers a write or plain atomic that has succeeded. */
WEFT_INLINE void weft_reply_modified(struct weft_peer *peer, const struct weft_hdr *request)
{
	if (!(request->flags & WEFT_ALONE) || !weft_reply_now(peer, request->id, NULL, 0))
		weft_reply_applied(peer, request->id);
}
