/*
 * The fast path of a post, for small requests that nothing holds up. It is made of the general path's
 * rules, compiled once for each opcode and kind of link. Whatever it cannot finish or send at once it
 * leaves untouched, for the general path.
 */
#include "proto/core/av_cache.h"
#include "proto/msg/send.h"
#include "proto/rma/initiator_am.h"
#include "proto/rma/initiator_nic.h"
#include "proto/rma/initiator_shm.h"
#include "proto/rma/target.h"
#include "post.h"
#include "small_offload.h"

_Static_assert(WEFT_SMALL_RMA_MAX <= WEFT_COPY_MAX && WEFT_SMALL_RMA_MAX < WEFT_NOTIFIED_NIC_MIN,
	       "a small offload needs neither the registration cache nor a message behind it");

bool weft_no_fast_path;

/*
 * Between the caller's buffer and memory that the CPU can reach: an atomic's old value, or the
 * target.
 */
WEFT_INLINE void copy(const struct weft_small_request *small, enum weft_opcode opcode, void *remote)
{
	if (opcode == WEFT_OP_WRITE)
		weft_host_copy(remote, small->buffer, small->length);
	else if (weft_opcode_has_result(opcode))
		weft_host_copy(weft_small_result(small, opcode), remote,
			       weft_small_length(small, opcode));
}

WEFT_INLINE bool report(struct weft_peer *peer, const struct weft_small_request *small,
			enum weft_opcode opcode)
{
	uint64_t flags = small->flags;
	size_t length = weft_small_length(small, opcode);

	peer->ep->cqs[WEFT_TX].pending++;
	weft_report_success(peer->ep, opcode, flags, small->context, length, 0);
	return true;
}

WEFT_INLINE bool on_self(struct weft_peer *peer, const struct weft_small_request *small,
			 enum weft_opcode opcode)
{
	struct weft_range range = weft_small_attr(small, opcode).range;
	struct weft_resolved target =
		weft_resolve_small(peer, &range, weft_access_needed(opcode, FI_SUM));

	if (unlikely(!target.region))
		return false;
	if (weft_opcode_is_atomic(opcode)) {
		struct weft_word_result result =
			weft_resolved_update(target, weft_small_update(small, opcode));

		if (unlikely(!result.applied))
			return false;
		copy(small, opcode, &result.old);
	} else {
		copy(small, opcode, target.bytes);
	}
	weft_resolved_count(target, peer->ep, opcode);
	weft_count_path(peer, opcode, WEFT_PATH_SELF);
	weft_count_direct(peer, WEFT_LINK_SELF, opcode, weft_small_length(small, opcode));
	return report(peer, small, opcode);
}

WEFT_INLINE bool on_mapped(struct weft_peer *peer, const struct weft_remote_mr *mr,
			   const struct weft_small_request *small, enum weft_opcode opcode)
{
	char *bytes = weft_rkey_mapped_at(mr, small->address);
	struct weft_conn *conn = peer->channel.conn;

	if (unlikely((weft_opcode_is_atomic(opcode) && weft_needs_latch(bytes, sizeof(uint64_t))) ||
		     !weft_shm_begin(peer)))
		return false;
	if (weft_opcode_is_atomic(opcode)) {
		uint64_t old =
			weft_word_update_shared((void *)bytes, weft_small_update(small, opcode));

		copy(small, opcode, &old);
	} else {
		copy(small, opcode, bytes);
	}
	weft_neighbour_access_end(conn);
	weft_count_path(peer, opcode, WEFT_PATH_MAPPED);
	weft_count_direct(peer, WEFT_LINK_SHM, opcode, weft_small_length(small, opcode));
	return report(peer, small, opcode);
}

/* Takes the pool's next operation, for a request that has left under its name. */
WEFT_INLINE void await(struct weft_op *op, struct weft_peer *peer, enum weft_opcode opcode,
		       enum weft_path path)
{
	struct weft_peer_active *active = peer->active;

