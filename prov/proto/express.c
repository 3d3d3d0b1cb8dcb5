/*
 * The shortcut for small, simple requests that nothing holds up. It is compiled once for each verb,
 * chooses as schedule.c would and sends the same messages. Whatever it cannot finish or send at once it
 * leaves untouched, for the long way.
 */
#include <float.h>
#include "offload.h"
#include "order.h"
#include "post.h"
#include "send.h"
#include "simple.h"
#include "target.h"

/* Between the caller's buffer and memory that the CPU can reach: an atomic's old value, or the target. */
WEFT_INLINE void copy(const struct weft_simple *simple, enum weft_verb verb, void *remote)
{
	if (verb == WEFT_WRITE)
		weft_copy(remote, simple->buffer, simple->length);
	else if (weft_verb_has_result(verb))
		weft_copy(weft_simple_result(simple, verb), remote,
			  weft_simple_length(simple, verb));
}

WEFT_INLINE void report(struct weft_port *port, const struct weft_simple *simple,
			enum weft_verb verb)
{
	weft_report_success(port, verb, simple->flags, simple->context,
			    weft_simple_length(simple, verb), 0);
}

WEFT_INLINE void report_direct(struct weft_port *port, const struct weft_simple *simple,
			       enum weft_verb verb)
{
	weft_stats_add(&port->transport->stats,
		       weft_verb_is_atomic(verb) ? WEFT_STAT_atomic_direct : WEFT_STAT_rma_direct,
		       1);
	report(port, simple, verb);
}

WEFT_INLINE bool on_own_memory(struct weft_peer *peer, const struct weft_simple *simple,
			       enum weft_verb verb)
{
	struct weft_range range = weft_simple_range(simple, verb);
	struct weft_spot spot = weft_spot_at(peer, &range, weft_access_needed(verb, FI_SUM));

	if (unlikely(!spot.region || weft_behind_messages(peer, verb)))
		return false;
	if (weft_verb_is_atomic(verb)) {
		struct weft_word_result result =
			weft_spot_update(spot, weft_simple_update(simple, verb));

		if (unlikely(!result.applied))
			return false;
		copy(simple, verb, &result.old);
	} else {
		copy(simple, verb, spot.bytes);
	}
	weft_spot_count(spot, peer->port, verb);
	report_direct(peer->port, simple, verb);
	return true;
}

WEFT_INLINE bool may_bypass_target(const struct weft_known_region *known, enum weft_verb verb)
{
	uint32_t right = weft_right_for(verb);

	return (known->rights & (verb == WEFT_WRITE ? right | WEFT_MUST_ANNOUNCE : right)) == right;
}

WEFT_INLINE bool on_window(struct weft_peer *peer, const struct weft_known_region *known,
			   const struct weft_simple *simple, enum weft_verb verb)
{
	char *bytes = known->window.base + (simple->address - known->origin);
	struct weft_conn *conn = peer->channel.conn;

	if (unlikely(weft_behind_messages(peer, verb) ||
		     (weft_verb_is_atomic(verb) && (uintptr_t)bytes % sizeof(uint64_t)) ||
		     !weft_visit_begin(conn, peer->busy->withdrawals_heard)))
		return false;
	if (weft_verb_is_atomic(verb)) {
		uint64_t old =
			weft_word_update_shared((void *)bytes, weft_simple_update(simple, verb));

		copy(simple, verb, &old);
	} else {
		copy(simple, verb, bytes);
	}
	weft_visit_end(conn);
	report_direct(peer->port, simple, verb);
	return true;
}

/* Takes the pool's next operation, for a request that has left under its name. */
WEFT_INLINE void await(struct weft_op *op, struct weft_peer *peer, const struct weft_simple *simple,
		       enum weft_verb verb, enum weft_path path)
{
	struct weft_transport *transport = peer->transport;
	struct weft_busy *busy = peer->busy;

	weft_pool_take(&transport->ops, op);
	weft_list_add_tail(&busy->awaiting, &op->node);
	op->peer = peer;
	op->offloads = path == WEFT_PATH_NIC;
	op->sent = weft_simple_length(simple, verb);
	op->received = 0;
	op->sends_before = peer->sends;
	op->mark = 0;
	op->is = (struct weft_op_state){ .path = path, .left = true, .express = true };
	weft_simple_outline(&op->request, simple, verb);

