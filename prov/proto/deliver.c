/* Moving a matched message into its buffer, and reporting it. */
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include <weft/proto/directory.h>
#include "aliases.h"
#include "receive.h"
#include "reply.h"
#include "schedule.h"

/* A receive that has ended, on its way into the queue and the counter. */
struct ending {
	struct weft_port *port;
	const struct weft_peer *peer; /* or NULL */
	const struct weft_name *name;
	uint64_t source;
	uint64_t flags; /* the request's */
	uint64_t counter;
	struct weft_receive *multi;
	struct weft_outcome outcome;
	struct weft_completion completion;
};

/* A map holds no NULL, and FI_ADDR_NOTAVAIL is all ones. */
#define SENDER_BIAS 2
/* Entries of peers that have gone are dropped with all others, once there are this many extra. */
#define SENDERS_SLACK 64

static WEFT_COLD fi_addr_t find_sender(struct weft_transport *transport, uint64_t source,
				       const struct weft_name *name)
{
	uint64_t changes = atomic_load(&transport->directory->changes);
	fi_addr_t address = weft_directory_find(transport->directory, name);

	if (address == FI_ADDR_NOTAVAIL)
		address = weft_aliases_index(transport, name);
	if (changes != transport->changes ||
	    transport->senders.count > 2 * transport->hub.by_id.count + SENDERS_SLACK)
		weft_map_clear(&transport->senders);
	transport->changes = changes;
	weft_map_put_dense(&transport->senders, source, (void *)(uintptr_t)(address + SENDER_BIAS));
	return address;
}

/* The directory's lock is shared with other threads, so each sender costs it only once. */
fi_addr_t weft_sender_address(struct weft_port *port, uint64_t source, const struct weft_name *name)
{
	struct weft_transport *transport = port->transport;
	void *known;

	if (!(port->attr.caps & FI_SOURCE))
		return FI_ADDR_NOTAVAIL;
	known = weft_map_get(&transport->senders, source);
	if (unlikely(!known || transport->changes != atomic_load(&transport->directory->changes)))
		return find_sender(transport, source, name);
	return (fi_addr_t)((uintptr_t)known - SENDER_BIAS);
}

static WEFT_COLD void explain(struct ending *ending)
{
	static const struct weft_outcome truncated = { FI_ETRUNC,
						       "the message is longer than the buffer" };
	struct weft_completion *completion = &ending->completion;
	const struct weft_sender *sender;

	if (ending->outcome.error) {
		completion->length = 0;
		completion->lost = 0;
	} else {
		ending->outcome = truncated;
	}
	completion->error = ending->outcome.error;
	if (ending->peer) {
		completion->detail = weft_outcome_detail(ending->peer, ending->outcome);
		return;
	}
	/* Only a message that was kept can be without its peer. */
	sender = weft_container(ending->name, struct weft_sender, name);
	completion->detail = weft_detail(&sender->name, sender->link, ending->outcome.cause);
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
	struct weft_sink *sink = &ending->port->sinks[WEFT_RX];
	struct weft_receive *multi = ending->multi;
	struct weft_port *reporter = NULL;
	bool released = multi->retired && !multi->pulls;
	bool rides = released && wanted && !ending->completion.error && !multi->cancelled;
	struct weft_completion release = {
		.context = multi->request.context,
		.flags = FI_MULTI_RECV | (multi->cancelled ? FI_RECV | FI_MSG : 0),
		.source = FI_ADDR_NOTAVAIL,
		.error = multi->cancelled ? FI_ECANCELED : 0,
	};

	ending->completion.flags |= rides ? FI_MULTI_RECV : 0;
	if (wanted)
		weft_sink_push(sink, &ending->completion);
	else
		weft_sink_skip(sink);
	/* A shared buffer outlives an endpoint that closes while it fills a part. */
	if (released && ending->port->muted && !(sink->implied & WEFT_SINK_BOUND))
		reporter = weft_inbox_reporter(multi->inbox);
	if (reporter && weft_sink_claim(&reporter->sinks[WEFT_RX]))
		weft_sink_push(&reporter->sinks[WEFT_RX], &release);
	if (released && !rides)
		weft_sink_push(sink, &release);
	else
		weft_sink_skip(sink);
	if (!released)
		return;
	if (multi->cancelled)
		weft_count_event(ending->port, WEFT_EVENT_RECV, multi->request.counter, true);
	weft_receive_free(multi);
}

