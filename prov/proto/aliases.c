#include <weft/base/alloc.h>
#include <weft/proto/directory.h>
#include "aliases.h"
#include "receive.h"

struct weft_aliased {
	uint64_t source; /* the id of its connections' name */
	uint32_t incarnation;
	bool gone;	      /* it stays only while it is held */
	bool aimed;	      /* a receive may be aimed at it */
	unsigned int holders; /* the senders of the messages that it has left */
	struct weft_aliased *next_gone;
	size_t count;
	struct weft_name addresses[]; /* the name first; the inbox's map points here from each */
};

/* An endpoint on all addresses has the whole of 127/8. */
static uint64_t id_of(const struct weft_name *address)
{
	struct weft_name usual = *address;

	if (weft_name_is_ipv4_loopback(address))
		memcpy(usual.ip, &(uint32_t){ htonl(INADDR_LOOPBACK) }, sizeof(uint32_t));
	return weft_name_id(&usual);
}

static struct weft_aliased *endpoint_at(const struct weft_inbox *inbox,
					const struct weft_name *address)
{
	return inbox->aliases.count && !weft_name_is_opaque(address) ?
		       weft_map_get(&inbox->aliases, id_of(address)) :
		       NULL;
}

static struct weft_aliased *endpoint_for(struct weft_inbox *inbox,
					 const struct weft_receive_request *request)
{
	struct weft_aliased *endpoint = weft_map_get(&inbox->aliases, request->source);
	struct weft_port *port;
	struct weft_name name;

	weft_list_for_each(port, &inbox->ports, inbox_node) {
		struct weft_directory *directory = port->transport->directory;

		if (!endpoint && directory &&
		    !weft_directory_get(directory, request->source_index, &name) &&
		    weft_name_id(&name) == request->source)
			return endpoint_at(inbox, &name);
	}
	return endpoint;
}

uint64_t weft_aliases_aim(struct weft_inbox *inbox, const struct weft_receive_request *request)
{
	struct weft_aliased *endpoint = endpoint_for(inbox, request);

	if (!endpoint || endpoint->gone || endpoint->source == request->source)
		return request->source;
	endpoint->aimed = true;
	return endpoint->source;
}

uint64_t weft_aliases_source(struct weft_inbox *inbox, const struct weft_receive_request *request)
{
	const struct weft_aliased *endpoint = endpoint_for(inbox, request);

	return endpoint ? endpoint->source : request->source;
}

fi_addr_t weft_aliases_index(struct weft_transport *transport, const struct weft_name *name)
{
	const struct weft_aliased *endpoint = endpoint_at(transport->port.inbox, name);

	if (!endpoint || endpoint->source != weft_name_id(name))
		return FI_ADDR_NOTAVAIL;
	return weft_directory_find_any(transport->directory, endpoint->addresses, endpoint->count);
}

static void aim_again(struct weft_inbox *inbox)
{
	struct weft_receive *receive;

	for (size_t i = 0; i < ARRAY_SIZE(inbox->matchers); i++) {
		weft_matcher_unindex(&inbox->matchers[i]);
		weft_list_for_each(receive, &inbox->matchers[i].wanted, wanted.by_age) {
			if (receive->request.source)
				receive->wanted.source = weft_aliases_aim(inbox, &receive->request);
		}
	}
}

/* Keeps its first addresses, but for one. Without any, it is freed unless it is held. */
static void cut_down(struct weft_inbox *inbox, struct weft_aliased *endpoint, size_t most,
		     uint64_t id)
{
	bool aimed = endpoint->aimed;
	size_t kept = 0;

	for (size_t i = 0; i < endpoint->count; i++) {
		uint64_t own = id_of(&endpoint->addresses[i]);

		if (i < most && own != id)
			endpoint->addresses[kept++] = endpoint->addresses[i];
		else
			weft_map_remove(&inbox->aliases, own);
	}
	endpoint->count = kept;
	if (!kept && !endpoint->holders)
		free(endpoint);
	if (aimed)
		aim_again(inbox);
}

static void forget(struct weft_inbox *inbox, struct weft_aliased *endpoint)
{
	cut_down(inbox, endpoint, 0, 0);
}

/* That endpoint is at this address now. Returns it, if its aliases are known. */
static struct weft_aliased *meet(struct weft_inbox *inbox, const struct weft_name *address,
				 uint32_t incarnation)
{
	struct weft_aliased *known = endpoint_at(inbox, address);

	if (!known || known->incarnation == incarnation)
		return known;
	if (known->gone || id_of(known->addresses) == id_of(address))
		forget(inbox, known);
	else
		cut_down(inbox, known, known->count, id_of(address));
	return NULL;
}

void weft_aliases_peer_opened(struct weft_peer *peer)
{
	meet(peer->port->inbox, &peer->channel.name, peer->channel.remote_incarnation);
}

