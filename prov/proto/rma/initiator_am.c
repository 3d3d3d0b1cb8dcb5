#include "initiator_am.h"

/* Returns its length. */
static inline size_t build_hdr(struct weft_access_hdr *hdr, const struct weft_op *op,
			       unsigned int flags, size_t length)
{
	const struct weft_request *request = &op->request;
	uint64_t *tail = hdr->tail;

	for (size_t i = 0; i < request->range_count; i++) {
		*tail++ = request->range[i].address;
		*tail++ = request->range[i].length;
		*tail++ = request->range[i].key;
	}
	flags |= op->is.piece ? WEFT_PIECE : 0;
	if (flags & WEFT_LAST && request->flags & FI_REMOTE_CQ_DATA) {
		flags |= WEFT_HAS_DATA;
		*tail++ = request->data;
	}
	/* It has no payload to tell the fragment's length by. */
	if (weft_opcode_is_atomic(request->opcode) && request->op == FI_ATOMIC_READ)
		*tail++ = length;
	hdr->access = weft_am_access(weft_access_attr_of(request), request->range_count, op->id,
				     op->sent, flags, op->peer->active->unfinished - 1);
	return (size_t)((char *)tail - (char *)hdr);
}

static inline unsigned int link_flags(const struct weft_op *op, bool last, bool asks)
{
	unsigned int flags = op->request.flags & FI_INJECT ? 0 : WEFT_ZCOPY;

	if (asks)
		return flags | WEFT_URGENT;
	return last ? flags : flags | WEFT_MORE;
}

static inline unsigned int rkey_wanted(struct weft_op *op, struct weft_remote_mr **mr)
{
	struct weft_access_attr access = weft_access_attr_of(&op->request);
	struct weft_peer *peer = op->peer;
	struct weft_choice choice = { 0 };
	unsigned int caps = weft_channel_caps(&peer->channel);

	if (access.contiguous)
		*mr = choice.mr = weft_rkey_cache_add(peer, access.range.key);
	return choice.mr ? weft_rkey_wanted(peer, caps, &choice, access) : 0;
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

	if (request->source.count) {
		count = weft_buffers_slice(pieces, &request->source, op->sent, length);
		payload = length;
	}
	if (request->compare.count) {
		count += weft_buffers_slice(pieces + count, &request->compare, op->sent, length);
		payload += length;
	}
	if (weft_channel_caps(&op->peer->channel) & WEFT_RKEY_CAPS && !op->sent)
		wants = rkey_wanted(op, &mr);

	if (!weft_peer_send(op->peer, &hdr, build_hdr(&hdr, op, flags | wants, length), pieces,
			    count, payload, link_flags(op, flags, wants & WEFT_WANT_RKEY)))
		return false;
	weft_op_mark(op);
	if (wants) {
		mr->asking |= !!(wants & WEFT_WANT_RKEY);
		mr->loan_asked |= !!(wants & WEFT_WANT_LOAN);
	}
	return true;
}

void weft_op_notify_target(struct weft_op *op)
{
	op->is.rma.placed = op->is.am_only = true;
	op->is.left = false;
	op->received = op->request.result.count ? op->sent : 0;
	weft_list_move_tail(&op->peer->active->retry, &op->node);
	weft_peer_add_backlog(op->peer);
}

enum weft_step weft_am_emit(struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	struct weft_peer *peer = op->peer;
	size_t most = weft_channel_max_payload(&peer->channel);

	/* The results may come back over another link. */
	if (weft_opcode_fetches(request->opcode))
		most = weft_channel_safe_payload(&peer->channel);
	/* Halves and wholes of every link's payload hold whole elements. */
	if (request->opcode == WEFT_OP_READ)
		most = SIZE_MAX;
	else if (request->opcode == WEFT_OP_COMPARE)
		most /= 2;

	for (int burst = 0; burst < WEFT_BURST; burst++) {
		size_t length = weft_min(request->length - op->sent, most);
		size_t fetched = weft_am_fetched(request->opcode, length);

		if (!weft_am_has_window(peer, fetched) || !send_fragment(op, length))
			return WEFT_STEP_BLOCKED;
		op->sent += length;
		peer->active->fetching += fetched;
		if (op->sent == request->length)
			return weft_op_leave(op);
	}
	return WEFT_STEP_YIELD;
}
