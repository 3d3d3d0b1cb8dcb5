/*
 * The fast path for small, simple requests that nothing holds up. It is compiled once for each opcode,
 * chooses as schedule.c would and sends the same messages. Whatever it cannot finish or send at once it
 * leaves untouched, for the general path.
 */
#include <float.h>
#include "proto/rma/initiator_nic.h"
#include "proto/core/order.h"
#include "post.h"
#include "proto/msg/send.h"
#include "small_request.h"
#include "proto/rma/target.h"

bool weft_no_fast_path;

/* Between the caller's buffer and memory that the CPU can reach: an atomic's old value, or the target. */
WEFT_INLINE void copy(const struct weft_small_request *small, enum weft_opcode opcode, void *remote)
{
	if (opcode == WEFT_OP_WRITE)
		weft_copy(remote, small->buffer, small->length);
	else if (weft_opcode_has_result(opcode))
		weft_copy(weft_small_result(small, opcode), remote,
			  weft_small_length(small, opcode));
}

WEFT_INLINE void report(struct weft_ep_state *ep, const struct weft_small_request *small,
			enum weft_opcode opcode)
{
	weft_report_success(ep, opcode, small->flags, small->context,
			    weft_small_length(small, opcode), 0);
}

WEFT_INLINE void report_direct(struct weft_ep_state *ep, const struct weft_small_request *small,
			       enum weft_opcode opcode)
{
	weft_stats_add(
		&ep->worker->stats,
		weft_opcode_is_atomic(opcode) ? WEFT_STAT_atomic_direct : WEFT_STAT_rma_direct, 1);
	report(ep, small, opcode);
}

WEFT_INLINE bool on_own_memory(struct weft_peer *peer, const struct weft_small_request *small,
			       enum weft_opcode opcode)
{
	struct weft_range range = weft_small_range(small, opcode);
	struct weft_spot spot = weft_spot_at(peer, &range, weft_access_needed(opcode, FI_SUM));

	if (unlikely(!spot.region || weft_behind_messages(peer, opcode)))
		return false;
	if (weft_opcode_is_atomic(opcode)) {
		struct weft_word_result result =
			weft_spot_update(spot, weft_small_update(small, opcode));

		if (unlikely(!result.applied))
			return false;
		copy(small, opcode, &result.old);
	} else {
		copy(small, opcode, spot.bytes);
	}
	weft_spot_count(spot, peer->ep, opcode);
	report_direct(peer->ep, small, opcode);
	return true;
}

WEFT_INLINE bool may_bypass_target(const struct weft_remote_mr *mr, enum weft_opcode opcode)
{
	uint32_t right = weft_right_for(opcode);

	return (mr->rights & (opcode == WEFT_OP_WRITE ? right | WEFT_MUST_NOTIFY : right)) == right;
}

WEFT_INLINE bool on_window(struct weft_peer *peer, const struct weft_remote_mr *mr,
			   const struct weft_small_request *small, enum weft_opcode opcode)
{
	char *bytes = mr->map.base + (small->address - mr->origin);
	struct weft_conn *conn = peer->channel.conn;

	if (unlikely(weft_behind_messages(peer, opcode) ||
		     (weft_opcode_is_atomic(opcode) && (uintptr_t)bytes % sizeof(uint64_t)) ||
		     !weft_neighbour_access_begin(conn, peer->active->revokes_heard)))
		return false;
	if (weft_opcode_is_atomic(opcode)) {
		uint64_t old =
			weft_word_update_shared((void *)bytes, weft_small_update(small, opcode));

		copy(small, opcode, &old);
	} else {
		copy(small, opcode, bytes);
	}
	weft_neighbour_access_end(conn);
	report_direct(peer->ep, small, opcode);
	return true;
}

/* Takes the pool's next operation, for a request that has left under its name. */
WEFT_INLINE void await(struct weft_op *op, struct weft_peer *peer,
		       const struct weft_small_request *small, enum weft_opcode opcode,
		       enum weft_path path)
{
	struct weft_worker *worker = peer->worker;
	struct weft_peer_active *active = peer->active;

	weft_pool_take(&worker->ops, op);
	weft_list_add_tail(&active->awaiting, &op->node);
	op->peer = peer;
	op->offloads = path == WEFT_PATH_NIC;
	op->sent = weft_small_length(small, opcode);
	op->received = 0;
	op->sends_before = peer->sends;
	op->mark = 0;
	op->is = (struct weft_op_state){ .path = path, .left = true, .fast = true };
	weft_small_outline(&op->request, small, opcode);

