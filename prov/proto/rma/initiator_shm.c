/* RMA and atomics on a neighbour's memory, by this side's CPU and inside the call. */
#include <weft/base/iov.h>
#include "rkey_export.h"
#include "proto/atomic/latch.h"
#include "proto/worker/schedule.h"
#include "target.h"

/* Below this, a system call and pinning the pages cost more than the second copy. */
#define SINGLE_COPY_MIN (16 << 10)

static inline const struct weft_remote_mr *reachable(struct weft_peer *peer,
						     const struct weft_request *request)
{
	const struct weft_remote_mr *mr;

	if (request->range_count != 1 || !request->length)
		return NULL;
	mr = weft_map_get(&peer->active->rkeys, request->range->key);
	if (!weft_description_allows(mr, request))
		return NULL;
	if (weft_opcode_is_atomic(request->opcode))
		return mr->map.base && !(request->flags & FI_REMOTE_CQ_DATA) ? mr : NULL;
	if (request->length >= SINGLE_COPY_MIN)
		return mr->map.base || peer->channel.conn->single_copy ? mr : NULL;
	return mr->map.base && !weft_must_announce(mr, request) ? mr : NULL;
}

static inline bool enter(struct weft_peer *peer)
{
	return weft_neighbour_access_begin(peer->channel.conn, peer->active->revokes_heard);
}

/* False if it has failed, or is not over. */
static bool copy(struct weft_op *op, const struct iovec *local, struct weft_neighbour_range remote,
		 bool write)
{
	struct weft_conn *conn = op->peer->channel.conn;
	bool done;

	if (conn->copy_pending || !enter(op->peer))
		return false;
	conn->copy_alone = op->peer->ep->solo;
	done = weft_neighbour_copy(conn, local, remote, op->request.length, write);
	/* The neighbour takes its share under its own lock, so its memory cannot close meanwhile. */
	weft_neighbour_access_end(conn);
	op->is.helped = conn->copy_pending;
	return done && !op->is.helped;
}

static bool catch_up(struct weft_op *op)
{
	struct weft_conn *conn = op->peer->channel.conn;
	bool done = weft_neighbour_finish_copy(conn);

	op->is.helped = conn->copy_pending;
	return done;
}

/* False if it has to go as a message after all. */
static inline bool visit_window(struct weft_peer *peer, const struct weft_remote_mr *mr,
				const struct weft_request *request, enum weft_status *status)
{
	char *bytes = mr->map.base + (request->range->address - mr->origin);

	if (unlikely(!enter(peer)))
		return false;
	*status = WEFT_OK;
	if (weft_opcode_is_atomic(request->opcode))
		*status = weft_update_directly(NULL, bytes, request);
	else if (request->opcode == WEFT_OP_WRITE)
		weft_iov_gather(bytes, request->source.iov, request->source.count);
	else
		weft_iov_scatter(request->result.iov, 0, bytes, request->length);
	weft_neighbour_access_end(peer->channel.conn);
	return true;
}

static inline bool update_under_latch(struct weft_peer *peer, const struct weft_remote_mr *mr,
				      const struct weft_request *request, enum weft_status *status)
{
	struct weft_link_set *links = &peer->worker->links;
	const struct weft_file *file = &mr->map.file_map->file;
	int err = weft_latch_take(weft_latch_of_file(file->device, file->inode),
				  links->config.timeout);
	bool done;

	if (err == -FI_EAGAIN) {
		weft_progress_tick_at(links, weft_now() + WEFT_MILLISECOND);
		*status = WEFT_LATCHED;
		return false;
	}
	if (err) {
		*status = WEFT_ARBITER_FAILED;
		return true;
	}
	done = visit_window(peer, mr, request, status);
	weft_latch_drop();
	return done;
}

/* The same, or if it has to wait for a latch. */
static inline bool visit(struct weft_peer *peer, const struct weft_remote_mr *mr,
			 const struct weft_request *request, enum weft_status *status)
{
	const char *bytes = mr->map.base + (request->range->address - mr->origin);

	if (unlikely(weft_opcode_is_atomic(request->opcode) &&
		     weft_needs_latch(bytes, weft_datatype_size(request->datatype))))
		return update_under_latch(peer, mr, request, status);
	return visit_window(peer, mr, request, status);
}

