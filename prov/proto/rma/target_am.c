#include <float.h>
#include <weft/base/iov.h>
#include "proto/core/ctrl_queue.h"
#include "postpone.h"
#include "rkey_export.h"
#include "target.h"
#include "target_am.h"

struct fragment {
	struct weft_hdr hdr;
	enum weft_opcode opcode;
	struct weft_range ranges[WEFT_IOV_MAX];
	const uint64_t *data; /* or NULL */
	const char *payload;
	size_t offset, length; /* within the operation */
	struct weft_update update;
};

static inline bool decode_atomic(struct fragment *fragment, const struct weft_access *access)
{
	struct weft_update *update = &fragment->update;
	size_t misaligned = fragment->offset;

	*update = weft_update_for(fragment->opcode, access->datatype, access->op);
	if (!update->kernel)
		return false;
	if (access->op == FI_ATOMIC_READ) {
		if (fragment->length != sizeof(uint64_t))
			return false;
		weft_read_once(&fragment->length, fragment->payload, sizeof(uint64_t));
	} else {
		update->operand = fragment->payload;
	}
	if (fragment->opcode == WEFT_OP_COMPARE) {
		if (fragment->length % 2)
			return false;
		fragment->length /= 2;
		update->compare = fragment->payload + fragment->length;
	}

	/* Sizes are powers of two. */
	misaligned |= fragment->length;
	for (size_t i = 0; i < fragment->hdr.count; i++)
		misaligned |= fragment->ranges[i].length;
	return !(misaligned & (update->size - 1));
}

/*
 * A fetch's results go back in one message, so a fragment is no longer than the link's payload. Any
 * other may have been sent for another link.
 */
static inline bool decode(struct fragment *fragment, const void *message, size_t length,
			  size_t max_payload)
{
	const struct weft_range *ranges = (const void *)((const struct weft_access *)message + 1);
	struct weft_access access;
	const struct weft_hdr *hdr = &access.hdr;
	size_t hdr_length, total = 0;
	bool has_data;

	weft_read_once(&access, message, sizeof(access));
	has_data = hdr->flags & WEFT_HAS_DATA;
	hdr_length = sizeof(access) + hdr->count * sizeof(*ranges) + has_data * sizeof(uint64_t);
	if (hdr->type > WEFT_OP_COMPARE || !hdr->count || hdr->count > WEFT_IOV_MAX ||
	    length < hdr_length || (hdr->flags & WEFT_PIECE && hdr->type > WEFT_OP_READ))
		return false;
	fragment->hdr = *hdr;
	fragment->opcode = hdr->type;
	fragment->data = has_data ? (const uint64_t *)(ranges + hdr->count) : NULL;
	fragment->payload = (const char *)message + hdr_length;
	fragment->offset = weft_access_offset(&access);
	fragment->length = length - hdr_length;
	for (size_t i = 0; i < hdr->count; i++) {
		weft_read_once(&fragment->ranges[i], &ranges[i], sizeof(*ranges));
		if (fragment->ranges[i].length > WEFT_TRANSFER_MAX)
			return false;
		total += fragment->ranges[i].length;
	}
	if (weft_opcode_is_atomic(fragment->opcode) && !decode_atomic(fragment, &access))
		return false;
	return (!weft_opcode_fetches(fragment->opcode) || fragment->length <= max_payload) &&
	       weft_within(fragment->offset, fragment->length, 0, total);
}

static inline enum weft_status update(struct weft_target *target, struct fragment *fragment)
{
	uint8_t datatype = fragment->update.datatype;
	enum weft_status status;

	if (unlikely(fragment->hdr.status != LDBL_MANT_DIG) &&
	    (datatype == FI_LONG_DOUBLE || datatype == FI_LONG_DOUBLE_COMPLEX))
		return WEFT_OTHER_FLOATS;
	if (weft_opcode_fetches(fragment->opcode)) {
		fragment->update.result = weft_target_results(target->worker);
		if (unlikely(!fragment->update.result))
			return WEFT_NO_MEMORY;
	}
	status =
		weft_target_latch(target, fragment->update.size, fragment->offset, fragment->length) ?:
			weft_target_update(target, &fragment->update, fragment->offset,
					   fragment->length);
	weft_target_unlatch(target);
	return status;
}

/* Nothing but the application's reading holds these back, so they need a limit of their own. */
static inline bool reserve_entry(struct weft_cq_producer *cq)
{
	return (!cq->ring || weft_cq_ring_length(cq->ring) < WEFT_RX_SIZE_MAX) &&
	       weft_cq_reserve(cq);
}

