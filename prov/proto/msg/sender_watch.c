#include <weft/proto/av_table.h>
#include "recv_complete.h"
#include "sender_watch.h"

/* With the time that connecting may take, this makes up the timeout. */
enum {
	ROUNDS_PER_TIMEOUT = 8
};

static void schedule(struct weft_rxq *rxq, uint64_t due)
{
	struct weft_ep_state *ep;

	rxq->sender_watch.due = due;
	weft_list_for_each(ep, &rxq->eps, rxq_node)
		weft_progress_tick_at(&ep->worker->links, due);
}

static uint64_t next_round(const struct weft_worker *worker)
{
	return weft_now() + worker->links.config.timeout / ROUNDS_PER_TIMEOUT;
}

/* A shared receive queue with no worker yet makes its first round when one starts. */
void weft_sender_watch_start(struct weft_rxq *rxq)
{
	struct weft_ep_state *first = weft_rxq_reporter(rxq);

	schedule(rxq, first ? next_round(first->worker) : 1);
}

static void await(struct weft_channel *channel, uint8_t round)
{
	weft_peer_of(channel)->msg.watched_in = round;
	weft_channel_keepalive(channel);
}

static bool await_sender(struct weft_rxq *rxq, uint64_t source)
{
	struct weft_ep_state *ep;

	weft_list_for_each(ep, &rxq->eps, rxq_node) {
		struct weft_channel *channel = weft_channel_find(&ep->worker->links, source, 0);

		if (channel) {
			await(channel, rxq->sender_watch.round);
			return true;
		}
	}
	return false;
}

/* The receive's address may have been removed since, and then nobody can be asked. */
static void connect_to_sender(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	struct weft_ep_state *ep;
	struct weft_name name;

	weft_list_for_each(ep, &rxq->eps, rxq_node) {
		struct weft_worker *worker = ep->worker;

		if (worker->av && weft_link_set_is_started(&worker->links) &&
		    !worker->links.closing &&
		    !weft_av_table_get(worker->av, request->source_index, &name) &&
		    weft_name_id(&name) == request->source) {
			weft_cm_probe(&worker->links, &name);
			return;
		}
	}
}

/* Returns whether any receive is directed. */
static bool make_round(struct weft_rxq *rxq)
{
	struct weft_recv *receive;
	uint64_t last = 0;

	rxq->sender_watch.round = rxq->sender_watch.round % (WEFT_EVERY_ROUND - 1) + 1;
	for (size_t i = 0; i < ARRAY_SIZE(rxq->matchers); i++) {
		weft_list_for_each(receive, &rxq->matchers[i].posted, posted.by_age) {
			if (!receive->posted.source || receive->posted.source == last)
				continue;
			last = receive->posted.source;
			if (!await_sender(rxq, last))
				connect_to_sender(rxq, &receive->request);
		}
	}
	return last;
}

void weft_sender_watch_tick(struct weft_worker *worker)
{
	struct weft_rxq *rxq = worker->ep.rxq;

	if (!rxq->sender_watch.due || worker->ep.closing)
		return;
	if (weft_now() < rxq->sender_watch.due)
		weft_progress_tick_at(&worker->links, rxq->sender_watch.due);
	else if (make_round(rxq))
		schedule(rxq, next_round(worker));
	else
		rxq->sender_watch.due = 0;
}

/*
 * An opaque name comes from an endpoint that has run. At a socket address the endpoint may be yet
 * to start, unless this side has met one there.
 */
static bool has_run(struct weft_peer *peer)
{
	struct weft_worker *worker = weft_worker_of(peer);
	const struct weft_channel *channel = &peer->channel;
	void *id = (void *)(uintptr_t)channel->name_id;
	fi_addr_t index;

	if (weft_name_is_opaque(&channel->name))
		return true;
	index = weft_av_table_find(worker->av, &channel->name);
	if (channel->opened && index != FI_ADDR_NOTAVAIL)
		weft_map_put(&worker->msg.departed, index, id);
	return channel->opened || weft_map_get(&worker->msg.departed, index) == id;
}

/* No round would find a connection to another context, so it is awaited from now on. */
static bool await_if_heard(struct weft_channel *channel, uint64_t source)
{
	if (!channel || channel->name_id != source || (!channel->opened && !channel->remote_id))
		return false;
	await(channel, WEFT_EVERY_ROUND);
	return true;
}

/* Another connection to that endpoint may still bring its last messages, or it has restarted. */
static bool is_still_heard(struct weft_rxq *rxq, uint64_t source)
{
	struct weft_channel *channel, *next;
	struct weft_ep_state *ep;
	bool heard = false;

	weft_list_for_each(ep, &rxq->eps, rxq_node) {
		struct weft_link_set *links = &ep->worker->links;

		for (unsigned int ctx_index = 0; ctx_index < WEFT_CONTEXTS_MAX; ctx_index++)
			heard |=
				await_if_heard(weft_channel_find(links, source, ctx_index), source);
		for (channel = weft_channel_next_unlisted(links, NULL); channel; channel = next) {
			next = weft_channel_next_unlisted(links, channel);
			heard |= await_if_heard(channel, source);
		}
		/* One that is still stopping ends them itself, and knows whether sends were lost. */
		weft_list_for_each(channel, &ep->worker->links.ending, node)
			heard |= channel->name_id == source && channel->opened && !channel->is_lane;
	}
	return heard;
}

static bool is_awaited(struct weft_rxq *rxq, uint64_t source)
{
	return weft_posted_with_source(weft_matcher_for(rxq, false), source, NULL) ||
	       weft_posted_with_source(weft_matcher_for(rxq, true), source, NULL);
}

bool weft_sender_watch_peer_lost(struct weft_peer *peer, bool cancellable)
{
	const struct weft_channel *channel = &peer->channel;
	struct weft_error error = { channel->error, channel->cause };
	struct weft_rxq *rxq = peer->ep->rxq;
	uint64_t source = channel->name_id;
	bool first = true;

	if (peer->ep->closing || !weft_worker_of(peer)->av || !has_run(peer) ||
	    !rxq->sender_watch.due)
		return false;
	if (peer->msg.said_disconnect || !weft_channel_lost_endpoint(channel)) {
		if (channel->opened && is_awaited(rxq, source))
			schedule(rxq, 1);
		return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(rxq->matchers); i++) {
		struct weft_posted *posted, *kept = NULL;

		while ((posted = weft_posted_with_source(&rxq->matchers[i], source, kept))) {
			struct weft_recv *receive =
				weft_container(posted, struct weft_recv, posted);

			if (!receive->gets && first && is_still_heard(rxq, source))
				return false;
			first = first && receive->gets;
			if (receive->gets || !weft_recv_fail(receive, peer, error, cancellable))
				kept = posted;
		}
	}
	return !first;
}