	active->unfinished++;
	active->started[path][opcode]++;
	active->tx_count++;
	active->followers = 0;
	peer->ep->tx_count++;
	weft_count_path(worker, opcode, path);
}

WEFT_INLINE bool by_message(struct weft_peer *peer, const struct weft_small_request *small,
			    enum weft_opcode opcode)
{
	struct weft_op *op = peer->worker->ops.free;
	struct weft_peer_active *active = peer->active;
	bool atomic = weft_opcode_is_atomic(opcode);
	struct {
		struct weft_small_access hdr;
		uint64_t operand, compare;
	} message;
	size_t words = 0;

	if (unlikely(!op || active == &weft_peer_idle || !weft_message_may_start(peer, opcode) ||
		     (weft_opcode_fetches(opcode) &&
		      active->fetching > WEFT_FETCH_WINDOW - sizeof(uint64_t))))
		return false;
	message.hdr.access = (struct weft_access){
		.hdr = { .type = (uint8_t)opcode,
			 .flags = active->unfinished ? WEFT_LAST : WEFT_LAST | WEFT_ALONE,
			 .count = 1,
			 .status = atomic ? LDBL_MANT_DIG : 0,
			 .id = op->id },
		.datatype = atomic ? WEFT_SMALL_DATATYPE : 0,
		.op = atomic ? weft_small_op(opcode) : 0,
	};
	message.hdr.range = weft_small_range(small, opcode);
	if (atomic) {
		struct weft_word_update update = weft_small_update(small, opcode);

		message.operand = update.operand;
		message.compare = update.compare;
		words = 1 + update.swap;
	}
	if (unlikely(!weft_peer_send_short(
		    peer, &message, sizeof(message.hdr) + words * sizeof(uint64_t), small->buffer,
		    opcode == WEFT_OP_WRITE ? small->length : 0)))
		return false;
	await(op, peer, small, opcode, WEFT_PATH_AM);
	active->fetching += weft_opcode_fetches(opcode) ? sizeof(uint64_t) : 0;
	return true;
}

WEFT_INLINE bool on_nic(struct weft_peer *peer, struct weft_remote_mr *mr,
			const struct weft_small_request *small, enum weft_opcode opcode)
{
	struct weft_range range = weft_small_range(small, opcode);
	bool injected = opcode != WEFT_OP_READ && small->flags & FI_INJECT;
	struct weft_op *op = peer->worker->ops.free;
	struct weft_ep_state *ep = peer->ep;
	struct weft_offload offload;

	if (unlikely(!op || peer->active->revokes || !may_bypass_target(mr, opcode) ||
		     weft_behind_messages(peer, opcode) ||
		     (injected && range.length > sizeof(op->small_copy))))
		return false;
	offload.cookie = op;
	offload.iova = weft_iova_of(mr, &range);
	offload.rkey = mr->rkey;
	offload.local = opcode == WEFT_OP_WRITE ? small->buffer : weft_small_result(small, opcode);
	offload.length = range.length;
	offload.flags = weft_opcode_has_result(opcode) ?
				WEFT_SIGNALED :
				weft_modify_flags(ep, small->flags, ep->counters[WEFT_EVENT_WRITE]);
	if (unlikely(weft_needs_fence(peer, opcode)))
		offload.flags |= WEFT_FENCED;
	if (weft_opcode_is_atomic(opcode)) {
		struct weft_word_update update = weft_small_update(small, opcode);

		if (unlikely(!peer->channel.conn->atomics || offload.iova % sizeof(uint64_t)))
			return false;
		offload.kind = update.swap ? WEFT_OFFLOAD_SWAP : WEFT_OFFLOAD_ADD;
		offload.operand = update.operand;
		offload.compare = update.compare;
	} else {
		/* Copying a few bytes costs less than checking a descriptor. */
		offload.kind = opcode == WEFT_OP_READ ? WEFT_OFFLOAD_READ : WEFT_OFFLOAD_WRITE;
		offload.pin =
			offload.length <= WEFT_CACHE_LINE || injected ?
				NULL :
				weft_region_pin(small->region, peer->worker->md, offload.local,
						offload.length,
						opcode == WEFT_OP_READ ? WEFT_PIN_LOCAL_WRITE : 0);
	}
	if (unlikely(!weft_channel_offload(&peer->channel, &offload)))
		return false;
	await(op, peer, small, opcode, WEFT_PATH_NIC);
	peer->active->offloads++;
	mr->uses += weft_opcode_is_atomic(opcode);
	/* It may have to go again. */
	weft_small_detail(&op->request, small, opcode);
	if (injected)
		weft_buffers_keep(&op->request.compare,
				  weft_buffers_keep(&op->request.source, (char *)op->small_copy));
	return true;
}

