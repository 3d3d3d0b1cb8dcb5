/*
 * Operations to one peer start in the order of their posting. Messages are then handled in that
 * order, and so are offloads, with a fence after reads and atomics. Between the two there is no
 * order, so an operation that must not pass an unfinished one takes its path, or waits for it.
 */
#include <weft/base/iov.h>
#include <weft/proto/directory.h>
#include "schedule.h"
#include "send.h"

#define SENDS (WEFT_VERB_BIT(WEFT_SEND) | WEFT_VERB_BIT(WEFT_SEND_TAGGED))
#define FETCHES (WEFT_VERB_BIT(WEFT_FETCH_ATOMIC) | WEFT_VERB_BIT(WEFT_COMPARE_ATOMIC))
#define RMA_READS WEFT_VERB_BIT(WEFT_READ)
#define RMA_WRITES WEFT_VERB_BIT(WEFT_WRITE)
#define ATOMIC_READS FETCHES
#define ATOMIC_WRITES (FETCHES | WEFT_VERB_BIT(WEFT_ATOMIC))
#define READS (RMA_READS | ATOMIC_READS)
#define WRITES (RMA_WRITES | ATOMIC_WRITES)

/* A stream that began as messages pauses after this many, so that it gets back to the NIC. */
enum {
	FOLLOWERS_MAX = 64
};

void weft_order_init(struct weft_port *port)
{
	/* Sends are always in order among themselves. */
	static const struct {
		uint64_t bit;
		uint8_t later, earlier;
	} rules[] = {
		{ FI_ORDER_RAR, READS, READS },
		{ FI_ORDER_RAW, READS, WRITES },
		{ FI_ORDER_RAS, READS, SENDS },
		{ FI_ORDER_WAR, WRITES, READS },
		{ FI_ORDER_WAW, WRITES, WRITES },
		{ FI_ORDER_WAS, WRITES, SENDS },
		{ FI_ORDER_SAR, SENDS, READS },
		{ FI_ORDER_SAW, SENDS, WRITES },
		{ FI_ORDER_RMA_RAR, RMA_READS, RMA_READS },
		{ FI_ORDER_RMA_RAW, RMA_READS, RMA_WRITES },
		{ FI_ORDER_RMA_WAR, RMA_WRITES, RMA_READS },
		{ FI_ORDER_RMA_WAW, RMA_WRITES, RMA_WRITES },
		{ FI_ORDER_ATOMIC_RAR, ATOMIC_READS, ATOMIC_READS },
		{ FI_ORDER_ATOMIC_RAW, ATOMIC_READS, ATOMIC_WRITES },
		{ FI_ORDER_ATOMIC_WAR, ATOMIC_WRITES, ATOMIC_READS },
		{ FI_ORDER_ATOMIC_WAW, ATOMIC_WRITES, ATOMIC_WRITES },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		for (enum weft_verb verb = 0; verb < WEFT_VERBS; verb++) {
			if (port->attr.order & rules[i].bit && rules[i].later & WEFT_VERB_BIT(verb))
				port->follows[verb] |= rules[i].earlier;
		}
	}
}

/* The verbs of the unfinished accesses on a path that an operation must not pass. */
static inline unsigned int ahead(const struct weft_peer *peer, enum weft_verb later,
				 enum weft_path path)
{
	unsigned int follows = peer->port->follows[later], verbs = 0;

	if (!follows || !peer->busy->unfinished)
		return 0;
	for (enum weft_verb verb = 0; verb < WEFT_SEND; verb++)
		verbs |= peer->busy->started[path][verb] ? WEFT_VERB_BIT(verb) : 0;
	return verbs & follows;
}

/* Whether it must not pass a message. A send is done here before the peer has handled it. */
static inline bool behind_messages(const struct weft_peer *peer, enum weft_verb verb)
{
	uint64_t sends = peer->port->follows[verb] & SENDS ? peer->sends : peer->sends_fenced;

	return peer->sends_arrived < sends || ahead(peer, verb, WEFT_PATH_MESSAGE);
}

/* The target takes a read's bytes as the link has room for them, so only reads can follow it. */
static inline bool behind_streamed_read(const struct weft_peer *peer, enum weft_verb verb)
{
	return verb != WEFT_READ && ahead(peer, verb, WEFT_PATH_MESSAGE) & RMA_READS;
}

static inline void start(struct weft_op *op, enum weft_path path)
{
	static const enum weft_stat stats[2][WEFT_PATHS] = {
		{ [WEFT_PATH_MESSAGE] = WEFT_STAT_rma_message,
		  [WEFT_PATH_NIC] = WEFT_STAT_rma_nic },
		{ [WEFT_PATH_MESSAGE] = WEFT_STAT_atomic_message,
		  [WEFT_PATH_NIC] = WEFT_STAT_atomic_nic },
	};
	enum weft_verb verb = op->request.verb;

	weft_op_start(op, path);
	if (!weft_verb_is_send(verb) && !op->is.placed)
		weft_stats_add(&op->peer->transport->stats, stats[weft_verb_is_atomic(verb)][path],
			       1);
}

