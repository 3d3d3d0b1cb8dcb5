/*
 * A connection's life. One that ends with nothing of the application's in use leaves its peer behind
 * as an orphan: that belongs to the transport's own port, is not listened to, and only sees its last
 * bytes out.
 */
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include <weft/proto/connection.h>
#include "allowance.h"
#include "linger.h"
#include "receipt.h"
#include "receive.h"

struct weft_connection {
	struct weft_port port;
	struct weft_peer *peer; /* until it is lost or orphaned; the port's goes sooner */
	struct weft_inbox *own_inbox;
	const struct weft_connection_events *events;
	void *owner;
	bool opened;
	struct weft_name peer_name;
	struct weft_errand errand;
};

static const char shut_down[] = "the connection was shut down";

/* NULL for an orphan. */
static struct weft_connection *connection_of(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	return peer->port == &peer->transport->port ?
		       NULL :
		       weft_container(peer->port, struct weft_connection, port);
}

static void announce(struct weft_connection *connection)
{
	connection->opened = true;
	if (!connection->port.muted)
		connection->events->opened(connection->owner, &connection->errand.heard);
}

static void opened(struct weft_channel *channel)
{
	struct weft_connection *connection = connection_of(channel);

	connection->peer->allowance += connection->errand.heard.allowance;
	announce(connection);
}

static void receive(struct weft_channel *channel, const void *message, size_t length)
{
	if (likely(connection_of(channel)))
		weft_peer_events.receive(channel, message, length);
}

static bool locate(struct weft_channel *channel, void *head, size_t length,
		   struct weft_landing *landing)
{
	return connection_of(channel) && weft_peer_events.locate(channel, head, length, landing);
}

static void finish(struct weft_connection *connection, struct weft_outcome outcome,
		   const char *text)
{
	connection->peer = NULL;
	connection->port.peer = NULL;
	if (connection->port.muted)
		return;
	if (connection->own_inbox)
		weft_inbox_desert(connection->own_inbox);
	if (connection->opened)
		connection->events->closed(connection->owner);
	else
		connection->events->failed(connection->owner, outcome.error, text ?: outcome.cause,
					   &connection->errand.heard);
}

static void lost(struct weft_channel *channel)
{
	struct weft_connection *connection = connection_of(channel);
	struct weft_outcome outcome = { channel->error, channel->cause };
	char *text = NULL;

	/* On a verbs link, messages and a farewell can be here before the handshake's last step. */
	if (connection && !connection->opened && channel->traffic)
		announce(connection);
	if (connection && !connection->opened)
		text = weft_outcome_detail(weft_peer_of(channel), outcome);
	weft_peer_events.lost(channel);
	if (connection)
		finish(connection, outcome, text);
	free(text);
}

int weft_transport_open_shared(struct weft_space *space, struct weft_inbox *inbox,
			       struct weft_transport **made)
{
	struct weft_transport *transport;
	int err = weft_transport_open(space, &(struct weft_transport_attr){ .background = true },
				      &transport);

	if (err)
		return err;
	transport->shared_events = weft_peer_events;
	transport->shared_events.opened = opened;
	transport->shared_events.receive = receive;
	transport->shared_events.locate = locate;
	transport->shared_events.lost = lost;
	transport->hub.events = &transport->shared_events;
	transport->hub.by_request = true;
	if (inbox)
		weft_transport_share_inbox(transport, inbox);
	weft_lock(transport->hub.lock);
	weft_port_mute(&transport->port, transport->own_inbox);
	weft_unlock(transport->hub.lock);
	*made = transport;
	return 0;
}

void weft_transport_visit(struct weft_transport *transport, enum weft_visit visit)
{
	weft_hub_visit(&transport->hub, visit);
}

int weft_connection_open(struct weft_transport *transport, const struct weft_port_attr *attr,
			 const struct weft_connection_events *events, void *owner,
			 struct weft_connection **made)
{
	struct weft_connection *connection = weft_calloc(1, sizeof(*connection));
	struct weft_inbox *inbox = transport->port.inbox;

	if (!connection)
		return -FI_ENOMEM;
	if (inbox == transport->own_inbox) {
		if (weft_inbox_open(&inbox)) {
			free(connection);
			return -FI_ENOMEM;
		}
		inbox->lock = transport->hub.lock;
		connection->own_inbox = inbox;
	}
	connection->events = events;
	connection->owner = owner;
	weft_port_init(&connection->port, transport, attr);
	connection->port.peer_name = &connection->peer_name;
	weft_lock(transport->hub.lock);
	weft_inbox_join(inbox, &connection->port);
	weft_unlock(transport->hub.lock);
	*made = connection;
	return 0;
}

