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
#include "target.h"

WEFT_INLINE bool has_result(enum weft_verb verb)
{
	return verb == WEFT_READ || weft_verb_fetches(verb);
}

WEFT_INLINE size_t length_of(const struct weft_request *request, enum weft_verb verb)
{
	return weft_verb_is_atomic(verb) ? sizeof(uint64_t) : request->length;
}

WEFT_INLINE struct weft_word_update word_update(const struct weft_request *request,
						enum weft_verb verb)
{
	struct weft_word_update update = { .swap = verb == WEFT_COMPARE_ATOMIC };

	memcpy(&update.operand, request->source.iov->iov_base, sizeof(uint64_t));
	if (update.swap)
		memcpy(&update.compare, request->compare.iov->iov_base, sizeof(uint64_t));
	return update;
}

/* Between the caller's buffer and memory that the CPU can reach: an atomic's old value, or the target. */
WEFT_INLINE void copy(const struct weft_request *request, enum weft_verb verb, void *remote)
{
	if (verb == WEFT_WRITE)
		weft_copy(remote, request->source.iov->iov_base, request->length);
	else if (has_result(verb))
		weft_copy(request->result.iov->iov_base, remote, length_of(request, verb));
}

WEFT_INLINE void report_direct(struct weft_port *port, const struct weft_request *request,
			       enum weft_verb verb)
{
	weft_stats_add(&port->transport->stats,
		       weft_verb_is_atomic(verb) ? WEFT_STAT_atomic_direct : WEFT_STAT_rma_direct,
		       1);
	weft_report_success(port, request, verb, NULL);
}

WEFT_INLINE bool on_own_memory(struct weft_peer *peer, const struct weft_request *request,
			       enum weft_verb verb)
{
	struct weft_spot spot =
		weft_spot_find(peer->transport, request->range, weft_access_needed(verb, FI_SUM));

	if (unlikely(!spot.region || weft_behind_messages(peer, verb)))
		return false;
	if (weft_verb_is_atomic(verb)) {
		struct weft_word_result result = weft_spot_update(spot, word_update(request, verb));

		if (unlikely(!result.applied))
			return false;
		copy(request, verb, &result.old);
	} else {
		copy(request, verb, spot.bytes);
	}
	weft_spot_count(spot, peer->port, verb);
	report_direct(peer->port, request, verb);
	return true;
}

WEFT_INLINE bool may_bypass_target(const struct weft_known_region *known, enum weft_verb verb)
{
	uint32_t right = weft_right_for(verb);

	return (known->rights & (verb == WEFT_WRITE ? right | WEFT_MUST_ANNOUNCE : right)) == right;
}

WEFT_INLINE bool on_window(struct weft_peer *peer, const struct weft_known_region *known,
			   const struct weft_request *request, enum weft_verb verb)
{
	char *bytes = known->window.base + (request->range->address - known->origin);
	struct weft_conn *conn = peer->channel.conn;

	if (unlikely(weft_behind_messages(peer, verb) ||
		     (weft_verb_is_atomic(verb) && (uintptr_t)bytes % sizeof(uint64_t)) ||
		     !weft_visit_begin(conn, peer->busy->withdrawals_heard)))
		return false;
	if (weft_verb_is_atomic(verb)) {
		uint64_t old = weft_word_update_shared((void *)bytes, word_update(request, verb));

		copy(request, verb, &old);
	} else {
		copy(request, verb, bytes);
	}
	weft_visit_end(conn);
	report_direct(peer->port, request, verb);
	return true;
}

WEFT_INLINE void copy_list(struct weft_buffers *to, const struct weft_buffers *from, bool used)
{
	to->count = used;
	if (used) {
		to->iov[0] = from->iov[0];
		to->region[0] = from->region[0];
	}
}

/* Takes the pool's next operation, for a request that has left under its name. */
WEFT_INLINE void await(struct weft_op *op, struct weft_peer *peer,
		       const struct weft_request *request, enum weft_verb verb, enum weft_path path)
{
	struct weft_busy *busy = peer->busy;

	weft_pool_take(&peer->transport->ops, op);
	weft_list_add_tail(&busy->awaiting, &op->node);
	op->peer = peer;
	op->offloads = path == WEFT_PATH_NIC;
	op->sent = length_of(request, verb);
	op->received = 0;
	op->sends_before = peer->sends;
	op->mark = 0;
	op->is = (struct weft_op_state){ .path = path, .left = true, .express = true };
	memcpy(&op->request, request, offsetof(struct weft_request, range[1]));
	copy_list(&op->request.source, &request->source, verb != WEFT_READ);
	copy_list(&op->request.result, &request->result, has_result(verb));
	copy_list(&op->request.compare, &request->compare, verb == WEFT_COMPARE_ATOMIC);

	busy->unfinished++;
	busy->started[path][verb]++;
	busy->active++;
	peer->port->active++;
	weft_count_path(peer->transport, verb, path);
}