static inline bool pass_fence(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	if (peer->busy->unfinished)
		return false;
	peer->sends_fenced = peer->sends;
	op->request.flags &= ~FI_FENCE;
	return true;
}

static inline enum weft_verdict choose_path(struct weft_op *op)
{
	if (weft_verb_is_send(op->request.verb) || op->is.by_message)
		return WEFT_USE_MESSAGE;
	if (weft_channel_is_neighbour(&op->peer->channel))
		return weft_visit_verdict(op);
	return weft_peer_may_offload(op->peer) ? weft_offload_verdict(op) : WEFT_USE_MESSAGE;
}

/* On a neighbour, starting may be all that it takes. */
static inline bool try_start(struct weft_op *op)
{
	enum weft_verb verb = op->request.verb;
	struct weft_peer *peer = op->peer;
	enum weft_verdict verdict;
	unsigned int offloads_ahead;

	if (unlikely(op->request.flags & FI_FENCE) && !pass_fence(op))
		return false;
	verdict = choose_path(op);
	if (verdict == WEFT_WAIT)
		return false;

	offloads_ahead = ahead(peer, verb, WEFT_PATH_NIC);
	if (verdict == WEFT_USE_NIC && !behind_messages(peer, verb)) {
		op->is.fenced = offloads_ahead & (verb == WEFT_READ ? ATOMIC_WRITES : ~RMA_WRITES);
		peer->busy->followers = 0;
		start(op, WEFT_PATH_NIC);
		return true;
	}
	if (verdict == WEFT_USE_CPU && !behind_messages(peer, verb)) {
		peer->busy->followers = 0;
		if (!weft_visit(op))
			start(op, WEFT_PATH_MESSAGE);
		return true;
	}
	if (verdict != WEFT_USE_MESSAGE && peer->busy->followers >= FOLLOWERS_MAX &&
	    ahead(peer, verb, WEFT_PATH_MESSAGE))
		return false;
	/* An offload may yet be refused and go again, after this. */
	if (offloads_ahead || behind_streamed_read(peer, verb))
		return false;
	peer->busy->followers = verdict != WEFT_USE_MESSAGE ? peer->busy->followers + 1 : 0;
	start(op, WEFT_PATH_MESSAGE);
	return true;
}

static inline enum weft_step_result step(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	if (unlikely(!peer->channel.up))
		return WEFT_HELD;
	if (!op->is.path && !try_start(op)) {
		weft_channel_settle(&peer->channel);
		return WEFT_HELD;
	}
	if (!op->peer)
		return WEFT_LEFT;
	if (op->is.path == WEFT_PATH_NIC)
		return weft_offload_emit(op);
	return weft_verb_is_send(op->request.verb) ? weft_send_emit(op) : weft_access_emit(op);
}

/* These are older than all that is queued or on the NIC, so none of that holds them up. */
static enum weft_step_result step_again(struct weft_op *op)
{
	if (!op->peer->channel.up)
		return WEFT_HELD;
	if (!op->is.path) {
		if (behind_streamed_read(op->peer, op->request.verb))
			return WEFT_HELD;
		start(op, WEFT_PATH_MESSAGE);
	}
	return weft_access_emit(op);
}

bool weft_pump_operations(struct weft_peer *peer)
{
	enum weft_step_result result = WEFT_LEFT;
	bool moved = false;

	while (result == WEFT_LEFT) {
		struct weft_op *queued = weft_list_first(&peer->busy->queue, struct weft_op, node);
		struct weft_op *again = weft_list_first(&peer->busy->again, struct weft_op, node);

		/* The fragments of two accesses never mix. */
		if (again && !(queued && queued->is.path == WEFT_PATH_MESSAGE))
			result = step_again(again);
		else if (queued)
			result = step(queued);
		else
			break;
		moved |= result != WEFT_HELD;
	}
	return moved;
}

static inline void copy_request(struct weft_request *to, const struct weft_request *from)
{
	memcpy(to, from, offsetof(struct weft_request, range[1]));
	for (size_t i = 1; unlikely(i < from->range_count); i++)
		to->range[i] = from->range[i];
	weft_buffers_copy(&to->source, &from->source);
	weft_buffers_copy(&to->result, &from->result);
	weft_buffers_copy(&to->compare, &from->compare);
	if (to->verb == WEFT_READ)
		to->flags &= ~FI_REMOTE_CQ_DATA;
}

static inline char *keep(struct weft_buffers *buffers, char *copy)
{
	char *end;

	if (!buffers->count)
		return copy;
	end = weft_iov_gather(copy, buffers->iov, buffers->count);
	buffers->iov[0] = (struct iovec){ copy, (size_t)(end - copy) };
	buffers->region[0] = NULL;
	buffers->count = 1;
	return end;
}