static inline enum weft_status apply(struct weft_peer *peer, struct fragment *fragment)
{
	struct weft_cq_producer *cq = &peer->ep->cqs[WEFT_RX];
	bool atomic = weft_opcode_is_atomic(fragment->opcode);
	uint64_t access = weft_access_needed(fragment->opcode, atomic ? fragment->update.op : 0);
	struct weft_target target;
	enum weft_status status;

	status = weft_target_find(&target, peer->ep, fragment->ranges, fragment->hdr.count, access);
	if (unlikely(status))
		return status;
	if (fragment->data && !reserve_entry(cq))
		return WEFT_NO_MEMORY;

	if (atomic)
		status = update(&target, fragment);
	else
		status = weft_target_write(&target, fragment->offset, fragment->payload,
					   fragment->length);

	if (likely(!status) && (fragment->hdr.flags & (WEFT_LAST | WEFT_PIECE)) == WEFT_LAST)
		weft_target_report(&target, peer, fragment->opcode, access, fragment->data);
	else if (fragment->data)
		weft_cq_unreserve(cq);
	return status;
}

/* The ranges are checked afresh for each fragment, since their regions may close meanwhile. */
static enum weft_step stream_ranges(struct weft_peer *peer, struct weft_stream *stream,
				    size_t length)
{
	struct weft_target target;
	enum weft_status status = weft_target_find(&target, peer->ep, stream->ranges, stream->count,
						   weft_access_needed(WEFT_OP_READ, 0));
	/* Whoever counts a read may reuse the memory at once. */
	bool zcopy = !status && !target.sparse && !peer->ep->counters[WEFT_EVENT_REMOTE_READ];
	enum weft_step step;

	if (!status && target.sparse)
		status = weft_target_stage(&target, stream->offset, length);
	step = weft_stream_send(peer, stream, &target.buffers, length, status,
				zcopy ? WEFT_ZCOPY_REVOCABLE : 0);
	if (step == WEFT_STEP_DONE && !status && !stream->piece)
		weft_target_count(peer->ep, WEFT_OP_READ);
	return step;
}

static void start_read(struct weft_peer *peer, const struct fragment *fragment)
{
	struct weft_stream *stream =
		weft_stream_open(peer, fragment->hdr.id, fragment->offset, 0, stream_ranges);

	if (!stream)
		return;
	stream->piece = fragment->hdr.flags & WEFT_PIECE;
	stream->count = fragment->hdr.count;
	for (size_t i = 0; i < stream->count; i++) {
		stream->ranges[i] = fragment->ranges[i];
		stream->end += fragment->ranges[i].length;
	}
}

/* Once a fragment has failed, the rest must not reach a new region with the same key. */
static void note_status(struct weft_peer *peer, enum weft_status status)
{
	if (likely(status == peer->active->rma.inbound_status))
		return;
	if (weft_peer_activate(peer))
		peer->active->rma.inbound_status = status;
	else
		weft_peer_out_of_memory(peer);
}

static inline bool atomics_await_a_call(const struct weft_worker *worker)
{
	return unlikely(weft_progress_in_service(&worker->links)) && worker->md->atomics_in_calls;
}

static WEFT_NOINLINE void serve_fragment(struct weft_peer *peer, const void *message, size_t length)
{
	struct fragment fragment;
	const struct weft_hdr *hdr = &fragment.hdr;
	enum weft_status status;
	unsigned int last;

	if (unlikely(!decode(&fragment, message, length,
			     weft_channel_max_payload(&peer->channel)))) {
		weft_peer_reject(peer);
		return;
	}
	last = hdr->flags & WEFT_LAST;
	if (unlikely(hdr->flags & (WEFT_WANT_RKEY | WEFT_WANT_LOAN)))
		weft_rkey_export(peer, fragment.ranges->key, fragment.opcode, hdr->flags);
	if (fragment.opcode == WEFT_OP_READ) {
		start_read(peer, &fragment);
		return;
	}
	if (fragment.opcode != WEFT_OP_WRITE && atomics_await_a_call(weft_worker_of(peer)) &&
	    weft_postpone(peer, message, length)) {
		weft_progress_tick_on_poll(&weft_worker_of(peer)->links);
		return;
	}

	status = peer->active->rma.inbound_status ?: apply(peer, &fragment);
	if (unlikely(status == WEFT_LATCHED)) {
		if (weft_postpone(peer, message, length))
			return;
		status = WEFT_ARBITER_FAILED;
	}
	if (unlikely(status == WEFT_ARBITER_FAILED))
		weft_postponed_fail(peer);
	note_status(peer, last ? WEFT_OK : status);
	if (!weft_opcode_fetches(fragment.opcode)) {
		if (last && likely(!status))
			weft_reply_modified(peer, hdr);
		else if (last)
			weft_reply_done(peer, hdr->id, status);
	} else if (likely(!status)) {
		weft_reply(peer, hdr->id, last, status, fragment.offset,
			   weft_worker_of(peer)->rma.results, fragment.length);
	} else {
		weft_reply(peer, hdr->id, last, status, fragment.offset + fragment.length, NULL, 0);
	}
}

WEFT_INLINE bool serve_word(struct weft_peer *peer, const struct weft_small_access *request,
			    enum weft_opcode opcode, const char *payload, size_t length)
{
	struct weft_word_update update = { .swap = opcode == WEFT_OP_COMPARE };
	const struct weft_access *access = &request->access;
	struct weft_word_result result;
	struct weft_resolved resolved;