/* The rkey that holds the access, or NULL. */
WEFT_INLINE struct weft_remote_mr *description_of(struct weft_peer *peer,
						  const struct weft_small_request *small,
						  enum weft_opcode opcode)
{
	struct weft_remote_mr *mr = weft_map_get_cached(&peer->active->rkeys, small->key);

	if (unlikely(!mr || !weft_within(small->address, weft_small_length(small, opcode),
					 mr->origin, mr->length)))
		return NULL;
	return mr;
}

WEFT_INLINE bool through_nic(struct weft_peer *peer, const struct weft_small_request *small,
			     enum weft_opcode opcode)
{
	struct weft_remote_mr *mr = description_of(peer, small, opcode);

	return likely(mr) && on_nic(peer, mr, small, opcode);
}

WEFT_INLINE bool to_neighbour(struct weft_peer *peer, const struct weft_small_request *small,
			      enum weft_opcode opcode)
{
	const struct weft_remote_mr *mr = description_of(peer, small, opcode);

	if (unlikely(!mr))
		return false;
	if (mr->map.base && may_bypass_target(mr, opcode))
		return on_window(peer, mr, small, opcode);
	return by_message(peer, small, opcode);
}

WEFT_INLINE bool as_send(struct weft_peer *peer, const struct weft_small_request *small,
			 enum weft_opcode opcode)
{
	struct weft_eager hdr;

	if (unlikely(!weft_message_may_start(peer, opcode) ||
		     weft_credit_cost(small->length) > peer->credit ||
		     weft_reply_wanted(peer->ep, small->flags, 0)))
		return false;
	hdr = weft_envelope(opcode, small->flags, small->tag, small->data,
			    (struct weft_hdr){ .type = (uint8_t)opcode, .id = peer->received });
	if (unlikely(!weft_peer_send_short(peer, &hdr, sizeof(hdr), small->buffer, small->length)))
		return false;
	weft_note_eager(peer, small->length, false);
	report(peer->ep, small, opcode);
	return true;
}

/* The lock is held. */
static WEFT_NOINLINE int take_long_way(struct weft_ep_state *ep,
				       const struct weft_small_request *small,
				       enum weft_opcode opcode)
{
	struct weft_request request;

	request.address = small->dest >> WEFT_ROUTE_CTX_BITS;
	request.ctx_index = small->dest % WEFT_CONTEXTS_MAX;
	request.tag = request.data = 0;
	weft_small_outline(&request, small, opcode);
	weft_small_detail(&request, small, opcode);
	return weft_post_and_unlock(ep, &request);
}

static WEFT_COLD int turn_back(struct weft_ep_state *ep, const struct weft_small_request *small,
			       enum weft_opcode opcode)
{
	weft_cq_unreserve(&ep->cqs[WEFT_TX]);
	return take_long_way(ep, small, opcode);
}

/* Ends a post for which the lock is held, and the CQ has room. */
typedef int ending(struct weft_ep_state *ep, const struct weft_small_request *small,
		   struct weft_peer *peer);

/* Each way is a function of its own, so that none saves registers for another. */
#define DEFINE_ENDING(way, name, opcode)                                              \
	static WEFT_NOINLINE int name##_##way(struct weft_ep_state *ep,               \
					      const struct weft_small_request *small, \
					      struct weft_peer *peer)                 \
	{                                                                             \
		ep->cqs[WEFT_TX].pending++;                                           \
		if (unlikely(!way(peer, small, opcode)))                              \
			return turn_back(peer->ep, small, opcode);                    \
		weft_owner_exit(peer->worker->links.lock);                            \
		return 0;                                                             \
	}