	busy->unfinished++;
	busy->started[path][verb]++;
	busy->active++;
	busy->followers = 0;
	peer->port->active++;
	weft_count_path(transport, verb, path);
}

WEFT_INLINE bool by_message(struct weft_peer *peer, const struct weft_simple *simple,
			    enum weft_verb verb)
{
	struct weft_op *op = peer->transport->ops.free;
	struct weft_busy *busy = peer->busy;
	bool atomic = weft_verb_is_atomic(verb);
	struct {
		struct weft_simple_access head;
		uint64_t operand, compare;
	} message;
	size_t words = 0;

	if (unlikely(!op || busy == &weft_idle || !weft_message_may_start(peer, verb) ||
		     (weft_verb_fetches(verb) &&
		      busy->fetching > WEFT_FETCH_WINDOW - sizeof(uint64_t))))
		return false;
	message.head.access = (struct weft_access){
		.head = { .type = (uint8_t)verb,
			  .flags = busy->unfinished ? WEFT_LAST : WEFT_LAST | WEFT_ALONE,
			  .count = 1,
			  .status = atomic ? LDBL_MANT_DIG : 0,
			  .id = op->id },
		.datatype = atomic ? WEFT_SIMPLE_DATATYPE : 0,
		.op = atomic ? weft_simple_op(verb) : 0,
	};
	message.head.range = weft_simple_range(simple, verb);
	if (atomic) {
		struct weft_word_update update = weft_simple_update(simple, verb);

		message.operand = update.operand;
		message.compare = update.compare;
		words = 1 + update.swap;
	}
	if (unlikely(!weft_peer_send_short(
		    peer, &message, sizeof(message.head) + words * sizeof(uint64_t), simple->buffer,
		    verb == WEFT_WRITE ? simple->length : 0)))
		return false;
	await(op, peer, simple, verb, WEFT_PATH_MESSAGE);
	busy->fetching += weft_verb_fetches(verb) ? sizeof(uint64_t) : 0;
	return true;
}

WEFT_INLINE bool on_nic(struct weft_peer *peer, struct weft_known_region *known,
			const struct weft_simple *simple, enum weft_verb verb)
{
	struct weft_range range = weft_simple_range(simple, verb);
	bool injected = verb != WEFT_READ && simple->flags & FI_INJECT;
	struct weft_op *op = peer->transport->ops.free;
	struct weft_port *port = peer->port;
	struct weft_offload offload;

	if (unlikely(!op || peer->busy->withdrawals || !may_bypass_target(known, verb) ||
		     weft_behind_messages(peer, verb) ||
		     (injected && range.length > sizeof(op->small_copy))))
		return false;
	offload.cookie = op;
	offload.iova = weft_iova_of(known, &range);
	offload.rkey = known->rkey;
	offload.local = verb == WEFT_WRITE ? simple->buffer : weft_simple_result(simple, verb);
	offload.length = range.length;
	offload.flags =
		weft_verb_has_result(verb) ?
			WEFT_AWAITED :
			weft_modify_flags(port, simple->flags, port->counters[WEFT_EVENT_WRITE]);
	if (unlikely(weft_needs_fence(peer, verb)))
		offload.flags |= WEFT_FENCED;
	if (weft_verb_is_atomic(verb)) {
		struct weft_word_update update = weft_simple_update(simple, verb);

		if (unlikely(!peer->channel.conn->atomics || offload.iova % sizeof(uint64_t)))
			return false;
		offload.kind = update.swap ? WEFT_OFFLOAD_SWAP : WEFT_OFFLOAD_ADD;
		offload.operand = update.operand;
		offload.compare = update.compare;
	} else {
		/* Copying a few bytes costs less than checking a descriptor. */
		offload.kind = verb == WEFT_READ ? WEFT_OFFLOAD_READ : WEFT_OFFLOAD_WRITE;
		offload.pin = offload.length <= WEFT_CACHE_LINE || injected ?
				      NULL :
				      weft_region_pin(simple->region, peer->transport->space,
						      offload.local, offload.length,
						      verb == WEFT_READ ? WEFT_PIN_WRITE : 0);
	}
	if (unlikely(!weft_channel_offload(&peer->channel, &offload)))
		return false;
	await(op, peer, simple, verb, WEFT_PATH_NIC);
	peer->busy->offloads++;
	known->uses += weft_verb_is_atomic(verb);
	/* It may have to go again. */
	weft_simple_detail(&op->request, simple, verb);
	if (injected)
		weft_buffers_keep(&op->request.compare,
				  weft_buffers_keep(&op->request.source, (char *)op->small_copy));
	return true;
}

