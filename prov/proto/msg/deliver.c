/* Moving a matched message into its buffer, and reporting it. */
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include <weft/proto/av_table.h>
#include "aliases.h"
#include "rxq.h"
#include "proto/core/ctrl_queue.h"
#include "proto/worker/schedule.h"

/* A receive that has ended, on its way into the queue and the counter. */
struct ending {
	struct weft_ep_state *ep;
	const struct weft_peer *peer; /* or NULL */
	const struct weft_name *name;
	uint64_t source;
	uint64_t flags; /* the request's */
	uint64_t counter;
	struct weft_recv *multi;
	struct weft_error error;
	struct weft_completion completion;
};

/* A map holds no NULL, and FI_ADDR_NOTAVAIL is all ones. */
#define SENDER_BIAS 2
/* Entries of peers that have gone are dropped with all others, once there are this many extra. */
#define SENDERS_SLACK 64

static WEFT_COLD fi_addr_t find_sender(struct weft_worker *worker, uint64_t source,
				       const struct weft_name *name)
{
	uint64_t changes = atomic_load(&worker->av->changes);
	fi_addr_t address = weft_av_table_find(worker->av, name);

	if (address == FI_ADDR_NOTAVAIL)
		address = weft_aliases_index(worker, name);
	if (changes != worker->changes ||
	    worker->senders.count > 2 * worker->links.by_id.count + SENDERS_SLACK)
		weft_map_clear(&worker->senders);
	worker->changes = changes;
	weft_map_put_dense(&worker->senders, source, (void *)(uintptr_t)(address + SENDER_BIAS));
	return address;
}

/* The AV table's lock is shared with other threads, so each sender costs it only once. */
fi_addr_t weft_sender_address(struct weft_ep_state *ep, uint64_t source,
			      const struct weft_name *name)
{
	struct weft_worker *worker = ep->worker;
	void *known;

	if (!(ep->attr.caps & FI_SOURCE))
		return FI_ADDR_NOTAVAIL;
	known = weft_map_get(&worker->senders, source);
	if (unlikely(!known || worker->changes != atomic_load(&worker->av->changes)))
		return find_sender(worker, source, name);
	return (fi_addr_t)((uintptr_t)known - SENDER_BIAS);
}

static WEFT_COLD void explain(struct ending *ending)
{
	static const struct weft_error truncated = { FI_ETRUNC,
						     "the message is longer than the buffer" };
	struct weft_completion *completion = &ending->completion;
	const struct weft_sender *sender;

	if (ending->error.code) {
		completion->length = 0;
		completion->lost = 0;
	} else {
		ending->error = truncated;
	}
	completion->error = ending->error.code;
	if (ending->peer) {
		completion->detail = weft_error_detail(ending->peer, ending->error);
		return;
	}
	/* Only a message that was kept can be without its peer. */
	sender = weft_container(ending->name, struct weft_sender, name);
	completion->detail = weft_format_detail(&sender->name, sender->link, ending->error.cause);
}

static WEFT_COLD void name_stranger(struct ending *ending)
{
	struct weft_name *name = weft_malloc(sizeof(*name));

	if (name)
		*name = *ending->name;
	ending->completion.error = FI_EADDRNOTAVAIL;
	ending->completion.detail = name;
}

/*
 * A buffer's release is never silent, and never rides on an error. It ends the second claim that
 * each of its messages makes.
 */
static void push_multi(struct ending *ending, bool wanted)
{
	struct weft_cq_producer *cq = &ending->ep->cqs[WEFT_RX];
	struct weft_recv *multi = ending->multi;
	struct weft_ep_state *reporter = NULL;
	bool released = multi->retired && !multi->gets;
	bool rides = released && wanted && !ending->completion.error && !multi->cancelled;
	struct weft_completion release = {
		.context = multi->request.context,
		.flags = FI_MULTI_RECV | (multi->cancelled ? FI_RECV | FI_MSG : 0),
		.source = FI_ADDR_NOTAVAIL,
		.error = multi->cancelled ? FI_ECANCELED : 0,
	};

	ending->completion.flags |= rides ? FI_MULTI_RECV : 0;
	if (wanted)
		weft_cq_push(cq, &ending->completion);
	else
		weft_cq_unreserve(cq);
	/* A shared buffer outlives an endpoint that closes while it fills a part. */
	if (released && ending->ep->closing && !(cq->implied & WEFT_CQ_BOUND))
		reporter = weft_rxq_reporter(multi->rxq);
	if (reporter && weft_cq_reserve(&reporter->cqs[WEFT_RX]))
		weft_cq_push(&reporter->cqs[WEFT_RX], &release);
	if (released && !rides)
		weft_cq_push(cq, &release);
	else
		weft_cq_unreserve(cq);
	if (!released)
		return;
	if (multi->cancelled)
		weft_count_event(ending->ep, WEFT_EVENT_RECV, multi->request.counter, true);
	weft_recv_free(multi);
}

