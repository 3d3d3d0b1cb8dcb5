#include <weft/proto/directory.h>
#include "vigil.h"

/* With the time that a call may take, this makes up the timeout. */
enum {
	ROUNDS_PER_TIMEOUT = 8
};

static void schedule(struct weft_inbox *inbox, uint64_t due)
{
	struct weft_port *port;

	inbox->vigil.due = due;
	weft_list_for_each(port, &inbox->ports, inbox_node)
		weft_hub_remind(&port->transport->hub, due);
}

static uint64_t next_round(const struct weft_transport *transport)
{
	return weft_now() + transport->hub.timeout / ROUNDS_PER_TIMEOUT;
}

/* A shared inbox with no transport yet makes its first round when one starts. */
void weft_vigil_start(struct weft_inbox *inbox)
{
	struct weft_port *first = weft_inbox_reporter(inbox);

	schedule(inbox, first ? next_round(first->transport) : 1);
}

static void await(struct weft_channel *channel, uint8_t round)
{
	weft_peer_of(channel)->awaited_in = round;
	if (channel->up && channel->conn->ops->watch)
		channel->conn->ops->watch(channel->conn);
}

static bool await_sender(struct weft_inbox *inbox, uint64_t source)
{
	struct weft_port *port;

	weft_list_for_each(port, &inbox->ports, inbox_node) {
		struct weft_channel *channel = weft_hub_find(&port->transport->hub, source, 0);

		if (channel) {
			await(channel, inbox->vigil.round);
			return true;
		}
	}
	return false;
}

/* The receive's address may have been removed since, and then nobody can be asked. */
static void call_sender(struct weft_inbox *inbox, const struct weft_receive_request *request)
{
	struct weft_port *port;
	struct weft_name name;

	weft_list_for_each(port, &inbox->ports, inbox_node) {
		struct weft_transport *transport = port->transport;

		if (transport->directory && transport->hub.listener && !transport->hub.closing &&
		    !weft_directory_get(transport->directory, request->source_index, &name) &&
		    weft_name_id(&name) == request->source) {
			weft_hub_enquire(&transport->hub, &name);
			return;
		}
	}
}

/* Returns whether any receive is directed. */
static bool make_round(struct weft_inbox *inbox)
{
	struct weft_receive *receive;
	uint64_t last = 0;

	inbox->vigil.round = inbox->vigil.round % (WEFT_EVERY_ROUND - 1) + 1;
	for (size_t i = 0; i < ARRAY_SIZE(inbox->matchers); i++) {
		weft_list_for_each(receive, &inbox->matchers[i].wanted, wanted.by_age) {
			if (!receive->wanted.source || receive->wanted.source == last)
				continue;
			last = receive->wanted.source;
			if (!await_sender(inbox, last))
				call_sender(inbox, &receive->request);
		}
	}
	return last;
}

void weft_vigil_tick(struct weft_transport *transport)
{
	struct weft_inbox *inbox = transport->port.inbox;

	if (!inbox->vigil.due || transport->port.muted)
		return;
	if (weft_now() < inbox->vigil.due)
		weft_hub_remind(&transport->hub, inbox->vigil.due);
	else if (make_round(inbox))
		schedule(inbox, next_round(transport));
	else
		inbox->vigil.due = 0;
}

/*
 * An opaque name comes from an endpoint that has run. At a socket address the endpoint may be yet
 * to start, unless this side has met one there.
 */
static bool has_run(struct weft_peer *peer)
{
	struct weft_transport *transport = peer->transport;
	const struct weft_channel *channel = &peer->channel;
	void *id = (void *)(uintptr_t)channel->name_id;
	fi_addr_t index;

	if (weft_name_is_opaque(&channel->name))
		return true;
	index = weft_directory_find(transport->directory, &channel->name);
	if (channel->opened && index != FI_ADDR_NOTAVAIL)
		weft_map_put(&transport->departed, index, id);
	return channel->opened || weft_map_get(&transport->departed, index) == id;
}

/*
 * Another connection to that endpoint may still bring its last messages, or it has restarted. No
 * round would find one to another lane, so these are awaited from now on.
 */
static bool is_still_heard(struct weft_inbox *inbox, uint64_t source)
{
	struct weft_port *port;
	struct weft_channel *channel, *next;
	bool heard = false;

	weft_list_for_each(port, &inbox->ports, inbox_node) {
		weft_list_for_each_safe(channel, next, &port->transport->hub.channels, node) {
			if (channel->name_id != source || (!channel->opened && !channel->remote_id))
				continue;
			await(channel, WEFT_EVERY_ROUND);
			heard = true;
		}
	}
	return heard;
}

bool weft_vigil_peer_lost(struct weft_peer *peer)
{
	const struct weft_channel *channel = &peer->channel;
	struct weft_outcome outcome = { channel->error, channel->cause };
	struct weft_inbox *inbox = peer->port->inbox;
	struct weft_receive *receive, *next;
	bool first = true;

	if (peer->port->muted || !peer->transport->directory || !has_run(peer) || !inbox->vigil.due)
		return false;
	if (peer->said_quit || !weft_channel_lost_endpoint(channel)) {
		if (channel->opened)
			schedule(inbox, 1);
		return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(inbox->matchers); i++) {
		weft_list_for_each_safe(receive, next, &inbox->matchers[i].wanted, wanted.by_age) {
			if (receive->wanted.source != channel->name_id || receive->pulls)
				continue;
			if (first && is_still_heard(inbox, channel->name_id))
				return false;
			first = false;
			weft_receive_fail(receive, peer, outcome);
		}
	}
	return !first;
}
