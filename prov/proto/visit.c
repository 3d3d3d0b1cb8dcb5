/* RMA and atomics on a neighbour's memory, by this side's CPU and inside the call. */
#include <weft/base/iov.h>
#include "describe.h"
#include "schedule.h"
#include "target.h"

/* Below this, a system call and pinning the pages cost more than the second copy. */
#define SINGLE_COPY_MIN (16 << 10)

static inline const struct weft_known_region *reachable(struct weft_peer *peer,
							const struct weft_request *request)
{
	const struct weft_known_region *known;

	if (request->range_count != 1 || !request->length)
		return NULL;
	known = weft_map_get(&peer->busy->descriptions, request->range->key);
	if (!weft_description_allows(known, request))
		return NULL;
	if (weft_verb_is_atomic(request->verb))
		return known->window.base && !(request->flags & FI_REMOTE_CQ_DATA) ? known : NULL;
	if (request->length >= SINGLE_COPY_MIN)
		return known->window.base || peer->channel.conn->copies ? known : NULL;
	return known->window.base && !weft_must_announce(known, request) ? known : NULL;
}

static inline bool enter(struct weft_peer *peer)
{
	return weft_visit_begin(peer->channel.conn, peer->busy->withdrawals_heard);
}

/* False if it has to go as a message after all. */
static inline bool visit(struct weft_peer *peer, const struct weft_known_region *known,
			 const struct weft_request *request, enum weft_status *status)
{
	struct weft_conn *conn = peer->channel.conn;
	size_t offset = request->range->address - known->origin;
	bool atomic = weft_verb_is_atomic(request->verb), writes = request->verb == WEFT_WRITE;
	const struct weft_buffers *local = writes ? &request->source : &request->result;
	struct weft_exposed remote = { known->iova + offset, request->range->key, false };
	bool done = true;

	if (unlikely(!enter(peer)))
		return false;
	*status = WEFT_OK;
	if (!known->window.base)
		done = conn->ops->copy(conn, local->iov, remote, request->length, writes);
	else if (atomic)
		*status = weft_update_directly(NULL, known->window.base + offset, request);
	else if (writes)
		weft_iov_gather(known->window.base + offset, local->iov, local->count);
	else
		weft_iov_scatter(local->iov, 0, known->window.base + offset, request->length);
	weft_visit_end(conn);

	weft_stats_add(&peer->transport->stats,
		       atomic ? WEFT_STAT_atomic_direct : WEFT_STAT_rma_direct, done);
	return done;
}

bool weft_visit_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	const struct weft_known_region *known = reachable(peer, request);
	enum weft_status status;

	if (!known || weft_must_announce(known, request) || !visit(peer, known, request, &status))
		return false;
	weft_request_report(peer, request, weft_outcome_of(status));
	return true;
}

enum weft_verdict weft_visit_verdict(struct weft_op *op)
{
	if (reachable(op->peer, &op->request))
		return WEFT_USE_CPU;
	return weft_description_await(op) ? WEFT_WAIT : WEFT_USE_MESSAGE;
}

bool weft_visit_for(struct weft_op *op)
{
	const struct weft_known_region *known = reachable(op->peer, &op->request);
	enum weft_status status;

	if (!visit(op->peer, known, &op->request, &status))
		return false;
	if (!weft_must_announce(known, &op->request)) {
		weft_op_finish(op, weft_outcome_of(status));
		return true;
	}
	op->sent = op->request.length;
	op->is.placed = true;
	return false;
}

bool weft_visit_pull(struct weft_op *op)
{
	struct weft_conn *conn = op->peer->channel.conn;
	struct weft_exposed remote = { op->pull.iova, op->pull.offer.id, true };
	bool done;

	if (!conn->copies || op->request.length < SINGLE_COPY_MIN || !enter(op->peer))
		return false;
	done = conn->ops->copy(conn, op->request.result.iov, remote, op->request.length, false);
	weft_visit_end(conn);
	return done;
}

static bool is_offered(struct weft_peer *peer, const struct weft_exposed *part, size_t length)
{
	const struct weft_op *op = weft_op_find(peer, (uint32_t)part->name);
	const struct weft_buffers *source = op ? &op->request.source : NULL;

	return op && op->is.offered && source->count == 1 &&
	       weft_within(part->address, length, (uintptr_t)source->iov->iov_base,
			   source->iov->iov_len);
}

static bool exposes(struct weft_channel *channel, const struct weft_exposed *part, size_t length,
		    bool write)
{
	struct weft_peer *peer = weft_peer_of(channel);
	const struct weft_region *region;

	if (part->offered)
		return !write && is_offered(peer, part, length);
	if (!weft_map_get(&peer->busy->told, part->name))
		return false;
	region = weft_region_lookup(peer->transport, part->name);
	return region &&
	       weft_access_is_allowed(peer->port, region,
				      weft_access_needed(write ? WEFT_WRITE : WEFT_READ, 0)) &&
	       weft_within(part->address, length, (uintptr_t)region->attr.base,
			   region->attr.length);
}

void weft_expose(struct weft_peer *peer)
{
	peer->channel.conn->ops->expose(peer->channel.conn, exposes);
}