static inline void count_visit(struct weft_peer *peer, enum weft_opcode opcode)
{
	weft_stats_add(
		&peer->worker->stats,
		weft_opcode_is_atomic(opcode) ? WEFT_STAT_atomic_direct : WEFT_STAT_rma_direct, 1);
}

/* A single copy may outlast the call, and so needs an operation. */
bool weft_visit_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	const struct weft_remote_mr *mr = reachable(peer, request);
	enum weft_status status;

	if (!mr || !mr->map.base || weft_must_announce(mr, request) ||
	    !visit(peer, mr, request, &status))
		return false;
	count_visit(peer, request->opcode);
	weft_request_report(peer, request, weft_error_of(status));
	return true;
}

enum weft_verdict weft_visit_verdict(struct weft_op *op)
{
	if (op->is.helped || reachable(op->peer, &op->request))
		return WEFT_USE_CPU;
	return weft_rkey_await(op) ? WEFT_WAIT : WEFT_USE_MESSAGE;
}

static bool begin(struct weft_op *op, enum weft_status *status)
{
	const struct weft_request *request = &op->request;
	const struct weft_remote_mr *mr = reachable(op->peer, request);
	struct weft_neighbour_range remote = { mr->iova + (request->range->address - mr->origin),
					       request->range->key, false };
	bool writes = request->opcode == WEFT_OP_WRITE;

	/* The rkey may be gone when the copy ends. */
	op->is.notifies = weft_must_announce(mr, request);
	if (mr->map.base)
		return visit(op->peer, mr, request, status);
	return copy(op, writes ? request->source.iov : request->result.iov, remote, writes);
}

bool weft_visit_for(struct weft_op *op)
{
	enum weft_status status = WEFT_OK;
	bool done = op->is.helped ? catch_up(op) : begin(op, &status);

	op->is.stalled = op->is.helped || status == WEFT_LATCHED;
	if (!done)
		return false;
	count_visit(op->peer, op->request.opcode);
	if (!op->is.notifies) {
		weft_op_finish(op, weft_error_of(status));
		return true;
	}
	op->sent = op->request.length;
	op->is.placed = true;
	return false;
}

bool weft_visit_pull(struct weft_op *op)
{
	struct weft_neighbour_range remote = { op->get.iova, op->get.rts.id, true };

	if (op->is.helped)
		return catch_up(op);
	return op->peer->channel.conn->single_copy && op->request.length >= SINGLE_COPY_MIN &&
	       copy(op, op->request.result.iov, remote, false);
}

static bool is_offered(struct weft_peer *peer, const struct weft_neighbour_range *part,
		       size_t length)
{
	const struct weft_op *op = weft_op_find(peer, (uint32_t)part->name);
	const struct weft_buffers *source = op ? &op->request.source : NULL;

	return op && op->is.rndv && source->count == 1 &&
	       weft_within(part->address, length, (uintptr_t)source->iov->iov_base,
			   source->iov->iov_len);
}

static bool exposes(struct weft_channel *channel, const struct weft_neighbour_range *part,
		    size_t length, bool write)
{
	struct weft_peer *peer = weft_peer_of(channel);
	const struct weft_region *region;

	if (part->offered)
		return !write && is_offered(peer, part, length);
	if (!weft_map_get(&peer->active->told, part->name))
		return false;
	region = weft_region_lookup(peer->worker, part->name);
	return region &&
	       weft_access_is_allowed(
		       peer->ep, region,
		       weft_access_needed(write ? WEFT_OP_WRITE : WEFT_OP_READ, 0)) &&
	       weft_within(part->address, length, (uintptr_t)region->attr.base,
			   region->attr.length);
}

void weft_expose(struct weft_peer *peer)
{
	struct weft_conn *conn = peer->channel.conn;

	weft_neighbour_share_copies(conn, exposes);
	/* It has come while the endpoint is closing. */
	if (unlikely(peer->ep->quiesced))
		weft_conn_quiesce(conn);
}
