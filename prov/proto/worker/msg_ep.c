/*
 * A connection's life. One that ends with nothing of the application's in use leaves its peer behind
 * as an orphan: that belongs to the worker's own endpoint, is not listened to, and only sees its last
 * bytes out.
 */
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include <weft/proto/msg_ep.h>
#include "proto/msg/ack.h"
#include "proto/msg/held.h"
#include "proto/rma/postpone.h"
#include "proto/rma/rkey_export.h"
#include "proto/stripe/lane.h"
#include "dispatch.h"
#include "ep.h"
#include "events.h"
#include "linger.h"
#include "recv_in_place.h"

struct weft_msg_ep {
	struct weft_ep_state ep;
	struct weft_peer *peer; /* until it is lost or orphaned; the endpoint's goes sooner */
	struct weft_rxq *own_rxq;
	const struct weft_msg_ep_events *events;
	void *owner;
	bool opened;
	struct weft_name peer_name;
	struct weft_connect_params params;
};

static const char shut_down[] = "the connection was shut down";

/* NULL for an orphan. */
static struct weft_msg_ep *msg_ep_of(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	return peer->ep == &weft_worker_of(peer)->ep ?
		       NULL :
		       weft_container(peer->ep, struct weft_msg_ep, ep);
}

static void report_opened(struct weft_msg_ep *msg_ep)
{
	msg_ep->opened = true;
	if (!msg_ep->ep.closing)
		msg_ep->events->opened(msg_ep->owner, &msg_ep->params.received);
}

static void opened(struct weft_channel *channel)
{
	struct weft_msg_ep *msg_ep = msg_ep_of(channel);

	if (channel->is_lane) {
		weft_worker_events.opened(channel);
		return;
	}
	weft_credit_add(msg_ep->peer, msg_ep->params.received.credit);
	report_opened(msg_ep);
}

static void receive(struct weft_channel *channel, const void *message, size_t length)
{
	if (likely(msg_ep_of(channel)))
		weft_dispatch(channel, message, length);
}

static bool get_recv_iov(struct weft_channel *channel, void *hdr, size_t length,
			 struct weft_recv_iov *place)
{
	return msg_ep_of(channel) && weft_recv_in_place(channel, hdr, length, place);
}

static void finish(struct weft_msg_ep *msg_ep, struct weft_error error, const char *text)
{
	msg_ep->peer = NULL;
	msg_ep->ep.peer = NULL;
	if (msg_ep->ep.closing)
		return;
	if (msg_ep->own_rxq)
		weft_rxq_disconnect(msg_ep->own_rxq);
	if (msg_ep->opened)
		msg_ep->events->closed(msg_ep->owner);
	else
		msg_ep->events->failed(msg_ep->owner, error.code, text ?: error.cause,
				       &msg_ep->params.received);
}

static void lost(struct weft_channel *channel)
{
	struct weft_msg_ep *msg_ep = channel->is_lane ? NULL : msg_ep_of(channel);
	struct weft_error error = { channel->error, channel->cause };
	char *text = NULL;

	/* On a verbs link, messages and a FIN can be here before the handshake's last step. */
	if (msg_ep && !msg_ep->opened && weft_channel_was_used(channel))
		report_opened(msg_ep);
	if (msg_ep && !msg_ep->opened)
		text = weft_error_detail(weft_peer_of(channel), error);
	weft_worker_events.lost(channel);
	if (msg_ep)
		finish(msg_ep, error, text);
	free(text);
}

/* Written only as the library loads. */
static struct weft_link_events link_events;

__attribute__((constructor)) static void override_events(void)
{
	link_events = weft_worker_events;
	link_events.opened = opened;
	link_events.receive = receive;
	link_events.get_recv_iov = get_recv_iov;
	link_events.lost = lost;
}

int weft_worker_open_shared(struct weft_mem_domain *md, struct weft_rxq *rxq,
			    struct weft_worker **made)
{
	struct weft_worker *worker;
	int err = weft_worker_open(
		md, &(struct weft_worker_attr){ .background = true, .events = &link_events },
		&worker);

	if (err)
		return err;
	weft_cm_use_conn_requests(&worker->links);
	if (rxq)
		weft_worker_share_rxq(worker, rxq);
	weft_owner_enter(worker->links.lock);
	weft_ep_begin_close(&worker->ep, worker->own_rxq);
	weft_owner_exit(worker->links.lock);
	*made = worker;
	return 0;
}

void weft_worker_visit(struct weft_worker *worker, enum weft_cm_poll how)
{
	weft_cm_progress(&worker->links, how);
}

int weft_msg_ep_open(struct weft_worker *worker, const struct weft_ep_state_attr *attr,
		     const struct weft_msg_ep_events *events, void *owner,
		     struct weft_msg_ep **made)
{
	struct weft_msg_ep *msg_ep = weft_calloc(1, sizeof(*msg_ep));
	struct weft_rxq *rxq = worker->ep.rxq;

	if (!msg_ep)
		return -FI_ENOMEM;
	if (rxq == worker->own_rxq) {
		if (weft_rxq_open(&rxq)) {
			free(msg_ep);
			return -FI_ENOMEM;
		}
		rxq->lock = worker->links.lock;
		msg_ep->own_rxq = rxq;
	}
	msg_ep->events = events;
	msg_ep->owner = owner;
	weft_ep_state_init(&msg_ep->ep, worker, attr);
	msg_ep->ep.peer_name = &msg_ep->peer_name;
	weft_owner_enter(worker->links.lock);
	weft_rxq_join(rxq, &msg_ep->ep);
	weft_owner_exit(worker->links.lock);
	*made = msg_ep;
	return 0;
}