	op->is = (struct weft_op_flags){ .path = path, .left = true, .fast = true };
	weft_count_started(peer, path, opcode, 1);
	active->tx_count++;
	active->followers = 0;
	weft_pool_take(&weft_worker_of(peer)->ops, op);
	op->peer = peer;
	weft_list_add_tail(&active->awaiting, &op->node);
	peer->ep->cqs[WEFT_TX].pending++;
	weft_count_path(peer, opcode, path);
}

WEFT_INLINE bool by_am(struct weft_peer *peer, const struct weft_small_request *small,
		       enum weft_opcode opcode)
{
	struct weft_access_attr access = weft_small_attr(small, opcode);
	size_t fetched = weft_am_fetched(opcode, sizeof(uint64_t)), words = 0;
	struct weft_op *op = weft_worker_of(peer)->ops.free;
	struct {
		struct weft_small_access hdr;
		uint64_t operand, compare;
	} message;

	if (unlikely(!op || peer->active == &weft_peer_idle ||
		     !weft_message_may_start(peer, opcode) || !weft_am_has_window(peer, fetched)))
		return false;
	message.hdr.access =
		weft_am_access(access, 1, op->id, 0, WEFT_LAST, peer->active->unfinished);
	message.hdr.range = access.range;
	if (weft_opcode_is_atomic(opcode)) {
		struct weft_word_update update = weft_small_update(small, opcode);

		message.operand = update.operand;
		message.compare = update.compare;
		words = 1 + update.swap;
	}
	if (unlikely(!weft_peer_send_short(
		    peer, &message, sizeof(message.hdr) + words * sizeof(uint64_t), small->buffer,
		    opcode == WEFT_OP_WRITE ? small->length : 0)))
		return false;
	op->offloads = 0;
	op->sent = weft_small_length(small, opcode);
	op->received = 0;
	op->mark = 0;
	op->sends_before = peer->sends;
	weft_small_outline(&op->request, small, opcode);
	await(op, peer, opcode, WEFT_PATH_AM);
	peer->active->fetching += fetched;
	return true;
}

WEFT_INLINE bool is_for_nic_only(const struct weft_small_request *small, enum weft_opcode opcode)
{
	return weft_small_length(small, opcode) > WEFT_SMALL_MAX;
}

WEFT_INLINE bool on_nic(struct weft_peer *peer, struct weft_op *op,
			const struct weft_choice *choice, const struct weft_small_request *small,
			enum weft_opcode opcode)
{
	struct weft_rkey target = weft_rkey_at(choice->mr, small->address);
	struct weft_offload offload;

	offload.cookie = op;
	offload.iova = target.iova;
	offload.rkey = target.rkey;
	offload.flags = weft_offload_last_flags(peer->ep, opcode, small->flags, 0);
	if (unlikely(weft_needs_fence(peer, opcode)))
		offload.flags |= WEFT_FENCED;
	if (weft_opcode_is_atomic(opcode))
		weft_offload_atomic(&offload, weft_small_update(small, opcode),
				    weft_small_result(small, opcode));
	else
		weft_offload_transfer(&offload, peer, opcode, small->flags,
				      (struct iovec){ small->buffer, small->length },
				      small->region);
	if (unlikely(is_for_nic_only(small, opcode)) && !offload.pin &&
	    offload.length > weft_channel_max_offload_copy(&peer->channel))
		return false;
	if (unlikely(!weft_channel_offload_small(&peer->channel, &offload)))
		return false;
	weft_offload_note(peer, weft_opcode_is_atomic(opcode) ? choice->mr : NULL);
	await(op, peer, opcode, WEFT_PATH_NIC);
	return true;
}

/*
 * The caps are a constant, and those of the peer's link as far as the choice of a path looks at
 * them.
 */
