/* RMA and atomics on this lane's own memory, inside the call. */
#include <weft/base/iov.h>
#include "proto/worker/schedule.h"
#include "target.h"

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

static inline const char *stage(char *copy, const struct weft_buffers *buffers, size_t offset,
				size_t length)
{
	struct iovec parts[WEFT_IOV_MAX];

	if (!buffers->count)
		return NULL;
	if (buffers->count == 1)
		return (const char *)buffers->iov->iov_base + offset;
	weft_iov_gather(copy, parts, weft_iov_slice(parts, buffers->iov, offset, length));
	return copy;
}

/* The window's owner uses atomic instructions too, and this process has lent none of it. */
static inline enum weft_status update_window(struct weft_update *update, char *map, size_t length)
{
	update->target = map;
	update->writable = true;
	return weft_update_shared(update, length == update->size ? 1 : length / update->size) ?
		       WEFT_ARBITER_FAILED :
		       WEFT_OK;
}

/* The caller's lists are cut in different places, and its result may be its operand. */
enum weft_status weft_update_directly(const struct weft_target *target, char *map,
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

		update.operand = stage(operand, &request->source, offset, length);
		update.compare = stage(compare, &request->compare, offset, length);
		update.result = request->result.count ? result : NULL;
		status = target ? weft_target_update(target, &update, offset, length) :
				  update_window(&update, map + offset, length);
		if (request->result.count && !status)
			weft_iov_scatter(request->result.iov, offset, result, length);
	}
	return status;
}

static enum weft_status update_own(struct weft_target *target, const struct weft_request *request)
{
	enum weft_status status =
		weft_target_latch(target, weft_datatype_size(request->datatype)) ?:
			weft_update_directly(target, NULL, request);

	weft_target_unlatch(target);
	return status;
}

struct weft_error weft_self_access(struct weft_peer *peer, const struct weft_request *request)
{
	struct weft_worker *worker = peer->worker;
	struct weft_cq_producer *cq = &peer->ep->cqs[WEFT_RX];
	bool atomic = weft_opcode_is_atomic(request->opcode);
	bool has_data = request->flags & FI_REMOTE_CQ_DATA && request->opcode != WEFT_OP_READ;
	uint64_t access = weft_access_needed(request->opcode, atomic ? request->op : 0);
	struct weft_target target;
	enum weft_status status;

	weft_stats_add(&worker->stats, atomic ? WEFT_STAT_atomic_direct : WEFT_STAT_rma_direct, 1);
	status = weft_target_find(&target, peer->ep, request->range, request->range_count, access);
	if (unlikely(status))
		return weft_error_of(status);
	if (has_data && !weft_cq_reserve(cq))
		return weft_error_of(WEFT_NO_MEMORY);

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
	if (unlikely(status == WEFT_LATCHED))
		return (struct weft_error){ .code = FI_EAGAIN };
	return weft_error_of(status);
}
