#include "proto/core/av_cache.h"
#include "proto/msg/held.h"
#include "proto/msg/rndv.h"
#include "proto/msg/send.h"
#include "proto/rma/initiator_self.h"
#include "proto/rma/initiator_shm.h"
#include "proto/snapshot/publish.h"
#include "gap.h"
#include "post.h"
#include "schedule.h"

static inline void copy_request(struct weft_request *to, const struct weft_request *from)
{
	memcpy(to, from, offsetof(struct weft_request, range[1]));
	for (size_t i = 1; unlikely(i < from->range_count); i++)
		to->range[i] = from->range[i];
	weft_buffers_assign(&to->source, &from->source);
	weft_buffers_assign(&to->result, &from->result);
	weft_buffers_assign(&to->compare, &from->compare);
	if (to->opcode == WEFT_OP_READ)
		to->flags &= ~FI_REMOTE_CQ_DATA;
}

/* Injected data is copied only if the operation may still need it. */
static inline void keep_injected(struct weft_op *op)
{
	struct weft_request *request = &op->request;
	char *copy = (char *)op->small_copy;

	if (!op->peer || (op->is.left && op->is.path == WEFT_PATH_AM && !op->is.parked))
		return;
	/* A free one was there before the operation started. */
	if (2 * request->length > sizeof(op->small_copy)) {
		copy = op->inject_copy = weft_worker_of(op->peer)->inject_copies.free;
		weft_pool_take(&weft_worker_of(op->peer)->inject_copies, copy);
	}
	weft_request_keep(request, copy);
	if (!op->is.left || weft_send_is_rndv(op))
		weft_op_note_pending_inject(op);
}

static inline bool access_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	unsigned int caps = weft_channel_caps(&peer->channel);
	struct weft_choice choice;

	if (!(caps & (WEFT_CAP_SELF | WEFT_CAP_SHM)) || weft_behind_messages(peer, request->opcode))
		return false;
	if (caps & WEFT_CAP_SELF)
		return weft_self_access(peer, request);
	choice = weft_choose_path(peer, WEFT_CAP_SHM, weft_access_attr_of(request));
	return choice.path == WEFT_PATH_MAPPED && !choice.notifies &&
	       weft_shm_access(peer, request, &choice);
}

/* Does the whole of a request inside the call, with no operation, if nothing stands in its way. */
static inline bool finish_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	if (!peer->channel.up || !weft_list_empty(&peer->active->queue) ||
	    !weft_list_empty(&peer->active->retry))
		return false;
	if (request->flags & FI_FENCE &&
	    (peer->active->unfinished || peer->sends_arrived != peer->sends))
		return false;
	if (unlikely(request->flags & FI_FENCE))
		peer->ep->fences++;
	if (weft_opcode_is_send(request->opcode))
		return !weft_no_fast_path && weft_send_at_once(peer, request);
	return access_at_once(peer, request);
}

static inline int accept_request(struct weft_peer *peer, const struct weft_request *request)
{
	struct weft_worker *worker = weft_worker_of(peer);
	bool injected = request->flags & FI_INJECT;
	bool first = weft_list_empty(&peer->active->queue) && weft_list_empty(&peer->active->retry);
	enum weft_step result = WEFT_STEP_BLOCKED;
	struct weft_op *op;

	/* Nothing may fail once it has started. */
	if (unlikely(injected && !worker->inject_copies.free) &&
	    !weft_pool_grow(&worker->inject_copies))
		return -FI_ENOMEM;
	op = weft_op_alloc(peer);
	if (unlikely(!op))
		return -FI_ENOMEM;
	copy_request(&op->request, request);
	if (unlikely(worker->lists_contexts))
		weft_op_list_context(op);
	peer->active->tx_count++;
	weft_list_add_tail(&peer->active->queue, &op->node);

	if (likely(first))
		result = weft_op_step(op);
	if (unlikely(op->is.striped) && !weft_opcode_is_send(request->opcode) &&
	    weft_lanes_of(peer)) {
		weft_pieces_start(weft_lanes_of(peer));
		result = WEFT_STEP_YIELD;
	}
	if (unlikely(result != WEFT_STEP_DONE)) {
		weft_peer_add_backlog(peer);
		weft_progress_wake(&worker->links);
		/* What it waits for may be in a batch, and no company will come now. */
		if (first)
			weft_batch_flush(&worker->links);
	}
	if (injected)
		keep_injected(op);
	return 0;
}