static inline void report(struct ending *ending)
{
	struct weft_ep_state *ep = ending->ep;
	struct weft_completion *completion = &ending->completion;
	struct weft_cq_producer *cq = &ep->cqs[WEFT_RX];
	bool wanted;

	completion->source = weft_sender_address(ep, ending->source, ending->name);
	if (unlikely(ending->error.code || completion->lost))
		explain(ending);
	else if (unlikely(ep->attr.caps & FI_SOURCE_ERR) && completion->source == FI_ADDR_NOTAVAIL)
		name_stranger(ending);

	wanted = completion->error || weft_cq_wants(cq, ending->flags);
	if (ending->multi)
		push_multi(ending, wanted);
	else if (wanted)
		weft_cq_push(cq, completion);
	else
		weft_cq_unreserve(cq);
	weft_count_event(ep, WEFT_EVENT_RECV, ending->counter, ending->error.code);
}

void weft_acknowledge_match(const struct weft_arrival *arrival)
{
	const struct weft_hdr *hdr = &arrival->rts.eager.hdr;

	if (arrival->peer && (weft_arrival_is_rts(arrival) || hdr->flags & WEFT_REPLY_ON_MATCH))
		weft_reply_done(arrival->peer, hdr->id, WEFT_OK);
}

void weft_report_found(const struct weft_arrival *arrival, void *context)
{
	const struct weft_eager *eager = &arrival->rts.eager;
	struct weft_completion completion = {
		.context = context,
		.flags = weft_recv_flags(&eager->hdr),
		.length = arrival->rts.length,
		.data = eager->data,
		.tag = eager->tag,
		.source = weft_sender_address(arrival->ep, arrival->source, arrival->name),
	};

	weft_cq_push(&arrival->ep->cqs[WEFT_RX], &completion);
}

static inline void *buffer_of(const struct weft_buffers *buffers)
{
	return buffers->count ? buffers->iov->iov_base : NULL;
}

/* For an eager message, and for an RTS with nothing to fetch or nobody to fetch it from. */
static inline void deliver_now(const struct weft_arrival *arrival,
			       const struct weft_recv_request *request, struct weft_recv *multi,
			       bool hole)
{
	static const struct weft_error unmapped = { FI_EFAULT,
						    "the receive's buffer is not mapped" };
	static const struct weft_error orphaned = {
		FI_ECONNRESET, "the sender was lost, or gave its message up, before the match"
	};
	const struct weft_eager *eager = &arrival->rts.eager;
	size_t length = weft_min(arrival->rts.length, request->length);
	/* With every field named, the compiler does not clear it first. */
	struct ending ending = {
		.ep = arrival->ep,
		.peer = arrival->peer,
		.name = arrival->name,
		.source = arrival->source,
		.flags = request->flags,
		.counter = request->counter,
		.multi = multi,
		.error = WEFT_SUCCESS,
		.completion = { .context = request->context,
				.flags = weft_recv_flags(&eager->hdr),
				.length = length,
				.buffer = buffer_of(&request->buffers),
				.data = eager->data,
				.tag = eager->tag,
				.source = FI_ADDR_NOTAVAIL,
				.error = 0,
				.lost = arrival->rts.length - length,
				.detail = NULL },
	};

	if (unlikely(hole))
		ending.error = unmapped;
	else if (likely(!weft_arrival_is_rts(arrival)))
		weft_iov_scatter(request->buffers.iov, 0, arrival->payload, length);
	else if (length)
		ending.error = orphaned;
	weft_acknowledge_match(arrival);
	report(&ending);
}

static void list_pull(struct weft_op *op, const struct weft_arrival *arrival,
		      const struct weft_recv_request *receive, struct weft_recv *multi)
{
	const struct weft_rts *rts = &arrival->rts;
	struct weft_request *request = &op->request;

	request->opcode = WEFT_OP_READ;
	request->flags = receive->flags;
	request->context = receive->context;
	request->counter = receive->counter;
	request->data = rts->eager.data;
	request->tag = rts->eager.tag;
	request->length = weft_min(rts->length, receive->length);
	weft_buffers_copy(&request->result, &receive->buffers);
	op->is.get = true;
	op->is.am_only = !(rts->eager.hdr.flags & WEFT_READABLE);
	op->get.multi = multi;
	op->get.iova = rts->iova;
	op->get.rkey = rts->rkey;
	op->get.lost = rts->length - request->length;
	op->get.rts = rts->eager.hdr;
	if (multi)
		multi->gets++;
	weft_list_add_tail(&op->peer->active->gets, &op->node);
}

static void start_pull(struct weft_op *op, const struct weft_arrival *arrival,
		       const struct weft_recv_request *receive, struct weft_recv *multi)
{
	struct weft_peer *peer = op->peer;

	list_pull(op, arrival, receive, multi);
	weft_peer_add_backlog(peer);
	weft_rndv_drain(peer);
	/* A get may be posted and never polled for. */
	weft_progress_wake(&peer->worker->links);
}

/* The buffer may have lost its pages since it was posted. */
static inline bool meets_hole(const struct weft_arrival *arrival,
			      const struct weft_recv_request *request)
{
	return unlikely(arrival->ep->worker->md->remaps) &&
	       !weft_buffers_are_mapped(&request->buffers, arrival->rts.length, true);
}

