#include <weft/base/alloc.h>
#include <weft/proto/av_table.h>
#include "aliases.h"

struct weft_aliased {
	uint64_t source; /* the id of its connections' name */
	uint32_t incarnation;
	bool gone;	      /* it stays only while it is held */
	bool aimed;	      /* a receive may be aimed at it */
	unsigned int holders; /* the senders of its unexpected messages */
	struct weft_aliased *next_gone;
	size_t count;
	struct weft_name
		addresses[]; /* the name first; the receive queue's map points here from each */
};

/* An endpoint on all addresses has the whole of 127/8. */
static uint64_t id_of(const struct weft_name *address)
{
	struct weft_name usual = *address;

	if (weft_name_is_ipv4_loopback(address))
		memcpy(usual.ip, &(uint32_t){ htonl(INADDR_LOOPBACK) }, sizeof(uint32_t));
	return weft_name_id(&usual);
}

static struct weft_aliased *endpoint_at(const struct weft_rxq *rxq, const struct weft_name *address)
{
	return rxq->aliases.count && !weft_name_is_opaque(address) ?
		       weft_map_get(&rxq->aliases, id_of(address)) :
		       NULL;
}

static struct weft_aliased *endpoint_for(struct weft_rxq *rxq,
					 const struct weft_recv_request *request)
{
	struct weft_aliased *endpoint = weft_map_get(&rxq->aliases, request->source);
	struct weft_ep_state *ep;
	struct weft_name name;

	if (endpoint)
		return endpoint;
	weft_list_for_each(ep, &rxq->eps, rxq_node) {
		struct weft_av_table *av = ep->worker->av;

		if (av && !weft_av_table_get(av, request->source_index, &name) &&
		    weft_name_id(&name) == request->source)
			return endpoint_at(rxq, &name);
	}
	return NULL;
}

uint64_t weft_aliases_aim(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	struct weft_aliased *endpoint = endpoint_for(rxq, request);

	if (!endpoint || endpoint->gone || endpoint->source == request->source)
		return request->source;
	endpoint->aimed = true;
	return endpoint->source;
}

uint64_t weft_aliases_source(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	const struct weft_aliased *endpoint = endpoint_for(rxq, request);

	return endpoint ? endpoint->source : request->source;
}

fi_addr_t weft_aliases_index(struct weft_worker *worker, const struct weft_name *name)
{
	const struct weft_aliased *endpoint = endpoint_at(worker->ep.rxq, name);

	if (!endpoint || endpoint->source != weft_name_id(name))
		return FI_ADDR_NOTAVAIL;
	return weft_av_table_find_any(worker->av, endpoint->addresses, endpoint->count);
}

static void aim_again(struct weft_rxq *rxq)
{
	struct weft_recv *receive;

	for (size_t i = 0; i < ARRAY_SIZE(rxq->matchers); i++) {
		weft_matcher_unindex(&rxq->matchers[i]);
		weft_list_for_each(receive, &rxq->matchers[i].posted, posted.by_age) {
			if (receive->request.source)
				receive->posted.source = weft_aliases_aim(rxq, &receive->request);
		}
	}
}

/* Keeps its first addresses, but for one. Without any, it is freed unless it is held. */
static void cut_down(struct weft_rxq *rxq, struct weft_aliased *endpoint, size_t most, uint64_t id)
{
	bool aimed = endpoint->aimed;
	size_t kept = 0;

	for (size_t i = 0; i < endpoint->count; i++) {
		uint64_t own = id_of(&endpoint->addresses[i]);

		if (i < most && own != id)
			endpoint->addresses[kept++] = endpoint->addresses[i];
		else
			weft_map_remove(&rxq->aliases, own);
	}
	endpoint->count = kept;
	if (!kept && !endpoint->holders)
		free(endpoint);
	if (aimed)
		aim_again(rxq);
}

static void forget(struct weft_rxq *rxq, struct weft_aliased *endpoint)
{
	cut_down(rxq, endpoint, 0, 0);
}

/* That endpoint is at this address now. Returns it, if its aliases are known. */
static struct weft_aliased *meet(struct weft_rxq *rxq, const struct weft_name *address,
				 uint32_t incarnation)
{
	struct weft_aliased *known = endpoint_at(rxq, address);

	if (!known || known->incarnation == incarnation)
		return known;
	if (known->gone || id_of(known->addresses) == id_of(address))
		forget(rxq, known);
	else
		cut_down(rxq, known, known->count, id_of(address));
	return NULL;
}

void weft_aliases_peer_opened(struct weft_peer *peer)
{
	meet(peer->ep->rxq, &peer->channel.name, peer->channel.remote_incarnation);
}

/* An address that two endpoints claim, such as that of every host's docker0, stays with the first. */
static int claim(struct weft_rxq *rxq, struct weft_aliased *endpoint,
		 const struct weft_name *address)
{
	struct weft_aliased *other = endpoint_at(rxq, address);
	int err;

	if (other && other->gone)
		cut_down(rxq, other, id_of(other->addresses) == id_of(address) ? 0 : other->count,
			 id_of(address));
	else if (other)
		return 0;
	err = weft_map_put(&rxq->aliases, id_of(address), endpoint);
	if (!err)
		endpoint->addresses[endpoint->count++] = *address;
	return err;
}