	if (!weft_is_word_op((enum weft_atomic_family)(opcode - WEFT_OP_ATOMIC), access->datatype,
			     access->op) ||
	    request->range.length != sizeof(uint64_t) ||
	    length != (1 + update.swap) * sizeof(uint64_t) ||
	    atomics_await_a_call(weft_worker_of(peer)))
		return false;
	resolved = weft_resolve_small(peer, &request->range, weft_access_needed(opcode, FI_SUM));
	if (unlikely(!resolved.region))
		return false;
	memcpy(&update.operand, payload, sizeof(uint64_t));
	if (update.swap)
		memcpy(&update.compare, payload + sizeof(uint64_t), sizeof(uint64_t));
	result = weft_resolved_update(resolved, update);
	if (unlikely(!result.applied))
		return false;
	weft_resolved_count(resolved, peer->ep, opcode);
	if (opcode == WEFT_OP_ATOMIC)
		weft_reply_modified(peer, &access->hdr);
	else if (!(access->hdr.flags & WEFT_ALONE) ||
		 !weft_reply_now(peer, access->hdr.id, &result.old, sizeof(result.old)))
		weft_reply_word(peer, access->hdr.id, result.old);
	return true;
}

static inline bool serve_write(struct weft_peer *peer, const struct weft_small_access *request,
			       const char *payload, size_t length)
{
	struct weft_resolved resolved =
		weft_resolve_small(peer, &request->range, weft_access_needed(WEFT_OP_WRITE, 0));

	if (unlikely(!resolved.region || length != request->range.length))
		return false;
	weft_host_copy(resolved.bytes, payload, length);
	weft_resolved_count(resolved, peer->ep, WEFT_OP_WRITE);
	weft_reply_modified(peer, &request->access.hdr);
	return true;
}

/* One that cannot be answered now is not copied, but read when its turn comes. */
static inline bool serve_read(struct weft_peer *peer, const struct weft_small_access *request,
			      size_t length)
{
	struct weft_resolved resolved =
		weft_resolve_small(peer, &request->range, weft_access_needed(WEFT_OP_READ, 0));

	if (unlikely(!resolved.region || length || request->range.length > WEFT_SMALL_MAX ||
		     !weft_reply_now(peer, request->access.hdr.id, resolved.bytes,
				     request->range.length)))
		return false;
	weft_resolved_count(resolved, peer->ep, WEFT_OP_READ);
	return true;
}

/*
 * The fast path for a whole access in one message. False, with nothing done, for all that is
 * unusual.
 */
WEFT_INLINE bool serve_small(struct weft_peer *peer, const void *message, size_t length)
{
	const char *payload = (const char *)message + sizeof(struct weft_small_access);
	struct weft_small_access request;
	const struct weft_hdr *hdr = &request.access.hdr;

	if (unlikely(length - sizeof(request) > WEFT_SMALL_MAX))
		return false;
	weft_read_once(&request, message, sizeof(request));
	length -= sizeof(request);
	if (unlikely((hdr->flags & ~WEFT_ALONE) != WEFT_LAST || hdr->count != 1 ||
		     request.access.offset_low || request.access.offset_high ||
		     peer->active->rma.inbound_status))
		return false;
	switch (hdr->type) {
	case WEFT_OP_WRITE:
		return serve_write(peer, &request, payload, length);
	case WEFT_OP_READ:
		return serve_read(peer, &request, length);
	case WEFT_OP_ATOMIC:
		return serve_word(peer, &request, WEFT_OP_ATOMIC, payload, length);
	case WEFT_OP_FETCH:
		return serve_word(peer, &request, WEFT_OP_FETCH, payload, length);
	case WEFT_OP_COMPARE:
		return serve_word(peer, &request, WEFT_OP_COMPARE, payload, length);
	default:
		return false;
	}
}

void weft_access_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	if (unlikely(weft_no_fast_path) || !serve_small(peer, message, length))
		serve_fragment(peer, message, length);
}

/*
 * A fragment with completion data is applied only if its entry has room. A link that met a hole could
 * not go on with its stream.
 */
bool weft_write_in_place(struct weft_peer *peer, const struct weft_access *access, size_t length,
			 struct weft_recv_iov *place)
{
	const struct weft_range *ranges = (const void *)(access + 1);
	size_t count = access->hdr.count, offset = weft_access_offset(access), total = 0;
	struct weft_target target;

	if (peer->active->rma.inbound_status || access->hdr.flags & WEFT_HAS_DATA ||
	    count > WEFT_IOV_MAX)
		return false;
	for (size_t i = 0; i < count; i++) {
		if (ranges[i].length > WEFT_TRANSFER_MAX)
			return false;
		total += ranges[i].length;
	}
	place->hdr_length = sizeof(*access) + count * sizeof(*ranges);
	length -= place->hdr_length;
	/* The offset of what is left must fit the header. */
	if (!weft_within(offset, length, 0, weft_min(total, WEFT_TRANSFER_MAX - 1)) ||
	    weft_target_find(&target, peer->ep, ranges, count,
			     weft_access_needed(WEFT_OP_WRITE, 0)) ||
	    target.sparse)
		return false;
	place->count = weft_buffers_slice(place->pieces, &target.buffers, offset, length);
	return true;
}