WEFT_INLINE bool try_fast(struct weft_peer *peer, const struct weft_small_request *small,
			  enum weft_opcode opcode, unsigned int caps)
{
	struct weft_op *op = weft_worker_of(peer)->ops.free;
	struct weft_choice choice;

	if (weft_opcode_is_send(opcode))
		return weft_send_small(peer, opcode, small, caps) && report(peer, small, opcode);
	if (!(caps & WEFT_CAP_OFFLOAD) && unlikely(is_for_nic_only(small, opcode)))
		return false;
	/* This comes first, so that the request's fields need no registers afterwards. */
	if (caps & WEFT_CAP_OFFLOAD && unlikely(!op || !weft_small_keep(op, small, opcode)))
		return false;
	choice = weft_choose_path(peer, caps, weft_small_attr(small, opcode));
	if (choice.path == WEFT_PATH_AM) {
		if (caps &&
		    unlikely(!choice.mr || is_for_nic_only(small, opcode) ||
			     weft_rkey_wanted(peer, caps, &choice, weft_small_attr(small, opcode))))
			return false;
		return by_am(peer, small, opcode);
	}
	if (unlikely(weft_behind_messages(peer, opcode)))
		return false;
	if (choice.path == WEFT_PATH_SELF)
		return on_self(peer, small, opcode);
	return choice.path == WEFT_PATH_NIC ? on_nic(peer, op, &choice, small, opcode) :
					      on_mapped(peer, choice.mr, small, opcode);
}

static WEFT_NOINLINE ssize_t post_general(struct weft_ep_state *ep,
					  const struct weft_small_request *small,
					  enum weft_opcode opcode)
{
	struct weft_request request;

	request.address = small->dest >> WEFT_DEST_CTX_BITS;
	request.ctx_index = small->dest % WEFT_CONTEXTS_MAX;
	request.tag = request.data = 0;
	weft_small_outline(&request, small, opcode);
	weft_small_detail(&request, small, opcode);
	return weft_post_general(ep, &request);
}

/* Ends a post that has entered the worker, and whose CQ has room for it to reserve. */
typedef ssize_t post_fn(struct weft_peer *peer, const struct weft_small_request *small);

/* Each is a function of its own, so that none saves registers for another. */
#define DEFINE_POST(name, opcode, caps)                                           \
	static WEFT_NOINLINE ssize_t name(struct weft_peer *peer,                 \
					  const struct weft_small_request *small) \
	{                                                                         \
		if (unlikely(!try_fast(peer, small, opcode, caps)))               \
			return post_general(peer->ep, small, opcode);             \
		weft_owner_exit(peer->channel.set->lock);                         \
		return 0;                                                         \
	}

/* A link has at most one of these. */
#define PATH_CAPS (WEFT_CAP_SELF | WEFT_CAP_SHM | WEFT_CAP_OFFLOAD)

#define DEFINE_POSTS(table, opcode, am, self, shm, nic)                          \
	DEFINE_POST(am, opcode, 0)                                               \
	DEFINE_POST(self, opcode, WEFT_CAP_SELF)                                 \
	DEFINE_POST(shm, opcode, WEFT_CAP_SHM)                                   \
	DEFINE_POST(nic, opcode, WEFT_CAP_OFFLOAD)                               \
	static post_fn *const table[PATH_CAPS + 1] = { [0] = (am),               \
						       [WEFT_CAP_SELF] = (self), \
						       [WEFT_CAP_SHM] = (shm),   \
						       [WEFT_CAP_OFFLOAD] = (nic) };