#define DEFINE_ENDINGS(name, opcode)               \
	DEFINE_ENDING(on_own_memory, name, opcode) \
	DEFINE_ENDING(to_neighbour, name, opcode)  \
	DEFINE_ENDING(through_nic, name, opcode)   \
	DEFINE_ENDING(by_message, name, opcode)

DEFINE_ENDINGS(write, WEFT_OP_WRITE)
DEFINE_ENDINGS(read, WEFT_OP_READ)
DEFINE_ENDINGS(add, WEFT_OP_ATOMIC)
DEFINE_ENDINGS(fetch_add, WEFT_OP_FETCH)
DEFINE_ENDINGS(swap, WEFT_OP_COMPARE)
DEFINE_ENDING(as_send, send, WEFT_OP_SEND)
DEFINE_ENDING(as_send, send_tagged, WEFT_OP_TSEND)

#define ENDINGS(name)                                                                           \
	{                                                                                       \
		[WEFT_LINK_SELF] = name##_on_own_memory, [WEFT_LINK_SHM] = name##_to_neighbour, \
		[WEFT_LINK_RC] = name##_through_nic, [WEFT_LINK_UD] = name##_by_message,        \
		[WEFT_LINK_TCP] = name##_by_message,                                            \
	}

WEFT_INLINE ending *ending_for(const struct weft_peer *peer, enum weft_opcode opcode)
{
	static ending *const accesses[WEFT_OP_SEND][WEFT_LINK_KINDS] = {
		[WEFT_OP_WRITE] = ENDINGS(write),  [WEFT_OP_READ] = ENDINGS(read),
		[WEFT_OP_ATOMIC] = ENDINGS(add),   [WEFT_OP_FETCH] = ENDINGS(fetch_add),
		[WEFT_OP_COMPARE] = ENDINGS(swap),
	};

	if (weft_opcode_is_send(opcode))
		return opcode == WEFT_OP_SEND ? send_as_send : send_tagged_as_send;
	return accesses[opcode][weft_channel_link(&peer->channel)];
}

WEFT_INLINE int post_with_room(struct weft_ep_state *ep, const struct weft_small_request *small,
			       enum weft_opcode opcode)
{
	struct weft_peer *peer = weft_peer_at_hand(ep, small->dest);

	if (unlikely(!peer || weft_no_fast_path || weft_batch_expects_more(&ep->worker->links) ||
		     !peer->channel.up || weft_list_linked(&peer->active->backlog) ||
		     peer->active->tx_count >= ep->attr.tx_size))
		return take_long_way(ep, small, opcode);
	return ending_for(peer, opcode)(ep, small, peer);
}

/* For all opcodes: has the calls that waiting for the lock and making room take. */
static WEFT_NOINLINE int prepare_and_post(struct weft_ep_state *ep,
					  const struct weft_small_request *small,
					  enum weft_opcode opcode, bool locked)
{
	struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];

	if (!locked)
		weft_owner_enter(ep->worker->links.lock);
	if (unlikely(!weft_cq_cover(cq, cq->pending + 1)))
		return take_long_way(ep, small, opcode);
	return post_with_room(ep, small, opcode);
}

WEFT_INLINE int post(struct weft_ep_state *ep, const struct weft_small_request *small,
		     enum weft_opcode opcode)
{
	const struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];

	if (unlikely(!weft_owner_try_enter(ep->worker->links.lock)))
		return prepare_and_post(ep, small, opcode, false);
	if (unlikely(cq->reserved <= cq->pending) && cq->ring)
		return prepare_and_post(ep, small, opcode, true);
	return post_with_room(ep, small, opcode);
}

#define DEFINE_EXPRESS(name, opcode)                                                           \
	int weft_fast_##name(struct weft_ep_state *ep, const struct weft_small_request *small) \
	{                                                                                      \
		return post(ep, small, opcode);                                                \
	}

DEFINE_EXPRESS(write, WEFT_OP_WRITE)
DEFINE_EXPRESS(read, WEFT_OP_READ)
DEFINE_EXPRESS(add, WEFT_OP_ATOMIC)
DEFINE_EXPRESS(fetch_add, WEFT_OP_FETCH)
DEFINE_EXPRESS(swap, WEFT_OP_COMPARE)
DEFINE_EXPRESS(send, WEFT_OP_SEND)
DEFINE_EXPRESS(send_tagged, WEFT_OP_TSEND)
