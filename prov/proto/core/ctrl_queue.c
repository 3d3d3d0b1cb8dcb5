#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include "proto/msg/held.h"
#include "ctrl_queue.h"
#include "proto/rma/target.h"

/* More than a peer that keeps to its own limits can be owed. */
#define REPLIES_MAX (2 * WEFT_RX_SIZE_MAX)

/* What fits one cache line of a neighbour's ring, after the head. */
#define FURTHER_BYTES 40

enum reply_kind {
	REPLY_KEPT,
	REPLY_APPLIED,
	REPLY_RANGES,
	REPLY_PAYLOAD,
	REPLY_HELD,
};

struct reply {
	struct weft_list node;
	enum reply_kind kind;
	union {
		struct {
			uint64_t hdr[sizeof(struct weft_rkey_info) / sizeof(uint64_t)];
			size_t hdr_length;
			unsigned int flags;
			struct iovec bytes; /* in small, or from malloc */
			char small[WEFT_ELEMENT_MAX];
		} kept;
		struct {
			struct weft_ctrl_msg hdr;
			size_t length;
			char further[FURTHER_BYTES];
		} applied;
		struct {
			uint32_t id, rts_id;
			size_t offset, end;
			struct weft_op *op;
			size_t count;
			struct weft_range ranges[WEFT_IOV_MAX];
		} stream;
	};
};

void weft_ctrl_pool_init(struct weft_pool *pool)
{
	weft_pool_init(pool, sizeof(struct reply), WEFT_POOL_NO_INDEX);
}

static struct reply *append(struct weft_peer *peer, enum reply_kind kind)
{
	struct reply *reply;

	if (peer->active->ctrl_count >= REPLIES_MAX) {
		weft_peer_reject(peer);
		return NULL;
	}
	reply = weft_peer_activate(peer) ? weft_pool_get(&peer->worker->ctrl) : NULL;
	if (!reply) {
		weft_peer_out_of_memory(peer);
		return NULL;
	}
	reply->kind = kind;
	peer->active->ctrl_count++;
	weft_list_add_tail(&peer->active->ctrl, &reply->node);
	weft_peer_add_backlog(peer);
	return reply;
}

static void release(struct weft_peer *peer, struct reply *reply)
{
	if (reply->kind == REPLY_KEPT) {
		peer->active->ctrl_bytes -= reply->kept.bytes.iov_len;
		if (reply->kept.bytes.iov_base != reply->kept.small)
			free(reply->kept.bytes.iov_base);
	} else if (reply->kind == REPLY_PAYLOAD) {
		reply->stream.op->is.streaming = false;
	}
	peer->active->ctrl_count--;
	weft_list_remove(&reply->node);
	weft_pool_put(&peer->worker->ctrl, reply);
}

static WEFT_COLD void keep(struct weft_peer *peer, const void *hdr, size_t hdr_length,
			   const struct iovec *bytes, unsigned int flags)
{
	struct reply *reply;
	void *copy;

	if (peer->active->ctrl_bytes + bytes->iov_len > WEFT_FETCH_WINDOW) {
		weft_peer_reject(peer);
		return;
	}
	reply = append(peer, REPLY_KEPT);
	if (!reply)
		return;
	memcpy(reply->kept.hdr, hdr, hdr_length);
	reply->kept.hdr_length = hdr_length;
	reply->kept.flags = flags;
	copy = bytes->iov_len > sizeof(reply->kept.small) ? weft_malloc(bytes->iov_len) :
							    reply->kept.small;
	reply->kept.bytes = (struct iovec){ copy, bytes->iov_len };
	peer->active->ctrl_bytes += bytes->iov_len;
	if (copy)
		weft_iov_gather(copy, bytes, 1);
	else
		weft_peer_out_of_memory(peer);
	/* Outside a pass, nobody may be about to send it. */
	weft_progress_wake(&peer->worker->links);
}

static inline struct weft_ctrl_msg reply_hdr(uint32_t id, unsigned int flags,
					     enum weft_status status, size_t offset)
{
	return (struct weft_ctrl_msg){ .hdr = { .type = WEFT_TYPE_REPLY,
						.flags = (uint8_t)flags,
						.status = (uint8_t)status,
						.id = id },
				       .value = offset };
}

static bool send_applied(struct weft_peer *peer, struct reply *reply)
{
	struct iovec further = { reply->applied.further, reply->applied.length };

	return weft_peer_send(peer, &reply->applied.hdr, sizeof(reply->applied.hdr), &further,
			      further.iov_len != 0, further.iov_len, 0);
}

