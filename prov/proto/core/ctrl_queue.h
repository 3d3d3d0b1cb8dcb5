/*
 * What this side owes a peer: answers, streams of data, and notes. They leave in order, beside the
 * peer's operations, and are kept while the link has no room, so a receiver never has to stop.
 */
#pragma once

#include "op.h"

/* A message that is all head, of at most an rkey's size. */
void weft_ctrl_send(struct weft_peer *peer, const void *hdr, size_t length, unsigned int flags);
/* One reply to the operation with that id. The bytes are copied. */
void weft_reply(struct weft_peer *peer, uint32_t id, unsigned int flags, enum weft_status status,
		size_t offset, const void *bytes, size_t length);
/* A write or plain atomic has succeeded. Those of one pass share replies, which leave at its end. */
void weft_reply_applied(struct weft_peer *peer, uint32_t id);
/* The same for an atomic that has fetched one word. */
void weft_reply_word(struct weft_peer *peer, uint32_t id, uint64_t word);
/* Replies with the ranges' bytes from offset on. They are looked up afresh for each fragment. */
void weft_reply_ranges(struct weft_peer *peer, uint32_t id, const struct weft_range *ranges,
		       size_t count, size_t offset);
/* Replies with a part of an offered message. */
void weft_reply_payload(struct weft_peer *peer, uint32_t id, struct weft_op *op, size_t offset,
			size_t end);

/* The same for a held payload. */
void weft_reply_held(struct weft_peer *peer, uint32_t id, uint32_t rts_id, size_t offset,
		     size_t end);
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