struct weft_ep_state *weft_msg_ep_state(struct weft_msg_ep *msg_ep)
{
	return &msg_ep->ep;
}

static struct weft_channel *new_channel(struct weft_msg_ep *msg_ep, const struct weft_name *name,
					const struct weft_private_data *data)
{
	struct weft_channel *channel = weft_cm_new_channel(&msg_ep->ep.worker->links, name);

	if (!channel)
		return NULL;
	msg_ep->peer_name = *name;
	msg_ep->params.sent = *data;
	msg_ep->peer = msg_ep->ep.peer = weft_peer_of(channel);
	msg_ep->peer->ep = &msg_ep->ep;
	if (msg_ep->ep.attr.caps & (FI_MSG | FI_TAGGED))
		msg_ep->params.sent.credit = weft_credit_open(msg_ep->peer);
	return channel;
}

int weft_msg_ep_request(struct weft_msg_ep *msg_ep, const struct weft_name *source,
			const struct weft_name *destination, const struct weft_private_data *data)
{
	struct weft_link_set *links = &msg_ep->ep.worker->links;
	struct weft_channel *channel;

	weft_owner_enter(links->lock);
	msg_ep->params.source = *source;
	msg_ep->params.fixed = source->port;
	channel = new_channel(msg_ep, destination, data);
	if (channel)
		weft_channel_request(channel, &msg_ep->params);
	weft_owner_exit(links->lock);
	return channel ? 0 : -FI_ENOMEM;
}

int weft_msg_ep_accept(struct weft_msg_ep *msg_ep, struct weft_conn_request *request,
		       const struct weft_private_data *data)
{
	struct weft_link_set *links = &msg_ep->ep.worker->links;
	struct weft_channel *channel;

	weft_owner_enter(links->lock);
	msg_ep->params.received.credit = request->private_data->credit;
	channel = new_channel(msg_ep, &request->remote, data);
	if (channel)
		weft_channel_accept(channel, request, &msg_ep->params);
	else
		weft_conn_request_reject(request, WEFT_NO_ROOM, NULL);
	weft_owner_exit(links->lock);
	return channel ? 0 : -FI_ENOMEM;
}

uint16_t weft_msg_ep_source_port(struct weft_msg_ep *msg_ep)
{
	struct weft_owner_lock *lock = msg_ep->ep.worker->links.lock;
	uint16_t port;

	weft_owner_enter(lock);
	port = msg_ep->params.source.port;
	weft_owner_exit(lock);
	return port;
}

static bool is_sending(const struct weft_peer *peer)
{
	return peer && peer->channel.opened && !peer->channel.error && weft_peer_holds_data(peer);
}

/* Whether neither side can touch the application's memory through it. */
static bool may_be_orphaned(const struct weft_peer *peer)
{
	const struct weft_peer_active *active = peer->active;

	return peer->channel.opened && !weft_list_linked(&active->backlog) &&
	       weft_list_empty(&active->awaiting) && !weft_peer_has_held(peer) &&
	       !weft_peer_has_exports(peer) && !weft_peer_has_postponed(peer) &&
	       !weft_lanes_of(peer);
}

static bool is_waited_for(const struct weft_linger *linger, struct weft_peer *peer)
{
	return peer && (weft_linger_on(linger, peer) ||
			(is_sending(peer) && weft_now() < linger->deadline));
}

static void end(struct weft_msg_ep *msg_ep)
{
	struct weft_worker *worker = msg_ep->ep.worker;
	struct weft_linger linger = weft_linger_begin(WEFT_LINGER_TIME);
	bool first = msg_ep->ep.peer;
	struct weft_peer *peer;

	msg_ep->ep.peer = NULL;
	while (first && is_waited_for(&linger, msg_ep->peer))
		weft_linger_step(&linger, &worker->links);
	peer = msg_ep->peer;
	if (first && peer) {
		if (is_sending(peer))
			weft_warn(EP_CTRL,
				  "ending a connection with data that the peer has not taken");
		weft_ack_last(peer);
		weft_channel_disconnect(&peer->channel, shut_down, linger.deadline);
		if (may_be_orphaned(peer)) {
			weft_unexpected_forget_peer(peer);
			/* Its sends have left, and nobody is there to hear of them. */
			peer->sends_arrived = peer->sends;
			peer->ep = &worker->ep;
			finish(msg_ep, WEFT_SUCCESS, NULL);
		}
	}
	while (msg_ep->peer)
		weft_linger_step(&linger, &worker->links);
}

void weft_msg_ep_shut_down(struct weft_msg_ep *msg_ep)
{
	struct weft_owner_lock *lock = msg_ep->ep.worker->links.lock;

	weft_owner_enter(lock);
	end(msg_ep);
	weft_owner_exit(lock);
}

void weft_msg_ep_close(struct weft_msg_ep *msg_ep)
{
	struct weft_owner_lock *lock = msg_ep->ep.worker->links.lock;

	weft_owner_enter(lock);
	weft_ep_begin_close(&msg_ep->ep, msg_ep->own_rxq);
	end(msg_ep);
	weft_cq_producer_unbind(&msg_ep->ep.cqs[WEFT_RX]);
	weft_owner_exit(lock);
	if (msg_ep->own_rxq)
		weft_rxq_close(msg_ep->own_rxq);
	free(msg_ep);
}