static inline void report(struct ending *ending)
{
	struct weft_port *port = ending->port;
	struct weft_completion *completion = &ending->completion;
	struct weft_sink *sink = &port->sinks[WEFT_RX];
	bool wanted;

	completion->source = weft_sender_address(port, ending->source, ending->name);
	if (unlikely(ending->outcome.error || completion->lost))
		explain(ending);
	else if (unlikely(port->attr.caps & FI_SOURCE_ERR) &&
		 completion->source == FI_ADDR_NOTAVAIL)
		name_stranger(ending);

	wanted = completion->error || weft_sink_wants(sink, ending->flags);
	if (ending->multi)
		push_multi(ending, wanted);
	else if (wanted)
		weft_sink_push(sink, completion);
	else
		weft_sink_skip(sink);
	weft_count_event(port, WEFT_EVENT_RECV, ending->counter, ending->outcome.error);
}

void weft_acknowledge_match(const struct weft_arrival *arrival)
{
	const struct weft_head *head = &arrival->offer.eager.head;

	if (arrival->peer && (weft_arrival_is_offer(arrival) || head->flags & WEFT_REPLY_ON_MATCH))
		weft_reply_done(arrival->peer, head->id, WEFT_OK);
}

void weft_report_found(const struct weft_arrival *arrival, void *context)
{
	const struct weft_eager *eager = &arrival->offer.eager;
	struct weft_completion completion = {
		.context = context,
		.flags = weft_receive_flags(&eager->head),
		.length = arrival->offer.length,
		.data = eager->data,
		.tag = eager->tag,
		.source = weft_sender_address(arrival->port, arrival->source, arrival->name),
	};

	weft_sink_push(&arrival->port->sinks[WEFT_RX], &completion);
}

static inline void *buffer_of(const struct weft_buffers *buffers)
{
	return buffers->count ? buffers->iov->iov_base : NULL;
}

/* For an eager message, and for an offer with nothing to fetch or nobody to fetch it from. */
static inline void deliver_now(const struct weft_arrival *arrival,
			       const struct weft_receive_request *request,
			       struct weft_receive *multi, bool hole)
{
	static const struct weft_outcome unmapped = { FI_EFAULT,
						      "the receive's buffer is not mapped" };
	static const struct weft_outcome orphaned = {
		FI_ECONNRESET, "the sender was lost, or gave its message up, before the match"
	};
	const struct weft_eager *eager = &arrival->offer.eager;
	size_t length = weft_min(arrival->offer.length, request->length);
	/* With every field named, the compiler does not clear it first. */
	struct ending ending = {
		.port = arrival->port,
		.peer = arrival->peer,
		.name = arrival->name,
		.source = arrival->source,
		.flags = request->flags,
		.counter = request->counter,
		.multi = multi,
		.outcome = WEFT_SUCCESS,
		.completion = { .context = request->context,
				.flags = weft_receive_flags(&eager->head),
				.length = length,
				.buffer = buffer_of(&request->buffers),
				.data = eager->data,
				.tag = eager->tag,
				.source = FI_ADDR_NOTAVAIL,
				.error = 0,
				.lost = arrival->offer.length - length,
				.detail = NULL },
	};

	if (unlikely(hole))
		ending.outcome = unmapped;
	else if (likely(!weft_arrival_is_offer(arrival)))
		weft_iov_scatter(request->buffers.iov, 0, arrival->payload, length);
	else if (length)
		ending.outcome = orphaned;
	weft_acknowledge_match(arrival);
	report(&ending);
}

static void list_pull(struct weft_op *op, const struct weft_arrival *arrival,
		      const struct weft_receive_request *receive, struct weft_receive *multi)
{
	const struct weft_offer *offer = &arrival->offer;
	struct weft_request *request = &op->request;

	request->verb = WEFT_READ;
	request->flags = receive->flags;
	request->context = receive->context;
	request->counter = receive->counter;
	request->data = offer->eager.data;
	request->tag = offer->eager.tag;
	request->length = weft_min(offer->length, receive->length);
	weft_buffers_copy(&request->result, &receive->buffers);
	op->is.pull = true;
	op->is.by_message = !(offer->eager.head.flags & WEFT_READABLE);
	op->pull.multi = multi;
	op->pull.iova = offer->iova;
	op->pull.rkey = offer->rkey;
	op->pull.lost = offer->length - request->length;
	op->pull.offer = offer->eager.head;
	if (multi)
		multi->pulls++;
	weft_list_add_tail(&op->peer->busy->pulls, &op->node);
}

static void start_pull(struct weft_op *op, const struct weft_arrival *arrival,
		       const struct weft_receive_request *receive, struct weft_receive *multi)
{
	struct weft_peer *peer = op->peer;

	list_pull(op, arrival, receive, multi);
	weft_peer_block(peer);
	weft_pump_pulls(peer);
	/* A pull may be posted and never polled for. */
	weft_hub_nudge(&peer->transport->hub);
}

/* The buffer may have lost its pages since it was posted. */
static inline bool meets_hole(const struct weft_arrival *arrival,
			      const struct weft_receive_request *request)
{
	return unlikely(arrival->port->transport->space->remaps) &&
	       !weft_buffers_are_mapped(&request->buffers, arrival->offer.length, true);
}

