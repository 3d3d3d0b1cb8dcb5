/* The initiator's side of RMA and atomics by active message. */
#include <float.h>
#include <weft/base/iov.h>
#include "proto/msg/held.h"
#include "proto/rma/rkey_export.h"
#include "schedule.h"

/* Returns its length. */
static inline size_t build_hdr(struct weft_access_hdr *hdr, const struct weft_op *op,
			       unsigned int flags, size_t length)
{
	const struct weft_request *request = &op->request;
	bool atomic = weft_opcode_is_atomic(request->opcode);
	uint64_t *tail = hdr->tail;

	for (size_t i = 0; i < request->range_count; i++) {
		*tail++ = request->range[i].address;
		*tail++ = request->range[i].length;
		*tail++ = request->range[i].key;
	}
	if (flags & WEFT_LAST && request->flags & FI_REMOTE_CQ_DATA) {
		flags |= WEFT_HAS_DATA;
		*tail++ = request->data;
	}
	/* It has no payload to tell the fragment's length by. */
	if (atomic && request->op == FI_ATOMIC_READ)
		*tail++ = length;
	hdr->access = (struct weft_access){
		.hdr = { .type = (uint8_t)request->opcode,
			 .flags = (uint8_t)flags,
			 .count = (uint8_t)request->range_count,
			 .status = atomic ? LDBL_MANT_DIG : 0,
			 .id = op->id },
		.offset_low = (uint32_t)op->sent,
		.offset_high = (uint16_t)(op->sent >> 32),
		.datatype = atomic ? request->datatype : 0,
		.op = atomic ? request->op : 0,
	};
	return (size_t)((char *)tail - (char *)hdr);
}

static inline unsigned int link_flags(const struct weft_op *op, bool last, bool asks)
{
	unsigned int flags = op->request.flags & FI_INJECT ? 0 : WEFT_ZCOPY;

	if (asks)
		return flags | WEFT_URGENT;
	return last ? flags : flags | WEFT_MORE;
}

static inline bool send_fragment(struct weft_op *op, size_t length)
{
	const struct weft_request *request = &op->request;
	unsigned int flags = op->sent + length == request->length ? WEFT_LAST : 0;
	struct iovec pieces[WEFT_PIECES_MAX];
	struct weft_remote_mr *mr = NULL;
	struct weft_access_hdr hdr;
	size_t count = 0, payload = 0;
	unsigned int wants = 0;

	if (flags && op->peer->active->unfinished == 1)
		flags |= WEFT_ALONE;
	if (request->source.count) {
		count = weft_iov_slice(pieces, request->source.iov, op->sent, length);
		payload = length;
	}
	if (request->compare.count) {
		count += weft_iov_slice(pieces + count, request->compare.iov, op->sent, length);
		payload += length;
	}
	if (weft_peer_uses_rkeys(op->peer) && !op->sent)
		wants = weft_rkey_wanted(op, &mr);

	if (!weft_peer_send(op->peer, &hdr, build_hdr(&hdr, op, flags | wants, length), pieces,
			    count, payload, link_flags(op, flags, wants & WEFT_WANT_RKEY)))
		return false;
	weft_op_mark(op);
	if (wants)
		weft_rkey_asked(mr, wants);
	return true;
}

enum weft_step weft_am_emit(struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	struct weft_peer *peer = op->peer;
	size_t most = weft_channel_max_payload(&peer->channel);
	bool fetches = weft_opcode_fetches(request->opcode);

	/* Halves and wholes of every link's payload hold whole elements. */
	if (request->opcode == WEFT_OP_READ)
		most = SIZE_MAX;
	else if (request->opcode == WEFT_OP_COMPARE)
		most /= 2;

	for (int burst = 0; burst < WEFT_BURST; burst++) {
		size_t length = weft_min(request->length - op->sent, most);

		if (fetches && peer->active->fetching + length > WEFT_FETCH_WINDOW)
			return WEFT_STEP_BLOCKED;
		if (!send_fragment(op, length))
			return WEFT_STEP_BLOCKED;
		op->sent += length;
		peer->active->fetching += fetches ? length : 0;
		if (op->sent == request->length)
			return weft_op_leave(op);
	}
	return WEFT_STEP_YIELD;
}

/*
 * A fetch's replies come while it is still being sent. After a failure they bring no bytes, and
 * only their offsets move on, which frees the window.
 */
static bool take_result(struct weft_op *op, const struct weft_ctrl_msg *reply, const void *bytes,
			size_t length)
{
	struct weft_request *request = &op->request;

	if (reply->value < op->received || !weft_within(reply->value, length, 0, op->sent) ||
	    (length && !request->result.count))
		return false;
	if (reply->value != op->received && !reply->hdr.status)
		return false;
	weft_iov_scatter(request->result.iov, reply->value, bytes, length);
	if (weft_opcode_fetches(request->opcode))
		op->peer->active->fetching -= reply->value + length - op->received;
	op->received = reply->value + length;
	return true;
}