struct weft_port *weft_connection_port(struct weft_connection *connection)
{
	return &connection->port;
}

static struct weft_channel *meet(struct weft_connection *connection, const struct weft_name *name,
				 const struct weft_parcel *parcel)
{
	struct weft_channel *channel = weft_hub_new_channel(&connection->port.transport->hub, name);

	if (!channel)
		return NULL;
	connection->peer_name = *name;
	connection->errand.sent = *parcel;
	connection->peer = connection->port.peer = weft_peer_of(channel);
	connection->peer->port = &connection->port;
	if (connection->port.attr.caps & (FI_MSG | FI_TAGGED))
		connection->errand.sent.allowance = weft_allowance_open(connection->peer);
	return channel;
}

int weft_connection_request(struct weft_connection *connection, const struct weft_name *source,
			    const struct weft_name *destination, const struct weft_parcel *parcel)
{
	struct weft_hub *hub = &connection->port.transport->hub;
	struct weft_channel *channel;

	weft_lock(hub->lock);
	connection->errand.source = *source;
	connection->errand.fixed = source->port;
	channel = meet(connection, destination, parcel);
	if (channel)
		weft_channel_request(channel, &connection->errand);
	weft_unlock(hub->lock);
	return channel ? 0 : -FI_ENOMEM;
}

int weft_connection_accept(struct weft_connection *connection, struct weft_call *call,
			   const struct weft_parcel *parcel)
{
	struct weft_hub *hub = &connection->port.transport->hub;
	struct weft_channel *channel;

	weft_lock(hub->lock);
	connection->errand.heard.allowance = call->parcel->allowance;
	channel = meet(connection, &call->remote, parcel);
	if (channel)
		weft_channel_accept(channel, call, &connection->errand);
	else
		weft_call_refuse(call, WEFT_NO_ROOM, NULL);
	weft_unlock(hub->lock);
	return channel ? 0 : -FI_ENOMEM;
}

uint16_t weft_connection_source_port(struct weft_connection *connection)
{
	struct weft_lock *lock = connection->port.transport->hub.lock;
	uint16_t port;

	weft_lock(lock);
	port = connection->errand.source.port;
	weft_unlock(lock);
	return port;
}

static bool is_sending(const struct weft_peer *peer)
{
	return peer && peer->channel.opened && !peer->channel.error && weft_peer_holds_data(peer);
}

/* Whether neither side can touch the application's memory through it. */
static bool may_be_orphaned(const struct weft_peer *peer)
{
	const struct weft_busy *busy = peer->busy;

	return peer->channel.opened && !weft_list_linked(&busy->blocked) &&
	       weft_list_empty(&busy->awaiting) && !busy->held.count && !busy->told.count &&
	       !busy->postponed && !busy->withdrawals;
}

static bool is_waited_for(const struct weft_linger *linger, struct weft_peer *peer)
{
	return peer && (weft_linger_on(linger, peer) ||
			(is_sending(peer) && weft_now() < linger->deadline));
}

static void end(struct weft_connection *connection)
{
	struct weft_transport *transport = connection->port.transport;
	struct weft_linger linger = weft_linger_begin(WEFT_LINGER_TIME);
	bool first = connection->port.peer;
	struct weft_peer *peer;

	connection->port.peer = NULL;
	while (first && is_waited_for(&linger, connection->peer))
		weft_linger_step(&linger, &transport->hub);
	peer = connection->peer;
	if (first && peer) {
		if (is_sending(peer))
			weft_warn(EP_CTRL,
				  "ending a connection with data that the peer has not taken");
		weft_receipt_last(peer);
		weft_channel_part(&peer->channel, shut_down, linger.deadline);
		if (may_be_orphaned(peer)) {
			weft_kept_forget_peer(peer);
			/* Its sends have left, and nobody is there to hear of them. */
			peer->sends_arrived = peer->sends;
			peer->port = &transport->port;
			finish(connection, WEFT_SUCCESS, NULL);
		}
	}
	while (connection->peer)
		weft_linger_step(&linger, &transport->hub);
}

void weft_connection_shut_down(struct weft_connection *connection)
{
	struct weft_lock *lock = connection->port.transport->hub.lock;

	weft_lock(lock);
	end(connection);
	weft_unlock(lock);
}

void weft_connection_close(struct weft_connection *connection)
{
	struct weft_lock *lock = connection->port.transport->hub.lock;

	weft_lock(lock);
	weft_port_mute(&connection->port, connection->own_inbox);
	end(connection);
	weft_sink_unbind(&connection->port.sinks[WEFT_RX]);
	weft_unlock(lock);
	if (connection->own_inbox)
		weft_inbox_close(connection->own_inbox);
	free(connection);
}