/* Injected data is copied only if the operation may still need it. */
static inline void keep_injected(struct weft_op *op)
{
	struct weft_request *request = &op->request;
	char *copy = (char *)op->small_copy;

	if (!op->peer || (op->is.left && op->is.path == WEFT_PATH_MESSAGE && !op->is.parked))
		return;
	if (2 * request->length > sizeof(op->small_copy))
		copy = op->copy = weft_pool_get(&op->peer->transport->copies);
	keep(&request->compare, keep(&request->source, copy));
	if (!op->is.left || op->is.offered) {
		op->is.held = true;
		op->peer->transport->injects_held++;
		weft_hub_chase(&op->peer->transport->hub);
	}
}

/* Does the whole of a request inside the call, if it can and nothing stands in its way. */
static inline bool finish_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	enum weft_verb verb = request->verb;

	if (!peer->channel.up || !weft_list_empty(&peer->busy->queue) ||
	    !weft_list_empty(&peer->busy->again))
		return false;
	if (request->flags & FI_FENCE &&
	    (peer->busy->unfinished || peer->sends_arrived < peer->sends))
		return false;
	if (weft_verb_is_send(verb))
		return !ahead(peer, verb, WEFT_PATH_NIC) && !behind_streamed_read(peer, verb) &&
		       weft_send_at_once(peer, request);
	if (weft_channel_is_neighbour(&peer->channel))
		return !behind_messages(peer, verb) && weft_visit_at_once(peer, request);
	if (!weft_channel_is_local(&peer->channel) || behind_messages(peer, verb))
		return false;
	weft_request_report(peer, request, weft_access_directly(peer, request));
	return true;
}

static inline int accept_request(struct weft_peer *peer, const struct weft_request *request)
{
	struct weft_transport *transport = peer->transport;
	bool injected = request->flags & FI_INJECT;
	bool first = weft_list_empty(&peer->busy->queue) && weft_list_empty(&peer->busy->again);
	enum weft_step_result result = WEFT_HELD;
	struct weft_op *op;

	/* Nothing may fail once it has started. */
	if (unlikely(injected && !transport->copies.free) && !weft_pool_grow(&transport->copies))
		return -FI_ENOMEM;
	op = weft_op_get(peer);
	if (unlikely(!op))
		return -FI_ENOMEM;
	copy_request(&op->request, request);
	peer->busy->active++;
	peer->port->active++;
	weft_list_add_tail(&peer->busy->queue, &op->node);

	if (likely(first))
		result = step(op);
	if (unlikely(result != WEFT_LEFT)) {
		weft_peer_block(peer);
		weft_hub_nudge(&transport->hub);
	}
	if (injected)
		keep_injected(op);
	return 0;
}

static inline int post_to(struct weft_port *port, struct weft_peer *peer,
			  const struct weft_request *request)
{
	int err;

	/* The limit is per peer, so that one that is stuck holds up no other. */
	if (unlikely(peer->busy->active >= port->attr.tx_size) &&
	    !(request->flags & WEFT_UNLIMITED))
		return -FI_EAGAIN;
	if (unlikely(!weft_sink_claim(&port->sinks[WEFT_TX])))
		return -FI_ENOMEM;

	if (finish_at_once(peer, request))
		return 0;
	err = accept_request(peer, request);
	if (unlikely(err))
		weft_sink_skip(&port->sinks[WEFT_TX]);
	return err;
}

static inline int post(struct weft_transport *transport, const struct weft_request *request)
{
	struct weft_peer *peer =
		weft_map_get(&transport->routes, weft_route_key(request->address, request->lane));
	int err;

	if (unlikely(!peer || !peer->channel.listed || request->address >> 48 ||
		     load_relaxed(&transport->directory->removals) != transport->removals)) {
		err = weft_peer_route(transport, request, &peer);
		if (err)
			return err;
	}
	return post_to(&transport->port, peer, request);
}

static inline int end_post(struct weft_transport *transport, int err)
{
	weft_unlock(transport->hub.lock);
	/* A caller that only retries would keep the service thread from the lock. */
	if (unlikely(err == -FI_EAGAIN))
		weft_hub_poll(&transport->hub);
	return err;
}

/* Each of the two has the whole path inlined. */
__attribute__((flatten)) int weft_transport_post(struct weft_transport *transport,
						 const struct weft_request *request)
{
	weft_lock(transport->hub.lock);
	return end_post(transport, post(transport, request));
}

__attribute__((flatten)) int weft_port_post(struct weft_port *port,
					    const struct weft_request *request)
{
	weft_lock(port->transport->hub.lock);
	return end_post(port->transport,
			likely(port->peer) ? post_to(port, port->peer, request) : -FI_ENOTCONN);
}
