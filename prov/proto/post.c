/* Accepting a request of any shape. */
#include "held.h"
#include "order.h"
#include "post.h"
#include "schedule.h"
#include "send.h"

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

/* Injected data is copied only if the operation may still need it. */
static inline void keep_injected(struct weft_op *op)
{
	struct weft_request *request = &op->request;
	char *copy = (char *)op->small_copy;

	if (!op->peer || (op->is.left && op->is.path == WEFT_PATH_MESSAGE && !op->is.parked))
		return;
	/* A free one was there before the operation started. */
	if (2 * request->length > sizeof(op->small_copy)) {
		copy = op->copy = op->peer->transport->copies.free;
		weft_pool_take(&op->peer->transport->copies, copy);
	}
	weft_buffers_keep(&request->compare, weft_buffers_keep(&request->source, copy));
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
	struct weft_outcome outcome;

	if (!peer->channel.up || !weft_list_empty(&peer->busy->queue) ||
	    !weft_list_empty(&peer->busy->again))
		return false;
	if (request->flags & FI_FENCE &&
	    (peer->busy->unfinished || peer->sends_arrived != peer->sends))
		return false;
	if (weft_verb_is_send(verb))
		return weft_message_may_start(peer, verb) &&
		       weft_may_go_whole(peer, request->length) && weft_send_at_once(peer, request);
	if (weft_channel_is_neighbour(&peer->channel))
		return !weft_behind_messages(peer, verb) && weft_visit_at_once(peer, request);
	if (!weft_channel_is_local(&peer->channel) || weft_behind_messages(peer, verb))
		return false;
	outcome = weft_access_directly(peer, request);
	if (unlikely(outcome.error == FI_EAGAIN))
		return false;
	weft_request_report(peer, request, outcome);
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
		result = weft_op_step(op);
	if (unlikely(result != WEFT_LEFT)) {
		weft_peer_block(peer);
		weft_hub_nudge(&transport->hub);
		/* What it waits for may be in a batch, and no company will come now. */
		if (first)
			weft_batch_end(&transport->hub);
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
	if (unlikely(peer->busy->offers >= WEFT_OFFERS_MIN) && weft_verb_is_send(request->verb)) {
		err = weft_offers_admit(peer, request);
		if (err)
			return err;
	}
	if (unlikely(!weft_sink_claim(&port->sinks[WEFT_TX])))
		return -FI_ENOMEM;
	if (finish_at_once(peer, request))
		return 0;
	err = accept_request(peer, request);
	if (unlikely(err))
		weft_sink_skip(&port->sinks[WEFT_TX]);
	return err;
}

static inline int post(struct weft_port *port, const struct weft_request *request)
{
	struct weft_peer *peer =
		weft_peer_at_hand(port, weft_route(request->address, request->lane));
	int err = 0;

	if (unlikely(!peer))
		err = weft_port_has_one_peer(port) ?
			      -FI_ENOTCONN :
			      weft_peer_route(port->transport, request, &peer);
	if (unlikely(err))
		return err < 0 ? err : 0;
	return post_to(port, peer, request);
}

/* A request with FI_MORE, or the first without, joins the links' batch. The latter sends it. */
static WEFT_NOINLINE int post_in_series(struct weft_port *port, const struct weft_request *request)
{
	struct weft_hub *hub = &port->transport->hub;
	int err;

	hub->batch.open = true;
	err = post(port, request);
	hub->batch.open = false;
	hub->batch.more = !err && request->flags & FI_MORE;
	if (!hub->batch.more)
		weft_batch_end(hub);
	return err;
}

static inline uint64_t count_looped(const struct weft_hub *hub)
{
	return load_relaxed(&hub->stats->value[WEFT_STAT_atomic_loopback]);
}

int weft_post_and_unlock(struct weft_port *port, const struct weft_request *request)
{
	struct weft_hub *hub = &port->transport->hub;
	bool in_series = request->flags & FI_MORE || hub->batch.more;
	uint64_t looped = count_looped(hub);
	int err = unlikely(in_series) ? post_in_series(port, request) : post(port, request);
	/*
	 * A caller that only retries, or only waits for the loopback, would keep the service thread
	 * from the lock, and so a recall from its end. A trigger is fired by progress.
	 */
	bool polls = err == -FI_EAGAIN ||
		     (count_looped(hub) != looped && !(request->flags & WEFT_UNLIMITED));

	weft_stats_add(&port->transport->stats, WEFT_STAT_slow_posts, !err);
	weft_unlock(hub->lock);
	if (unlikely(polls))
		weft_hub_poll(hub);
	return err;
}

int weft_port_post(struct weft_port *port, const struct weft_request *request)
{
	weft_lock(port->transport->hub.lock);
	return weft_post_and_unlock(port, request);
}