/* Sends what waited only for company. Returns whether nothing is left to wait behind. */
static bool make_way(struct weft_peer *peer)
{
	struct reply *reply;

	while ((reply = weft_list_first(&peer->active->ctrl, struct reply, node))) {
		if (reply->kind != REPLY_APPLIED || !send_applied(peer, reply))
			return false;
		release(peer, reply);
	}
	return true;
}

static inline void send_or_keep(struct weft_peer *peer, const void *hdr, size_t hdr_length,
				const void *bytes, size_t length, unsigned int flags)
{
	struct iovec piece = { (void *)bytes, length };

	if (unlikely((!weft_list_empty(&peer->active->ctrl) && !make_way(peer)) ||
		     !weft_peer_send(peer, hdr, hdr_length, &piece, length != 0, length, flags)))
		keep(peer, hdr, hdr_length, &piece, flags);
}

void weft_ctrl_send(struct weft_peer *peer, const void *hdr, size_t length, unsigned int flags)
{
	send_or_keep(peer, hdr, length, NULL, 0, flags);
}

void weft_reply(struct weft_peer *peer, uint32_t id, unsigned int flags, enum weft_status status,
		size_t offset, const void *bytes, size_t length)
{
	struct weft_ctrl_msg hdr = reply_hdr(id, flags, status, offset);

	send_or_keep(peer, &hdr, sizeof(hdr), bytes, length, 0);
}

WEFT_INLINE void add_applied(struct weft_peer *peer, uint32_t id, unsigned int flags, uint64_t word)
{
	size_t size = sizeof(id) + (flags & WEFT_WORDS ? sizeof(word) : 0);
	struct weft_list *ctrl = &peer->active->ctrl;
	struct reply *reply = weft_container(ctrl->prev, struct reply, node);
	char *end;

	if (weft_list_empty(ctrl) || reply->kind != REPLY_APPLIED ||
	    reply->applied.hdr.hdr.flags != flags || reply->applied.length + size > FURTHER_BYTES) {
		reply = append(peer, REPLY_APPLIED);
		if (!reply)
			return;
		reply->applied.hdr = reply_hdr(id, flags, WEFT_OK, word);
		reply->applied.length = 0;
		return;
	}
	end = reply->applied.further + reply->applied.length;
	memcpy(end, &id, sizeof(id));
	memcpy(end + sizeof(id), &word, size - sizeof(id));
	reply->applied.length += size;
	reply->applied.hdr.hdr.count++;
	weft_count(&peer->worker->stats, replies_shared);
}

void weft_reply_applied(struct weft_peer *peer, uint32_t id)
{
	add_applied(peer, id, WEFT_LAST, 0);
}

void weft_reply_word(struct weft_peer *peer, uint32_t id, uint64_t word)
{
	add_applied(peer, id, WEFT_LAST | WEFT_WORDS, word);
}

/* Sends the stream's next fragment out of iov, or the failure that ends it. */
static enum weft_step send_fragment(struct weft_peer *peer, struct reply *reply,
				    const struct iovec *iov, size_t length, enum weft_status status,
				    unsigned int flags)
{
	bool last = status || reply->stream.offset + length == reply->stream.end;
	struct weft_ctrl_msg hdr =
		reply_hdr(reply->stream.id, last ? WEFT_LAST : 0, status, reply->stream.offset);
	struct iovec pieces[WEFT_IOV_MAX];

	if (status)
		length = 0;
	if (!last || peer->active->ctrl_count > 1)
		flags |= WEFT_MORE;
	if (!weft_peer_send(peer, &hdr, sizeof(hdr), pieces,
			    weft_iov_slice(pieces, iov, reply->stream.offset, length), length,
			    flags))
		return WEFT_STEP_BLOCKED;
	if (flags & WEFT_ZCOPY)
		weft_op_mark(reply->stream.op);
	reply->stream.offset += length;
	return last ? WEFT_STEP_DONE : WEFT_STEP_YIELD;
}

static enum weft_step send_ranges(struct weft_peer *peer, struct reply *reply, size_t length)
{
	struct weft_target target;
	enum weft_status status;
	enum weft_step result;
	bool borrows;

	status = weft_target_find(&target, peer->ep, reply->stream.ranges, reply->stream.count,
				  weft_access_needed(WEFT_OP_READ, 0));
	/* Whoever counts a read may reuse the memory at once. */
	borrows = !status && !target.sparse && !peer->ep->counters[WEFT_EVENT_REMOTE_READ];
	if (!status && target.sparse)
		status = weft_target_stage(&target, reply->stream.offset, length);
	result = send_fragment(peer, reply, target.iov, length, status,
			       borrows ? WEFT_ZCOPY_REVOCABLE : 0);
	if (result == WEFT_STEP_DONE && !status)
		weft_count_event(peer->ep, WEFT_EVENT_REMOTE_READ, 0, false);
	return result;
}

