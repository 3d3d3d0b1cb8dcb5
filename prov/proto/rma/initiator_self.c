#include <weft/base/iov.h>
#include "proto/core/op.h"
#include "initiator_self.h"

static enum weft_status transfer(const struct weft_target *target, const struct weft_buffers *local,
				 bool write)
{
	enum weft_status status = WEFT_OK;
	size_t offset = 0;

	for (const struct iovec *iov = local->iov; iov < local->iov + local->count && !status;
	     iov++) {
		status = write ? weft_target_write(target, offset, iov->iov_base, iov->iov_len) :
				 weft_target_read(target, offset, iov->iov_base, iov->iov_len);
		offset += iov->iov_len;
	}
	return status;
}

/* The owner of that memory uses atomic instructions too, and this process has lent none of it. */
static inline enum weft_status update_mapped(struct weft_update *update, char *bytes, size_t length)
{
	update->target = bytes;
	update->writable = true;
	return weft_update_shared(update, length == update->size ? 1 : length / update->size) ?
		       WEFT_ARBITER_FAILED :
		       WEFT_OK;
}

/* The caller's lists are cut in different places, and its result may be its operand. */
enum weft_status weft_update_request(const struct weft_target *target, char *map,
				     const struct weft_request *request)
{
	struct weft_update update =
		weft_update_for(request->opcode, request->datatype, request->op);
	char operand[2048], compare[sizeof(operand)], result[sizeof(operand)];
	size_t step = request->result.count || request->source.count > 1 ? sizeof(operand) :
									   request->length;
	enum weft_status status = WEFT_OK;

	for (size_t offset = 0; offset < request->length && !status; offset += step) {
		size_t length = weft_min(request->length - offset, step);

		update.operand = weft_buffers_view(&request->source, offset, length, operand);
		update.compare = weft_buffers_view(&request->compare, offset, length, compare);
		update.result = request->result.count ? result : NULL;
		status = target ? weft_target_update(target, &update, offset, length) :
				  update_mapped(&update, map + offset, length);
		if (request->result.count && !status)
			weft_buffers_write(&request->result, offset, result, length);
	}
	return status;
}

static enum weft_status update_own(struct weft_target *target, const struct weft_request *request)
{
	enum weft_status status =
		weft_target_latch(target, weft_datatype_size(request->datatype), 0, request->length) ?:
			weft_update_request(target, NULL, request);

	weft_target_unlatch(target);
	return status;
}

static enum weft_status access_own(struct weft_peer *peer, const struct weft_request *request)
{
	struct weft_cq_producer *cq = &peer->ep->cqs[WEFT_RX];
	bool atomic = weft_opcode_is_atomic(request->opcode);
	bool has_data = request->flags & FI_REMOTE_CQ_DATA && request->opcode != WEFT_OP_READ;
	uint64_t access = weft_access_needed(request->opcode, atomic ? request->op : 0);
	struct weft_target target;
	enum weft_status status;

	weft_count_path(peer, request->opcode, WEFT_PATH_SELF);
	weft_count_direct(peer, WEFT_LINK_SELF, request->opcode, request->length);
	status = weft_target_find(&target, peer->ep, request->range, request->range_count, access);
	if (unlikely(status))
		return status;
	if (has_data && !weft_cq_reserve(cq))
		return WEFT_NO_MEMORY;

	if (atomic)
		status = update_own(&target, request);
	else if (request->opcode == WEFT_OP_WRITE)
		status = transfer(&target, &request->source, true);
	else
		status = transfer(&target, &request->result, false);

	if (likely(!status))
		weft_target_report(&target, peer, request->opcode, access,
				   has_data ? &request->data : NULL);
	else if (has_data)
		weft_cq_unreserve(cq);
	return status;
}

bool weft_self_access(struct weft_peer *peer, const struct weft_request *request)
{
	enum weft_status status = access_own(peer, request);

	if (unlikely(status == WEFT_LATCHED))
		return false;
	weft_request_report(peer, request, weft_error_of(status));
	return true;
}