DEFINE_POSTS(writes, WEFT_OP_WRITE, write_am, write_self, write_shm, write_nic)
DEFINE_POSTS(reads, WEFT_OP_READ, read_am, read_self, read_shm, read_nic)
DEFINE_POSTS(adds, WEFT_OP_ATOMIC, add_am, add_self, add_shm, add_nic)
DEFINE_POSTS(fetch_adds, WEFT_OP_FETCH, fetch_add_am, fetch_add_self, fetch_add_shm, fetch_add_nic)
DEFINE_POSTS(swaps, WEFT_OP_COMPARE, swap_am, swap_self, swap_shm, swap_nic)
DEFINE_POST(send_eager, WEFT_OP_SEND, 0)
DEFINE_POST(tsend_eager, WEFT_OP_TSEND, 0)
DEFINE_POST(send_nic, WEFT_OP_SEND, WEFT_CAP_OFFLOAD)
DEFINE_POST(tsend_nic, WEFT_OP_TSEND, WEFT_CAP_OFFLOAD)

WEFT_INLINE post_fn *access_post(const struct weft_peer *peer, enum weft_opcode opcode)
{
	static post_fn *const *const accesses[] = {
		[WEFT_OP_WRITE] = writes,     [WEFT_OP_READ] = reads,	 [WEFT_OP_ATOMIC] = adds,
		[WEFT_OP_FETCH] = fetch_adds, [WEFT_OP_COMPARE] = swaps,
	};

	return accesses[opcode][weft_channel_caps(&peer->channel) & PATH_CAPS];
}

WEFT_INLINE ssize_t post_with_room(struct weft_ep_state *ep, const struct weft_small_request *small,
				   enum weft_opcode opcode)
{
	struct weft_peer *peer;

	if (unlikely(weft_no_fast_path || weft_batch_expects_more(&ep->worker->links)))
		return post_general(ep, small, opcode);
	peer = weft_av_cache_peer(ep, small->dest);
	if (unlikely(!peer || !peer->channel.up || weft_list_linked(&peer->active->backlog) ||
		     weft_peer_is_full(peer, ep)))
		return post_general(ep, small, opcode);
	if (!weft_opcode_is_send(opcode))
		return access_post(peer, opcode)(peer, small);
	if (weft_channel_has_offloads(&peer->channel))
		return opcode == WEFT_OP_SEND ? send_nic(peer, small) : tsend_nic(peer, small);
	return opcode == WEFT_OP_SEND ? send_eager(peer, small) : tsend_eager(peer, small);
}

/* For all opcodes: has the calls that waiting for the lock and making room take. */
static WEFT_NOINLINE ssize_t prepare_and_post(struct weft_ep_state *ep,
					      const struct weft_small_request *small,
					      enum weft_opcode opcode, bool entered)
{
	struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];

	if (!entered)
		weft_owner_enter(ep->worker->links.lock);
	if (unlikely(!weft_cq_cover(cq, cq->pending + 1)))
		return post_general(ep, small, opcode);
	return post_with_room(ep, small, opcode);
}

WEFT_INLINE ssize_t post(struct weft_ep_state *ep, const struct weft_small_request *small,
			 enum weft_opcode opcode)
{
	const struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];

	if (unlikely(!weft_owner_try_enter(ep->worker->links.lock)))
		return prepare_and_post(ep, small, opcode, false);
	if (unlikely(cq->reserved <= cq->pending) && cq->ring)
		return prepare_and_post(ep, small, opcode, true);
	return post_with_room(ep, small, opcode);
}

#define DEFINE_ENTRY(name, opcode)                                                     \
	ssize_t name(struct weft_ep_state *ep, const struct weft_small_request *small) \
	{                                                                              \
		return post(ep, small, opcode);                                        \
	}

DEFINE_ENTRY(weft_fast_write, WEFT_OP_WRITE)
DEFINE_ENTRY(weft_fast_read, WEFT_OP_READ)
DEFINE_ENTRY(weft_fast_add, WEFT_OP_ATOMIC)
DEFINE_ENTRY(weft_fast_fetch_add, WEFT_OP_FETCH)
DEFINE_ENTRY(weft_fast_swap, WEFT_OP_COMPARE)
DEFINE_ENTRY(weft_fast_send, WEFT_OP_SEND)
DEFINE_ENTRY(weft_fast_send_tagged, WEFT_OP_TSEND)