/* The description that holds the access, or NULL. */
WEFT_INLINE struct weft_known_region *
description_of(struct weft_peer *peer, const struct weft_simple *simple, enum weft_verb verb)
{
	struct weft_known_region *known =
		weft_map_get_again(&peer->busy->descriptions, simple->key);

	if (unlikely(!known || !weft_within(simple->address, weft_simple_length(simple, verb),
					    known->origin, known->length)))
		return NULL;
	return known;
}

WEFT_INLINE bool through_nic(struct weft_peer *peer, const struct weft_simple *simple,
			     enum weft_verb verb)
{
	struct weft_known_region *known = description_of(peer, simple, verb);

	return likely(known) && on_nic(peer, known, simple, verb);
}

WEFT_INLINE bool to_neighbour(struct weft_peer *peer, const struct weft_simple *simple,
			      enum weft_verb verb)
{
	const struct weft_known_region *known = description_of(peer, simple, verb);

	if (unlikely(!known))
		return false;
	if (known->window.base && may_bypass_target(known, verb))
		return on_window(peer, known, simple, verb);
	return by_message(peer, simple, verb);
}

WEFT_INLINE bool as_send(struct weft_peer *peer, const struct weft_simple *simple,
			 enum weft_verb verb)
{
	struct weft_eager head;

	if (unlikely(!weft_message_may_start(peer, verb) ||
		     weft_allowance_cost(simple->length) > peer->allowance ||
		     weft_reply_wanted(peer->port, simple->flags, 0)))
		return false;
	head = weft_envelope(verb, simple->flags, simple->tag, simple->data,
			     (struct weft_head){ .type = (uint8_t)verb, .id = peer->received });
	if (unlikely(!weft_peer_send_short(peer, &head, sizeof(head), simple->buffer,
					   simple->length)))
		return false;
	weft_note_eager(peer, simple->length, false);
	report(peer->port, simple, verb);
	return true;
}

/* The lock is held. */
static WEFT_NOINLINE int take_long_way(struct weft_port *port, const struct weft_simple *simple,
				       enum weft_verb verb)
{
	struct weft_request request;

	request.address = simple->route >> WEFT_ROUTE_LANE_BITS;
	request.lane = simple->route % WEFT_LANES_MAX;
	request.tag = request.data = 0;
	weft_simple_outline(&request, simple, verb);
	weft_simple_detail(&request, simple, verb);
	return weft_post_and_unlock(port, &request);
}

static WEFT_COLD int turn_back(struct weft_port *port, const struct weft_simple *simple,
			       enum weft_verb verb)
{
	weft_sink_skip(&port->sinks[WEFT_TX]);
	return take_long_way(port, simple, verb);
}

/* Ends a post for which the lock is held, and the sink has room. */
typedef int ending(struct weft_port *port, const struct weft_simple *simple,
		   struct weft_peer *peer);

/* Each way is a function of its own, so that none saves registers for another. */
#define DEFINE_ENDING(way, name, verb)                                                            \
	static WEFT_NOINLINE int name##_##way(                                                    \
		struct weft_port *port, const struct weft_simple *simple, struct weft_peer *peer) \
	{                                                                                         \
		port->sinks[WEFT_TX].claims++;                                                    \
		if (unlikely(!way(peer, simple, verb)))                                           \
			return turn_back(peer->port, simple, verb);                               \
		weft_unlock(peer->transport->hub.lock);                                           \
		return 0;                                                                         \
	}