static int add(struct weft_worker *worker, const struct weft_aliases *aliases,
	       const struct weft_name *name)
{
	struct weft_rxq *rxq = worker->ep.rxq;
	struct weft_aliased *endpoint;
	int err;

	if (rxq->aliases.count >= WEFT_ALIASED_ADDRESSES_MAX)
		return -FI_ENOSPC;
	endpoint = weft_malloc(sizeof(*endpoint) + (aliases->count + 1) * sizeof(*name));
	if (!endpoint)
		return -FI_ENOMEM;
	*endpoint = (struct weft_aliased){ .source = weft_name_id(name),
					   .incarnation = aliases->incarnation };
	err = claim(rxq, endpoint, name);
	for (size_t i = 0; !err && endpoint->count && i < aliases->count; i++)
		err = claim(rxq, endpoint, &aliases->addresses[i]);
	if (err || !endpoint->count) {
		forget(rxq, endpoint);
		return err;
	}
	/* The AV table may have it by two addresses. */
	if (rxq->sender_watch.due &&
	    weft_av_table_find_any(worker->av, endpoint->addresses + 1, endpoint->count - 1) !=
		    FI_ADDR_NOTAVAIL)
		aim_again(rxq);
	return 0;
}

/* It is connected again, perhaps by another of its addresses. Its messages then take that name. */
static void revive(struct weft_rxq *rxq, struct weft_aliased *endpoint,
		   const struct weft_name *name)
{
	if (endpoint->source != weft_name_id(name)) {
		for (size_t i = 1; i < endpoint->count; i++) {
			if (id_of(&endpoint->addresses[i]) == id_of(name))
				endpoint->addresses[i] = *endpoint->addresses;
		}
		*endpoint->addresses = *name;
		endpoint->source = weft_name_id(name);
		weft_unexpected_rename(&rxq->unexpected, endpoint, name);
	}
	endpoint->gone = false;
	aim_again(rxq);
}

int weft_aliases_learn(struct weft_link_set *links, const struct weft_aliases *aliases,
		       const struct weft_name *name)
{
	struct weft_worker *worker = weft_worker_of_links(links);
	struct weft_aliased *known;

	if (worker->ep.closing)
		return 0;
	known = meet(worker->ep.rxq, name, aliases->incarnation);
	if (!known)
		return add(worker, aliases, name);
	if (known->gone)
		revive(worker->ep.rxq, known, name);
	return 0;
}

/* One that is known keeps its name, and with it the order of the messages that it has left. */
int weft_aliases_choose_name(struct weft_link_set *links, const struct weft_aliases *aliases,
			     struct weft_name *name)
{
	struct weft_worker *worker = weft_worker_of_links(links);
	struct weft_av_table *av = worker->av;
	const struct weft_aliased *known =
		meet(worker->ep.rxq, aliases->addresses, aliases->incarnation);

	if (known)
		*name = *known->addresses;
	else if (weft_av_table_get(
			 av, weft_av_table_find_any(av, aliases->addresses, aliases->count), name))
		*name = *aliases->addresses;
	return weft_aliases_learn(links, aliases, name);
}

static bool is_connected(struct weft_rxq *rxq, uint64_t source)
{
	struct weft_ep_state *ep;

	weft_list_for_each(ep, &rxq->eps, rxq_node) {
		for (unsigned int ctx_index = 0; ctx_index < WEFT_CONTEXTS_MAX; ctx_index++) {
			if (weft_channel_find(&ep->worker->links, source, ctx_index))
				return true;
		}
	}
	return false;
}

static struct weft_aliased *endpoint_of(const struct weft_rxq *rxq,
					const struct weft_channel *channel)
{
	struct weft_aliased *endpoint = endpoint_at(rxq, &channel->name);

	return endpoint && endpoint->source == channel->name_id ? endpoint : NULL;
}

struct weft_aliased *weft_aliases_hold(const struct weft_peer *peer)
{
	struct weft_aliased *endpoint = endpoint_of(peer->ep->rxq, &peer->channel);

	if (endpoint)
		endpoint->holders++;
	return endpoint;
}

void weft_aliases_release(struct weft_rxq *rxq, struct weft_aliased *endpoint)
{
	if (!--endpoint->holders && (endpoint->gone || !endpoint->count))
		forget(rxq, endpoint);
}

static void lose_channel(struct weft_rxq *rxq, const struct weft_channel *channel)
{
	struct weft_aliased *endpoint = endpoint_of(rxq, channel);

	if (!endpoint || is_connected(rxq, endpoint->source))
		return;
	endpoint->gone = true;
	cut_down(rxq, endpoint, endpoint->holders ? endpoint->count : 0, 0);
}

void weft_aliases_peer_lost(struct weft_peer *peer)
{
	lose_channel(peer->ep->rxq, &peer->channel);
}

static void lose_all(struct weft_rxq *rxq)
{
	struct weft_aliased *endpoint, *gone = NULL;
	struct weft_map_slot *slot;

	/* They are listed first, since the map must not change during the scan. */
	weft_map_for_each(slot, &rxq->aliases) {
		endpoint = slot->value;
		if (endpoint->gone)
			continue;
		endpoint->gone = true;
		endpoint->aimed = false;
		endpoint->next_gone = gone;
		gone = endpoint;
	}
	while ((endpoint = gone)) {
		gone = endpoint->next_gone;
		if (!endpoint->holders)
			forget(rxq, endpoint);
	}
	aim_again(rxq);
}

void weft_aliases_ep_left(struct weft_ep_state *ep)
{
	struct weft_link_set *links = &ep->worker->links;
	struct weft_rxq *rxq = ep->rxq;
	struct weft_channel *channel;

	if (!rxq->aliases.count)
		return;
	if (weft_list_empty(&rxq->eps)) {
		lose_all(rxq);
	} else if (ep->worker->av) {
		weft_list_for_each(channel, &links->channels, node)
			lose_channel(rxq, channel);
		weft_list_for_each(channel, &links->ending, node)
			lose_channel(rxq, channel);
	}
}