WEFT_INLINE bool by_message(struct weft_peer *peer, const struct weft_request *request,
			    enum weft_verb verb)
{
	struct weft_op *op = peer->transport->ops.free;
	struct weft_busy *busy = peer->busy;
	bool atomic = weft_verb_is_atomic(verb);
	struct {
		struct weft_simple_access head;
		uint64_t operand, compare;
	} message;
	size_t length = verb == WEFT_WRITE ? request->length : 0, words = 0;

	if (unlikely(!op || busy == &weft_idle || !weft_message_may_start(peer, verb) ||
		     (weft_verb_fetches(verb) &&
		      busy->fetching + sizeof(uint64_t) > WEFT_FETCH_WINDOW)))
		return false;
	message.head.access = (struct weft_access){
		.head = { .type = (uint8_t)verb,
			  .flags = busy->unfinished ? WEFT_LAST : WEFT_LAST | WEFT_ALONE,
			  .count = 1,
			  .status = atomic ? LDBL_MANT_DIG : 0,
			  .id = op->id },
		.datatype = atomic ? request->datatype : 0,
		.op = atomic ? request->op : 0,
	};
	message.head.range = request->range[0];
	if (atomic) {
		struct weft_word_update update = word_update(request, verb);

		message.operand = update.operand;
		message.compare = update.compare;
		words = 1 + update.swap;
	}
	if (unlikely(!weft_peer_send(peer, &message,
				     sizeof(message.head) + words * sizeof(uint64_t),
				     request->source.iov, verb == WEFT_WRITE, length, 0)))
		return false;
	await(op, peer, request, verb, WEFT_PATH_MESSAGE);
	busy->followers = 0;
	busy->fetching += weft_verb_fetches(verb) ? sizeof(uint64_t) : 0;
	return true;
}

WEFT_INLINE bool on_nic(struct weft_peer *peer, struct weft_known_region *known,
			const struct weft_request *request, enum weft_verb verb)
{
	const struct weft_buffers *local = has_result(verb) ? &request->result : &request->source;
	bool injected = verb != WEFT_READ && request->flags & FI_INJECT;
	struct weft_op *op = peer->transport->ops.free;
	struct weft_port *port = peer->port;
	struct weft_offload offload;

	if (unlikely(!op || peer->busy->withdrawals || !may_bypass_target(known, verb) ||
		     weft_behind_messages(peer, verb) ||
		     (injected && length_of(request, verb) > sizeof(op->small_copy))))
		return false;
	offload.cookie = op;
	offload.iova = weft_iova_of(known, request->range);
	offload.rkey = known->rkey;
	offload.local = verb == WEFT_ATOMIC ? NULL : local->iov->iov_base;
	offload.length = length_of(request, verb);
	offload.flags = has_result(verb) ? WEFT_AWAITED :
					   weft_modify_flags(port, request->flags,
							     port->counters[WEFT_EVENT_WRITE]);
	if (unlikely(weft_needs_fence(peer, verb)))
		offload.flags |= WEFT_FENCED;
	if (weft_verb_is_atomic(verb)) {
		struct weft_word_update update = word_update(request, verb);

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
				      weft_region_pin(local->region[0], peer->transport->space,
						      offload.local, offload.length,
						      verb == WEFT_READ ? WEFT_PIN_WRITE : 0);
	}
	if (unlikely(!weft_channel_offload(&peer->channel, &offload)))
		return false;
	await(op, peer, request, verb, WEFT_PATH_NIC);
	peer->busy->followers = 0;
	peer->busy->offloads++;
	known->uses += weft_verb_is_atomic(verb);
	/* It may have to go again. */
	if (injected)
		weft_buffers_keep(&op->request.compare,
				  weft_buffers_keep(&op->request.source, (char *)op->small_copy));
	return true;
}

