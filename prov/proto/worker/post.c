/* Accepting a request of any shape. */
#include "proto/msg/held.h"
#include "proto/core/order.h"
#include "post.h"
#include "schedule.h"
#include "proto/msg/send.h"

static inline void copy_request(struct weft_request *to, const struct weft_request *from)
{
	memcpy(to, from, offsetof(struct weft_request, range[1]));
	for (size_t i = 1; unlikely(i < from->range_count); i++)
		to->range[i] = from->range[i];
	weft_buffers_copy(&to->source, &from->source);
	weft_buffers_copy(&to->result, &from->result);
	weft_buffers_copy(&to->compare, &from->compare);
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
		copy = op->copy = op->peer->worker->copies.free;
		weft_pool_take(&op->peer->worker->copies, copy);
	}
	weft_buffers_keep(&request->compare, weft_buffers_keep(&request->source, copy));
	if (!op->is.left || op->is.rndv) {
		op->is.held = true;
		op->peer->worker->injects_held++;
		weft_progress_poll_later(&op->peer->worker->links);
	}
}

/* Does the whole of a request inside the call, if it can and nothing stands in its way. */
static inline bool finish_at_once(struct weft_peer *peer, const struct weft_request *request)
{
	enum weft_opcode opcode = request->opcode;
	struct weft_error error;

	if (!peer->channel.up || !weft_list_empty(&peer->active->queue) ||
	    !weft_list_empty(&peer->active->retry))
		return false;
	if (request->flags & FI_FENCE &&
	    (peer->active->unfinished || peer->sends_arrived != peer->sends))
		return false;
	if (weft_opcode_is_send(opcode))
		return weft_message_may_start(peer, opcode) &&
		       weft_may_go_eager(peer, request->length) && weft_send_at_once(peer, request);
	if (weft_channel_is_neighbour(&peer->channel))
		return !weft_behind_messages(peer, opcode) && weft_visit_at_once(peer, request);
	if (!weft_channel_is_local(&peer->channel) || weft_behind_messages(peer, opcode))
		return false;
	error = weft_self_access(peer, request);
	if (unlikely(error.code == FI_EAGAIN))
		return false;
	weft_request_report(peer, request, error);
	return true;
}

static inline int accept_request(struct weft_peer *peer, const struct weft_request *request)
{
	struct weft_worker *worker = peer->worker;
	bool injected = request->flags & FI_INJECT;
	bool first = weft_list_empty(&peer->active->queue) && weft_list_empty(&peer->active->retry);
	enum weft_step result = WEFT_STEP_BLOCKED;
	struct weft_op *op;

	/* Nothing may fail once it has started. */
	if (unlikely(injected && !worker->copies.free) && !weft_pool_grow(&worker->copies))
		return -FI_ENOMEM;
	op = weft_op_get(peer);
	if (unlikely(!op))
		return -FI_ENOMEM;
	copy_request(&op->request, request);
	peer->active->tx_count++;
	peer->ep->tx_count++;
	weft_list_add_tail(&peer->active->queue, &op->node);

	if (likely(first))
		result = weft_op_step(op);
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

	/* The limit is per peer, so that one that is stuck holds up no other. */
	if (unlikely(peer->active->tx_count >= ep->attr.tx_size) &&
	    !(request->flags & WEFT_UNLIMITED))
		return -FI_EAGAIN;
	if (unlikely(peer->active->rndv_count >= WEFT_RNDV_SENDS_MIN) &&
	    weft_opcode_is_send(request->opcode)) {
		err = weft_rndv_admit(peer, request);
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

static inline int post(struct weft_ep_state *ep, const struct weft_request *request)
{
	struct weft_peer *peer =
		weft_peer_at_hand(ep, weft_dest_key(request->address, request->ctx_index));
	int err = 0;

	if (unlikely(!peer))
		err = weft_ep_has_one_peer(ep) ? -FI_ENOTCONN :
						 weft_peer_route(ep->worker, request, &peer);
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

	weft_batch_open(links);
	err = post(ep, request);
	weft_batch_close(links, !err && request->flags & FI_MORE);
	return err;
}

static inline uint64_t count_looped(const struct weft_link_set *links)
{
	return load_relaxed(&links->stats->value[WEFT_STAT_atomic_loopback]);
}

int weft_post_and_unlock(struct weft_ep_state *ep, const struct weft_request *request)
{
	struct weft_link_set *links = &ep->worker->links;
	bool in_series = request->flags & FI_MORE || weft_batch_expects_more(links);
	uint64_t looped = count_looped(links);
	int err = unlikely(in_series) ? post_in_series(ep, request) : post(ep, request);
	/*
	 * A caller that only retries, or only waits for the loopback, would keep the service thread
	 * from the lock, and so a recall from its end. A trigger is fired by progress.
	 */
	bool polls = err == -FI_EAGAIN ||
		     (count_looped(links) != looped && !(request->flags & WEFT_UNLIMITED));

	weft_stats_add(&ep->worker->stats, WEFT_STAT_slow_posts, !err);
	weft_owner_exit(links->lock);
	if (unlikely(polls))
		weft_progress_poll(links);
	return err;
}

int weft_ep_post(struct weft_ep_state *ep, const struct weft_request *request)
{
	weft_owner_enter(ep->worker->links.lock);
	return weft_post_and_unlock(ep, request);
}