#define DEFINE_ENDINGS(name, verb)               \
	DEFINE_ENDING(on_own_memory, name, verb) \
	DEFINE_ENDING(to_neighbour, name, verb)  \
	DEFINE_ENDING(through_nic, name, verb)   \
	DEFINE_ENDING(by_message, name, verb)

DEFINE_ENDINGS(write, WEFT_WRITE)
DEFINE_ENDINGS(read, WEFT_READ)
DEFINE_ENDINGS(add, WEFT_ATOMIC)
DEFINE_ENDINGS(fetch_add, WEFT_FETCH_ATOMIC)
DEFINE_ENDINGS(swap, WEFT_COMPARE_ATOMIC)
DEFINE_ENDING(as_send, send, WEFT_SEND)
DEFINE_ENDING(as_send, send_tagged, WEFT_SEND_TAGGED)

#define ENDINGS(name)                                                                           \
	{                                                                                       \
		[WEFT_LINK_SELF] = name##_on_own_memory, [WEFT_LINK_SHM] = name##_to_neighbour, \
		[WEFT_LINK_RC] = name##_through_nic, [WEFT_LINK_UD] = name##_by_message,        \
		[WEFT_LINK_TCP] = name##_by_message,                                            \
	}

WEFT_INLINE ending *ending_for(const struct weft_peer *peer, enum weft_verb verb)
{
	static ending *const accesses[WEFT_SEND][WEFT_LINK_KINDS] = {
		[WEFT_WRITE] = ENDINGS(write),	       [WEFT_READ] = ENDINGS(read),
		[WEFT_ATOMIC] = ENDINGS(add),	       [WEFT_FETCH_ATOMIC] = ENDINGS(fetch_add),
		[WEFT_COMPARE_ATOMIC] = ENDINGS(swap),
	};

	if (weft_verb_is_send(verb))
		return verb == WEFT_SEND ? send_as_send : send_tagged_as_send;
	return accesses[verb][peer->channel.conn->ops->kind];
}

WEFT_INLINE int post_with_room(struct weft_port *port, const struct weft_simple *simple,
			       enum weft_verb verb)
{
	struct weft_peer *peer = weft_peer_at_hand(port, simple->route);

	if (unlikely(!peer || port->transport->hub.batch.more || !peer->channel.up ||
		     weft_list_linked(&peer->busy->blocked) ||
		     peer->busy->active >= port->attr.tx_size))
		return take_long_way(port, simple, verb);
	return ending_for(peer, verb)(port, simple, peer);
}

/* For all verbs: has the calls that waiting for the lock and making room take. */
static WEFT_NOINLINE int prepare_and_post(struct weft_port *port, const struct weft_simple *simple,
					  enum weft_verb verb, bool locked)
{
	struct weft_sink *sink = &port->sinks[WEFT_TX];

	if (!locked)
		weft_lock(port->transport->hub.lock);
	if (unlikely(!weft_sink_cover(sink, sink->claims + 1)))
		return take_long_way(port, simple, verb);
	return post_with_room(port, simple, verb);
}

WEFT_INLINE int post(struct weft_port *port, const struct weft_simple *simple, enum weft_verb verb)
{
	const struct weft_sink *sink = &port->sinks[WEFT_TX];

	if (unlikely(!weft_trylock(port->transport->hub.lock)))
		return prepare_and_post(port, simple, verb, false);
	if (unlikely(sink->reserved <= sink->claims) && sink->queue)
		return prepare_and_post(port, simple, verb, true);
	return post_with_room(port, simple, verb);
}

#define DEFINE_EXPRESS(name, verb)                                                        \
	int weft_express_##name(struct weft_port *port, const struct weft_simple *simple) \
	{                                                                                 \
		return post(port, simple, verb);                                          \
	}

DEFINE_EXPRESS(write, WEFT_WRITE)
DEFINE_EXPRESS(read, WEFT_READ)
DEFINE_EXPRESS(add, WEFT_ATOMIC)
DEFINE_EXPRESS(fetch_add, WEFT_FETCH_ATOMIC)
DEFINE_EXPRESS(swap, WEFT_COMPARE_ATOMIC)
DEFINE_EXPRESS(send, WEFT_SEND)
DEFINE_EXPRESS(send_tagged, WEFT_SEND_TAGGED)