/* The description that holds the access, or NULL. */
WEFT_INLINE struct weft_known_region *
description_of(struct weft_peer *peer, const struct weft_request *request, enum weft_verb verb)
{
	struct weft_known_region *known =
		weft_map_get_again(&peer->busy->descriptions, request->range->key);

	if (unlikely(!known || !weft_within(request->range->address, length_of(request, verb),
					    known->origin, known->length)))
		return NULL;
	return known;
}

WEFT_INLINE bool through_nic(struct weft_peer *peer, const struct weft_request *request,
			     enum weft_verb verb)
{
	struct weft_known_region *known = description_of(peer, request, verb);

	return likely(known) && on_nic(peer, known, request, verb);
}

WEFT_INLINE bool to_neighbour(struct weft_peer *peer, const struct weft_request *request,
			      enum weft_verb verb)
{
	const struct weft_known_region *known = description_of(peer, request, verb);

	if (unlikely(!known))
		return false;
	if (known->window.base && may_bypass_target(known, verb))
		return on_window(peer, known, request, verb);
	return by_message(peer, request, verb);
}

WEFT_INLINE bool as_send(struct weft_peer *peer, const struct weft_request *request,
			 enum weft_verb verb)
{
	return weft_message_may_start(peer, verb) && weft_send_at_once(peer, request, verb);
}

static WEFT_COLD int take_long_way(struct weft_port *port, const struct weft_request *request)
{
	weft_sink_skip(&port->sinks[WEFT_TX]);
	return weft_post_and_unlock(port, request);
}

/* Ends a post for which the lock is held, and the sink has room. */
typedef int ending(struct weft_port *port, const struct weft_request *request,
		   struct weft_peer *peer);

/* Each way is a function of its own, so that none saves registers for another. */
#define DEFINE_ENDING(way, name, verb)                                            \
	static WEFT_NOINLINE int name##_##way(struct weft_port *port,             \
					      const struct weft_request *request, \
					      struct weft_peer *peer)             \
	{                                                                         \
		port->sinks[WEFT_TX].claims++;                                    \
		if (unlikely(!way(peer, request, verb)))                          \
			return take_long_way(peer->port, request);                \
		weft_unlock(peer->transport->hub.lock);                           \
		return 0;                                                         \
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

WEFT_INLINE int post_with_room(struct weft_port *port, const struct weft_request *request,
			       enum weft_verb verb)
{
	uint64_t hurdles = FI_FENCE | FI_MORE | (weft_verb_is_send(verb) ? 0 : FI_REMOTE_CQ_DATA);
	struct weft_peer *peer = weft_peer_at_hand(port, request);

	if (unlikely(!peer || request->flags & hurdles || port->transport->hub.batch.more ||
		     !peer->channel.up || weft_list_linked(&peer->busy->blocked) ||
		     peer->busy->active >= port->attr.tx_size))
		return weft_post_and_unlock(port, request);
	return ending_for(peer, verb)(port, request, peer);
}

/* For all verbs: has the calls that waiting for the lock and making room take. */
static WEFT_NOINLINE int prepare_and_post(struct weft_port *port,
					  const struct weft_request *request, bool locked)
{
	struct weft_sink *sink = &port->sinks[WEFT_TX];

	if (!locked)
		weft_lock(port->transport->hub.lock);
	if (unlikely(!weft_sink_cover(sink, sink->claims + 1)))
		return weft_post_and_unlock(port, request);
	return post_with_room(port, request, request->verb);
}

WEFT_INLINE int post(struct weft_port *port, const struct weft_request *request,
		     enum weft_verb verb)
{
	const struct weft_sink *sink = &port->sinks[WEFT_TX];

	if (unlikely(!weft_trylock(port->transport->hub.lock)))
		return prepare_and_post(port, request, false);
	if (unlikely(sink->reserved <= sink->claims) && sink->queue)
		return prepare_and_post(port, request, true);
	return post_with_room(port, request, verb);
}

#define DEFINE_EXPRESS(name, verb)                                                          \
	int weft_express_##name(struct weft_port *port, const struct weft_request *request) \
	{                                                                                   \
		return post(port, request, verb);                                           \
	}

DEFINE_EXPRESS(write, WEFT_WRITE)
DEFINE_EXPRESS(read, WEFT_READ)
DEFINE_EXPRESS(add, WEFT_ATOMIC)
DEFINE_EXPRESS(fetch_add, WEFT_FETCH_ATOMIC)
DEFINE_EXPRESS(swap, WEFT_COMPARE_ATOMIC)
DEFINE_EXPRESS(send, WEFT_SEND)
DEFINE_EXPRESS(send_tagged, WEFT_SEND_TAGGED)
