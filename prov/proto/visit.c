/* RMA and atomics on a neighbour's memory, by this side's CPU and inside the call. */
#include <weft/base/iov.h>
#include "describe.h"
#include "latch.h"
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

/* False if it has failed, or is not over. */
static bool copy(struct weft_op *op, const struct iovec *local, struct weft_exposed remote,
		 bool write)
{
	struct weft_conn *conn = op->peer->channel.conn;
	bool done;

	if (conn->lagging || !enter(op->peer))
		return false;
	conn->solo = op->peer->port->solo;
	done = conn->ops->copy(conn, local, remote, op->request.length, write);
	/* The neighbour takes its share under its own lock, so its memory cannot close meanwhile. */
	weft_visit_end(conn);
	op->is.helped = conn->lagging;
	return done && !op->is.helped;
}

static bool catch_up(struct weft_op *op)
{
	struct weft_conn *conn = op->peer->channel.conn;
	bool done = conn->ops->catch_up(conn);

	op->is.helped = conn->lagging;
	return done;
}

/* False if it has to go as a message after all. */
static inline bool visit_window(struct weft_peer *peer, const struct weft_known_region *known,
				const struct weft_request *request, enum weft_status *status)
{
	char *bytes = known->window.base + (request->range->address - known->origin);

	if (unlikely(!enter(peer)))
		return false;
	*status = WEFT_OK;
	if (weft_verb_is_atomic(request->verb))
		*status = weft_update_directly(NULL, bytes, request);
	else if (request->verb == WEFT_WRITE)
		weft_iov_gather(bytes, request->source.iov, request->source.count);
	else
		weft_iov_scatter(request->result.iov, 0, bytes, request->length);
	weft_visit_end(peer->channel.conn);
	return true;
}

static inline bool update_under_latch(struct weft_peer *peer, const struct weft_known_region *known,
				      const struct weft_request *request, enum weft_status *status)
{
	struct weft_hub *hub = &peer->transport->hub;
	const struct weft_file *file = &known->window.view->file;
	int err = weft_latch_take(weft_latch_of_file(file->device, file->inode), hub->timeout);
	bool done;

	if (err == -FI_EAGAIN) {
		weft_hub_remind(hub, weft_now() + WEFT_MILLISECOND);
		*status = WEFT_LATCHED;
		return false;
	}
	if (err) {
		*status = WEFT_ARBITER_FAILED;
		return true;
	}
	done = visit_window(peer, known, request, status);
	weft_latch_drop();
	return done;
}

/* The same, or if it has to wait for a latch. */
static inline bool visit(struct weft_peer *peer, const struct weft_known_region *known,
			 const struct weft_request *request, enum weft_status *status)
{
	const char *bytes = known->window.base + (request->range->address - known->origin);

	if (unlikely(weft_verb_is_atomic(request->verb) &&
		     weft_needs_latch(bytes, weft_datatype_size(request->datatype))))
		return update_under_latch(peer, known, request, status);
	return visit_window(peer, known, request, status);
}

static inline void count_visit(struct weft_peer *peer, enum weft_verb verb)
{
	weft_stats_add(&peer->transport->stats,
		       weft_verb_is_atomic(verb) ? WEFT_STAT_atomic_direct : WEFT_STAT_rma_direct,
		       1);
}

/* A single copy may outlast the call, and so needs an operation. */
bool weft_visit_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	const struct weft_known_region *known = reachable(peer, request);
	enum weft_status status;

	if (!known || !known->window.base || weft_must_announce(known, request) ||
	    !visit(peer, known, request, &status))
		return false;
	count_visit(peer, request->verb);
	weft_request_report(peer, request, weft_outcome_of(status));
	return true;
}

enum weft_verdict weft_visit_verdict(struct weft_op *op)
{
	if (op->is.helped || reachable(op->peer, &op->request))
		return WEFT_USE_CPU;
	return weft_description_await(op) ? WEFT_WAIT : WEFT_USE_MESSAGE;
}

static bool begin(struct weft_op *op, enum weft_status *status)
{
	const struct weft_request *request = &op->request;
	const struct weft_known_region *known = reachable(op->peer, request);
	struct weft_exposed remote = { known->iova + (request->range->address - known->origin),
				       request->range->key, false };
	bool writes = request->verb == WEFT_WRITE;

	/* The description may be gone when the copy ends. */
	op->is.announces = weft_must_announce(known, request);
	if (known->window.base)
		return visit(op->peer, known, request, status);
	return copy(op, writes ? request->source.iov : request->result.iov, remote, writes);
}

bool weft_visit_for(struct weft_op *op)
{
	enum weft_status status = WEFT_OK;
	bool done = op->is.helped ? catch_up(op) : begin(op, &status);

	op->is.stalled = op->is.helped || status == WEFT_LATCHED;
	if (!done)
		return false;
	count_visit(op->peer, op->request.verb);
	if (!op->is.announces) {
		weft_op_finish(op, weft_outcome_of(status));
		return true;
	}
	op->sent = op->request.length;
	op->is.placed = true;
	return false;
}

bool weft_visit_pull(struct weft_op *op)
{
	struct weft_exposed remote = { op->pull.iova, op->pull.offer.id, true };

	if (op->is.helped)
		return catch_up(op);
	return op->peer->channel.conn->copies && op->request.length >= SINGLE_COPY_MIN &&
	       copy(op, op->request.result.iov, remote, false);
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
	struct weft_conn *conn = peer->channel.conn;

	conn->ops->expose(conn, exposes);
	/* It has come while the port is closing. */
	if (unlikely(peer->port->vacated))
		conn->ops->quiesce(conn);
}