/* Takes what delivering needs, so that it cannot fail half way. */
static inline bool prepare(const struct weft_arrival *arrival, size_t room, bool multi,
			   struct weft_op **op)
{
	struct weft_cq_producer *cq = &arrival->ep->cqs[WEFT_RX];

	*op = NULL;
	if (unlikely(!weft_cq_cover(cq, cq->pending + 1 + multi)))
		return false;
	if (weft_arrival_is_rts(arrival) && arrival->peer && room && arrival->rts.length) {
		*op = weft_op_get(arrival->peer);
		if (!*op)
			return false;
	}
	cq->pending += 1 + multi;
	return true;
}

bool weft_deliver(const struct weft_arrival *arrival, const struct weft_recv_request *request)
{
	bool hole = meets_hole(arrival, request);
	struct weft_op *op;

	if (unlikely(!prepare(arrival, hole ? 0 : request->length, false, &op)))
		return false;
	if (op)
		start_pull(op, arrival, request, NULL);
	else
		deliver_now(arrival, request, NULL, hole);
	return true;
}

bool weft_deliver_multi(const struct weft_arrival *arrival, struct weft_recv *multi)
{
	struct weft_recv_request part = multi->request;
	size_t room = part.length - multi->used;
	struct weft_op *op;
	bool hole;

	part.length = weft_min(room, arrival->rts.length);
	if (room)
		part.buffers.iov[0] =
			(struct iovec){ (char *)part.buffers.iov->iov_base + multi->used,
					part.length };
	hole = room && meets_hole(arrival, &part);
	if (!prepare(arrival, hole ? 0 : room, true, &op))
		return false;
	multi->used += part.length;
	if (room - part.length < weft_max(part.min_free, 1))
		weft_recv_retire(multi);

	if (op)
		start_pull(op, arrival, &part, multi);
	else
		deliver_now(arrival, &part, multi, hole);
	return true;
}

struct weft_op *weft_deliver_later(const struct weft_arrival *arrival,
				   const struct weft_recv_request *request)
{
	struct weft_cq_producer *cq = &arrival->ep->cqs[WEFT_RX];
	struct weft_op *op;

	if (meets_hole(arrival, request) || !weft_cq_cover(cq, cq->pending + 1))
		return NULL;
	op = weft_op_get(arrival->peer);
	if (!op)
		return NULL;
	cq->pending++;
	list_pull(op, arrival, request, NULL);
	weft_op_start(op, WEFT_PATH_AM);
	op->sent = op->request.length;
	weft_op_leave(op);
	return op;
}

void weft_pull_report(struct weft_op *op, struct weft_error error)
{
	const struct weft_request *request = &op->request;
	struct weft_peer *peer = op->peer;
	struct ending ending = {
		.ep = peer->ep,
		.peer = peer,
		.name = &peer->channel.name,
		.source = peer->channel.name_id,
		.flags = request->flags,
		.counter = request->counter,
		.multi = op->get.multi,
		.error = error,
		.completion = { .context = request->context,
				.flags = weft_recv_flags(&op->get.rts),
				.length = request->length,
				.buffer = buffer_of(&request->result),
				.data = request->data,
				.tag = request->tag,
				.lost = op->get.lost },
	};

	if (!peer->channel.error &&
	    (op->get.rts.type == WEFT_TYPE_RTS || op->get.rts.flags & WEFT_REPLY_WANTED))
		weft_reply_done(peer, op->get.rts.id, WEFT_OK);
	if (ending.multi)
		ending.multi->gets--;
	report(&ending);
}

static enum weft_step step_pull(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	struct weft_get get = {
		.hdr = { .type = WEFT_TYPE_GET, .id = op->id },
		.rts_id = op->get.rts.id,
		.offset = op->sent,
		.end = op->request.length,
	};

	if (!op->is.path && (op->is.helped || !op->is.am_only) && weft_visit_pull(op)) {
		weft_count(&peer->worker->stats, rendezvous_direct);
		weft_op_finish(op, WEFT_SUCCESS);
		return WEFT_STEP_DONE;
	}
	if (op->is.helped)
		return WEFT_STEP_BLOCKED;
	if (!op->is.path) {
		bool nic = !op->is.am_only && weft_peer_may_offload(peer);

		weft_op_start(op, nic ? WEFT_PATH_NIC : WEFT_PATH_AM);
		weft_stats_add(&peer->worker->stats,
			       nic ? WEFT_STAT_rendezvous_nic : WEFT_STAT_rendezvous_message, 1);
	}
	if (op->is.path == WEFT_PATH_NIC)
		return weft_nic_emit(op);
	if (!weft_peer_send(peer, &get, sizeof(get), NULL, 0, 0, 0))
		return WEFT_STEP_BLOCKED;
	op->sent = op->request.length;
	return weft_op_leave(op);
}

bool weft_rndv_drain(struct weft_peer *peer)
{
	struct weft_op *op;
	bool moved = false;

	while (peer->channel.up &&
	       (op = weft_list_first(&peer->active->gets, struct weft_op, node)) &&
	       step_pull(op) != WEFT_STEP_BLOCKED)
		moved = true;
	return moved;
}