/* It is gone only if the peer has answered the RTS too soon. */
static enum weft_step send_held(struct weft_peer *peer, struct reply *reply, size_t length)
{
	struct weft_held *held = weft_map_get(&peer->active->held, reply->stream.rts_id);

	if (held && reply->stream.end <= held->length)
		return send_fragment(peer, reply, &(struct iovec){ held->bytes, held->length },
				     length, WEFT_OK, 0);
	weft_peer_reject(peer);
	return WEFT_STEP_BLOCKED;
}

/* The RTS may have ended while this waited, and a later one have left under its id. */
static bool is_stale_cancel(struct weft_peer *peer, const struct reply *reply)
{
	const struct weft_op *op;
	struct weft_hdr hdr;

	memcpy(&hdr, reply->kept.hdr, sizeof(hdr));
	if (hdr.type != WEFT_TYPE_CANCEL || hdr.flags & WEFT_REVOKED)
		return false;
	op = weft_op_find(peer, hdr.id);
	return !op || (!op->is.cancelling && !op->is.abandoned);
}

static enum weft_step send_next(struct weft_peer *peer, struct reply *reply)
{
	size_t length;

	if (reply->kind == REPLY_APPLIED)
		return send_applied(peer, reply) ? WEFT_STEP_DONE : WEFT_STEP_BLOCKED;
	if (reply->kind == REPLY_KEPT && is_stale_cancel(peer, reply))
		return WEFT_STEP_DONE;
	if (reply->kind == REPLY_KEPT) {
		length = reply->kept.bytes.iov_len;
		return weft_peer_send(peer, reply->kept.hdr, reply->kept.hdr_length,
				      &reply->kept.bytes, length != 0, length, reply->kept.flags) ?
			       WEFT_STEP_DONE :
			       WEFT_STEP_BLOCKED;
	}
	length = weft_min(reply->stream.end - reply->stream.offset,
			  weft_channel_max_payload(&peer->channel));
	if (reply->kind == REPLY_RANGES)
		return send_ranges(peer, reply, length);
	if (reply->kind == REPLY_HELD)
		return send_held(peer, reply, length);
	/* A send ends only once it is received. */
	return send_fragment(peer, reply, reply->stream.op->request.source.iov, length, WEFT_OK,
			     WEFT_ZCOPY);
}

bool weft_ctrl_drain(struct weft_peer *peer)
{
	struct reply *reply;
	bool moved = false;
	int burst = 0;

	while (peer->channel.up && burst < WEFT_BURST &&
	       (reply = weft_list_first(&peer->active->ctrl, struct reply, node))) {
		enum weft_step result = send_next(peer, reply);

		if (result == WEFT_STEP_BLOCKED)
			break;
		moved = true;
		if (result == WEFT_STEP_DONE)
			release(peer, reply);
		else
			burst++;
	}
	return moved;
}

static struct reply *append_stream(struct weft_peer *peer, enum reply_kind kind, uint32_t id,
				   size_t offset, size_t end)
{
	struct reply *reply = append(peer, kind);

	if (reply) {
		reply->stream.id = id;
		reply->stream.offset = offset;
		reply->stream.end = end;
	}
	return reply;
}

void weft_reply_ranges(struct weft_peer *peer, uint32_t id, const struct weft_range *ranges,
		       size_t count, size_t offset)
{
	struct reply *reply = append_stream(peer, REPLY_RANGES, id, offset, 0);

	if (!reply)
		return;
	reply->stream.count = count;
	for (size_t i = 0; i < count; i++) {
		reply->stream.ranges[i] = ranges[i];
		reply->stream.end += ranges[i].length;
	}
}

void weft_reply_payload(struct weft_peer *peer, uint32_t id, struct weft_op *op, size_t offset,
			size_t end)
{
	struct reply *reply = append_stream(peer, REPLY_PAYLOAD, id, offset, end);

	if (!reply)
		return;
	reply->stream.op = op;
	op->is.streaming = true;
}

void weft_reply_held(struct weft_peer *peer, uint32_t id, uint32_t rts_id, size_t offset,
		     size_t end)
{
	struct reply *reply = append_stream(peer, REPLY_HELD, id, offset, end);

	if (reply)
		reply->stream.rts_id = rts_id;
}

void weft_ctrl_drop(struct weft_peer *peer)
{
	struct reply *reply;

	while ((reply = weft_list_pop(&peer->active->ctrl, struct reply, node)))
		release(peer, reply);
}