static inline int post_to(struct weft_ep_state *ep, struct weft_peer *peer,
			  const struct weft_request *request)
{
	int err;

	if (unlikely(weft_peer_is_full(peer, ep)) && !(request->flags & WEFT_UNLIMITED))
		return -FI_EAGAIN;
	if (unlikely(weft_peer_is_crowded(peer)) && weft_opcode_is_send(request->opcode)) {
		err = weft_held_admit(peer, request);
		if (err)
			return err;
	}
	if (unlikely(!weft_cq_reserve(&ep->cqs[WEFT_TX])))
		return -FI_ENOMEM;
	if (finish_at_once(peer, request))
		return 0;
	err = accept_request(peer, request);
	if (unlikely(err))
		weft_cq_unreserve(&ep->cqs[WEFT_TX]);
	return err;
}

/* -FI_EINVAL or -FI_ENOMEM. Or 1, if it has ended the request with an error entry. */
static WEFT_NOINLINE int find_peer(struct weft_worker *worker, const struct weft_request *request,
				   struct weft_peer **found)
{
	struct weft_channel *channel;
	struct weft_name name;
	int refused;

	if (request->ctx_index >= WEFT_CONTEXTS_MAX ||
	    weft_av_cache_name(worker, request->address, &name))
		return -FI_EINVAL;
	*found = weft_gap_peer(worker, weft_ctx_key(weft_name_id(&name), request->ctx_index));
	if (*found)
		return 0;
	refused = weft_gap_refuse(&worker->ep, request, &name);
	if (refused)
		return refused;
	channel = weft_cm_connect(&worker->links, &name, request->ctx_index);
	if (!channel)
		return -FI_ENOMEM;
	*found = weft_peer_of(channel);
	weft_av_cache_add(*found, request->address);
	return 0;
}

static inline int post(struct weft_ep_state *ep, const struct weft_request *request)
{
	struct weft_peer *peer =
		weft_av_cache_peer(ep, weft_dest_key(request->address, request->ctx_index));
	int err = 0;

	if (unlikely(!peer))
		err = weft_ep_is_connected_type(ep) ? -FI_ENOTCONN :
						      find_peer(ep->worker, request, &peer);
	if (unlikely(err))
		return err < 0 ? err : 0;
	return post_to(ep, peer, request);
}

/* A request with FI_MORE, or the first without, joins the links' batch. The latter sends it. */
static WEFT_NOINLINE int post_in_series(struct weft_ep_state *ep,
					const struct weft_request *request)
{
	struct weft_link_set *links = &ep->worker->links;
	int err;

	weft_progress_note_post(links);
	weft_batch_cork(links, true);
	err = post(ep, request);
	weft_batch_close(links, !err && request->flags & FI_MORE);
	return err;
}

static inline uint64_t count_looped(const struct weft_link_set *links)
{
	return load_relaxed(&links->stats->value[WEFT_STAT_atomic_loopback]);
}

WEFT_INLINE int post_and_count(struct weft_ep_state *ep, const struct weft_request *request)
{
	bool in_series = request->flags & FI_MORE || weft_batch_expects_more(&ep->worker->links);
	int err = unlikely(in_series) ? post_in_series(ep, request) : post(ep, request);

	weft_stats_add(&ep->worker->stats, WEFT_STAT_slow_posts, !err);
	return err;
}

int weft_post_general(struct weft_ep_state *ep, const struct weft_request *request)
{
	struct weft_link_set *links = &ep->worker->links;
	uint64_t looped = count_looped(links);
	int err = post_and_count(ep, request);
	/*
	 * A caller that only retries, or only waits for the loopback, would keep the service thread
	 * from the lock, and so a recall from its end. A poll also makes the pins that are wanted.
	 */
	bool polls = err == -FI_EAGAIN || count_looped(links) != looped ||
		     !weft_list_empty(&ep->worker->pin_requests);

	weft_snapshot_sample_if_wanted(ep->worker);
	weft_owner_exit(links->lock);
	if (unlikely(polls))
		weft_progress_poll(links);
	return err;
}

int weft_ep_post(struct weft_ep_state *ep, const struct weft_request *request)
{
	weft_owner_enter(ep->worker->links.lock);
	return weft_post_general(ep, request);
}

int weft_ep_post_triggered(struct weft_ep_state *ep, const struct weft_request *request)
{
	int err;

	weft_outsider_enter(ep->worker->links.lock);
	err = post_and_count(ep, request);
	weft_outsider_exit(ep->worker->links.lock);
	return err;
}