/* An address that two endpoints claim, such as that of every host's docker0, stays with the first. */
static int claim(struct weft_inbox *inbox, struct weft_aliased *endpoint,
		 const struct weft_name *address)
{
	struct weft_aliased *other = endpoint_at(inbox, address);
	int err;

	if (other && other->gone)
		cut_down(inbox, other, id_of(other->addresses) == id_of(address) ? 0 : other->count,
			 id_of(address));
	else if (other)
		return 0;
	err = weft_map_put(&inbox->aliases, id_of(address), endpoint);
	if (!err)
		endpoint->addresses[endpoint->count++] = *address;
	return err;
}

static int add(struct weft_transport *transport, const struct weft_aliases *aliases,
	       const struct weft_name *name)
{
	struct weft_inbox *inbox = transport->port.inbox;
	struct weft_aliased *endpoint;
	int err;

	if (inbox->aliases.count >= WEFT_ALIASED_ADDRESSES_MAX)
		return -FI_ENOSPC;
	endpoint = weft_malloc(sizeof(*endpoint) + (aliases->count + 1) * sizeof(*name));
	if (!endpoint)
		return -FI_ENOMEM;
	*endpoint = (struct weft_aliased){ .source = weft_name_id(name),
					   .incarnation = aliases->incarnation };
	err = claim(inbox, endpoint, name);
	for (size_t i = 0; !err && endpoint->count && i < aliases->count; i++)
		err = claim(inbox, endpoint, &aliases->addresses[i]);
	if (err || !endpoint->count) {
		forget(inbox, endpoint);
		return err;
	}
	/* The directory may have it by two addresses. */
	if (inbox->vigil.due &&
	    weft_directory_find_any(transport->directory, endpoint->addresses + 1,
				    endpoint->count - 1) != FI_ADDR_NOTAVAIL)
		aim_again(inbox);
	return 0;
}

int weft_aliases_learn(struct weft_hub *hub, const struct weft_aliases *aliases,
		       const struct weft_name *name)
{
	struct weft_transport *transport = weft_transport_of(hub);
	struct weft_aliased *known;

	if (transport->port.muted)
		return 0;
	known = meet(transport->port.inbox, name, aliases->incarnation);
	if (known && !known->gone)
		return 0;
	if (known)
		forget(transport->port.inbox, known);
	return add(transport, aliases, name);
}

/* One that is known keeps its name, and with it the order of the messages that it has left. */
int weft_aliases_recognise(struct weft_hub *hub, const struct weft_aliases *aliases,
			   struct weft_name *name)
{
	struct weft_transport *transport = weft_transport_of(hub);
	struct weft_directory *directory = transport->directory;
	const struct weft_aliased *known =
		meet(transport->port.inbox, aliases->addresses, aliases->incarnation);

	if (known)
		*name = *known->addresses;
	else if (weft_directory_get(
			 directory,
			 weft_directory_find_any(directory, aliases->addresses, aliases->count),
			 name))
		*name = *aliases->addresses;
	return weft_aliases_learn(hub, aliases, name);
}

static bool is_connected(struct weft_inbox *inbox, uint64_t source)
{
	struct weft_port *port;

	weft_list_for_each(port, &inbox->ports, inbox_node) {
		for (unsigned int lane = 0; lane < WEFT_LANES_MAX; lane++) {
			if (weft_hub_find(&port->transport->hub, source, lane))
				return true;
		}
	}
	return false;
}

static struct weft_aliased *endpoint_of(const struct weft_peer *peer)
{
	struct weft_aliased *endpoint = endpoint_at(peer->port->inbox, &peer->channel.name);

	return endpoint && endpoint->source == peer->channel.name_id ? endpoint : NULL;
}

struct weft_aliased *weft_aliases_hold(const struct weft_peer *peer)
{
	struct weft_aliased *endpoint = endpoint_of(peer);

	if (endpoint)
		endpoint->holders++;
	return endpoint;
}

void weft_aliases_release(struct weft_inbox *inbox, struct weft_aliased *endpoint)
{
	if (!--endpoint->holders && (endpoint->gone || !endpoint->count))
		forget(inbox, endpoint);
}

void weft_aliases_peer_lost(struct weft_peer *peer)
{
	struct weft_inbox *inbox = peer->port->inbox;
	struct weft_aliased *endpoint = endpoint_of(peer);

	if (!endpoint || is_connected(inbox, endpoint->source))
		return;
	endpoint->gone = true;
	cut_down(inbox, endpoint, endpoint->holders ? endpoint->count : 0, 0);
}

void weft_aliases_port_left(struct weft_inbox *inbox)
{
	struct weft_aliased *endpoint, *gone = NULL;
	struct weft_map_slot *slot;

	if (!inbox->aliases.count)
		return;
	/* They are listed first, since the map must not change during the scan. */
	weft_map_for_each(slot, &inbox->aliases) {
		endpoint = slot->value;
		if (endpoint->gone || is_connected(inbox, endpoint->source))
			continue;
		endpoint->gone = true;
		endpoint->aimed = false;
		endpoint->next_gone = gone;
		gone = endpoint;
	}
	while ((endpoint = gone)) {
		gone = endpoint->next_gone;
		if (!endpoint->holders)
			forget(inbox, endpoint);
	}
	aim_again(inbox);
}