/* Takes what delivering needs, so that it cannot fail half way. */
static inline bool prepare(const struct weft_arrival *arrival, size_t room, bool multi,
			   struct weft_op **op)
{
	struct weft_sink *sink = &arrival->port->sinks[WEFT_RX];

	*op = NULL;
	if (unlikely(!weft_sink_cover(sink, sink->claims + 1 + multi)))
		return false;
	if (weft_arrival_is_offer(arrival) && arrival->peer && room && arrival->offer.length) {
		*op = weft_op_get(arrival->peer);
		if (!*op)
			return false;
	}
	sink->claims += 1 + multi;
	return true;
}

bool weft_deliver(const struct weft_arrival *arrival, const struct weft_receive_request *request)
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

bool weft_deliver_multi(const struct weft_arrival *arrival, struct weft_receive *multi)
{
	struct weft_receive_request part = multi->request;
	size_t room = part.length - multi->used;
	struct weft_op *op;
	bool hole;

	part.length = weft_min(room, arrival->offer.length);
	if (room)
		part.buffers.iov[0] =
			(struct iovec){ (char *)part.buffers.iov->iov_base + multi->used,
					part.length };
	hole = room && meets_hole(arrival, &part);
	if (!prepare(arrival, hole ? 0 : room, true, &op))
		return false;
	multi->used += part.length;
	if (room - part.length < weft_max(part.min_free, 1))
		weft_receive_retire(multi);

	if (op)
		start_pull(op, arrival, &part, multi);
	else
		deliver_now(arrival, &part, multi, hole);
	return true;
}

struct weft_op *weft_deliver_later(const struct weft_arrival *arrival,
				   const struct weft_receive_request *request)
{
	struct weft_sink *sink = &arrival->port->sinks[WEFT_RX];
	struct weft_op *op;

	if (meets_hole(arrival, request) || !weft_sink_cover(sink, sink->claims + 1))
		return NULL;
	op = weft_op_get(arrival->peer);
	if (!op)
		return NULL;
	sink->claims++;
	list_pull(op, arrival, request, NULL);
	weft_op_start(op, WEFT_PATH_MESSAGE);
	op->sent = op->request.length;
	weft_op_leave(op);
	return op;
}

void weft_pull_report(struct weft_op *op, struct weft_outcome outcome)
{
	const struct weft_request *request = &op->request;
	struct weft_peer *peer = op->peer;
	struct ending ending = {
		.port = peer->port,
		.peer = peer,
		.name = &peer->channel.name,
		.source = peer->channel.name_id,
		.flags = request->flags,
		.counter = request->counter,
		.multi = op->pull.multi,
		.outcome = outcome,
		.completion = { .context = request->context,
				.flags = weft_receive_flags(&op->pull.offer),
				.length = request->length,
				.buffer = buffer_of(&request->result),
				.data = request->data,
				.tag = request->tag,
				.lost = op->pull.lost },
	};

	if (!peer->channel.error &&
	    (op->pull.offer.type == WEFT_TYPE_OFFER || op->pull.offer.flags & WEFT_REPLY_WANTED))
		weft_reply_done(peer, op->pull.offer.id, WEFT_OK);
	if (ending.multi)
		ending.multi->pulls--;
	report(&ending);
}

static enum weft_step_result step_pull(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	struct weft_pull pull = {
		.head = { .type = WEFT_TYPE_PULL, .id = op->id },
		.offer_id = op->pull.offer.id,
		.offset = op->sent,
		.end = op->request.length,
	};

	if (!op->is.path && (op->is.helped || !op->is.by_message) && weft_visit_pull(op)) {
		weft_count(&peer->transport->stats, rendezvous_direct);
		weft_op_finish(op, WEFT_SUCCESS);
		return WEFT_LEFT;
	}
	if (op->is.helped)
		return WEFT_HELD;
	if (!op->is.path) {
		bool nic = !op->is.by_message && weft_peer_may_offload(peer);

		weft_op_start(op, nic ? WEFT_PATH_NIC : WEFT_PATH_MESSAGE);
		weft_stats_add(&peer->transport->stats,
			       nic ? WEFT_STAT_rendezvous_nic : WEFT_STAT_rendezvous_message, 1);
	}
	if (op->is.path == WEFT_PATH_NIC)
		return weft_offload_emit(op);
	if (!weft_peer_send(peer, &pull, sizeof(pull), NULL, 0, 0, 0))
		return WEFT_HELD;
	op->sent = op->request.length;
	return weft_op_leave(op);
}

bool weft_pump_pulls(struct weft_peer *peer)
{
	struct weft_op *op;
	bool moved = false;

	while (peer->channel.up &&
	       (op = weft_list_first(&peer->busy->pulls, struct weft_op, node)) &&
	       step_pull(op) != WEFT_HELD)
		moved = true;
	return moved;
}