static bool may_end(const struct weft_op *op, enum weft_status status)
{
	const struct weft_request *request = &op->request;

	if (!op->is.left || op->is.streaming || !weft_op_is_released(op))
		return false;
	if (weft_opcode_fetches(request->opcode) || (request->opcode == WEFT_OP_READ && !status))
		return op->received == request->length;
	return true;
}

/* A send behind a fence has two answers, which come in either order. */
static void take_either(struct weft_op *op, const struct weft_hdr *reply)
{
	if (reply->flags & WEFT_LAST) {
		op->is.answered = true;
		weft_op_stop_cancelling(op);
		if (reply->status)
			weft_op_abandon(op, weft_error_of(reply->status));
		return;
	}
	op->is.after_matches = false;
	if (op->is.answered)
		weft_op_finish(op, WEFT_SUCCESS);
}

static WEFT_NOINLINE void take_reply(struct weft_peer *peer, struct weft_ctrl_msg reply,
				     const char *bytes, size_t length)
{
	struct weft_op *op = weft_op_find(peer, reply.hdr.id);
	bool last = reply.hdr.flags & WEFT_LAST;

	if (!op && last && weft_held_finish(peer, reply.hdr.id))
		return;
	if (unlikely(!op || reply.hdr.status >= WEFT_STATUSES ||
		     !take_result(op, &reply, bytes, length) ||
		     (last && !may_end(op, reply.hdr.status)))) {
		weft_peer_reject(peer);
		return;
	}
	if (last)
		weft_peer_confirm(peer, op->sends_before);
	if (unlikely(op->is.after_matches))
		take_either(op, &reply.hdr);
	else if (last)
		weft_op_finish(op, weft_error_of(reply.hdr.status));
}

/* The one, successful reply to an operation. */
WEFT_INLINE void take_whole(struct weft_peer *peer, uint32_t id, const char *bytes, size_t length)
{
	struct weft_op *op = weft_pool_at(&peer->worker->ops, id);

	if (unlikely(!weft_op_awaits(op, peer) || !op->is.fast || op->received ||
		     length != (op->request.result.count ? op->request.length : 0))) {
		take_reply(peer, (struct weft_ctrl_msg){ .hdr = { .flags = WEFT_LAST, .id = id } },
			   bytes, length);
		return;
	}
	if (length)
		weft_copy(op->request.result.iov->iov_base, bytes, length);
	if (weft_opcode_fetches(op->request.opcode))
		peer->active->fetching -= length;
	weft_peer_confirm(peer, op->sends_before);
	weft_op_succeed(op, peer, WEFT_PATH_AM, op->request.opcode);
}

/* The same for what is most likely an atomic that has fetched a word. */
WEFT_INLINE void take_word(struct weft_peer *peer, uint32_t id, const char *word)
{
	struct weft_op *op = weft_pool_at(&peer->worker->ops, id);

	if (unlikely(!weft_op_awaits(op, peer) || !op->is.fast || op->received ||
		     !weft_opcode_fetches(op->request.opcode))) {
		take_reply(peer, (struct weft_ctrl_msg){ .hdr = { .flags = WEFT_LAST, .id = id } },
			   word, sizeof(uint64_t));
		return;
	}
	memcpy(op->request.result.iov->iov_base, word, sizeof(uint64_t));
	peer->active->fetching -= sizeof(uint64_t);
	weft_peer_confirm(peer, op->sends_before);
	weft_op_succeed(op, peer, WEFT_PATH_AM, WEFT_OP_FETCH);
}

/* One reply for several operations, whose results are each of that size. */
WEFT_INLINE void take_several(struct weft_peer *peer, struct weft_ctrl_msg reply,
			      const char *further, size_t length, size_t size)
{
	const char *result = (const char *)&reply.value, *end = further + length;
	uint32_t id = reply.hdr.id;

	if (unlikely(reply.hdr.status || length != reply.hdr.count * (sizeof(id) + size))) {
		weft_peer_reject(peer);
		return;
	}
	for (;; further += sizeof(id) + size) {
		if (size)
			take_word(peer, id, result);
		else
			take_whole(peer, id, NULL, 0);
		if (further == end || unlikely(peer->channel.error))
			return;
		weft_read_once(&id, further, sizeof(id));
		result = further + sizeof(id);
	}
}

static WEFT_NOINLINE void take_shared(struct weft_peer *peer, struct weft_ctrl_msg reply,
				      const char *further, size_t length)
{
	if (reply.hdr.flags & WEFT_WORDS)
		take_several(peer, reply, further, length, sizeof(uint64_t));
	else
		take_several(peer, reply, further, length, 0);
}

void weft_reply_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_ctrl_msg reply = weft_ctrl_msg_in(message);
	const char *bytes = (const char *)message + sizeof(reply);

	length -= sizeof(reply);
	if (reply.hdr.count || reply.hdr.flags & WEFT_WORDS)
		take_shared(peer, reply, bytes, length);
	else if (likely(reply.hdr.flags & WEFT_LAST && !reply.hdr.status && !reply.value))
		take_whole(peer, reply.hdr.id, bytes, length);
	else
		take_reply(peer, reply, bytes, length);
}
