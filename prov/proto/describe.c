/* Giving descriptions of this side's regions, and taking them back. */
#include <weft/base/clock.h>
#include "describe.h"
#include "reply.h"
#include "target.h"

/*
 * That a peer has had the description of a key, and may still be acting on it. A key's are in a ring, so
 * a withdrawal meets no others.
 */
struct holding {
	struct weft_list ring;
	struct weft_peer *peer;
};

void weft_holdings_init(struct weft_transport *transport)
{
	weft_pool_init(&transport->holding_pool, sizeof(struct holding), WEFT_POOL_NO_INDEX);
}

/* It is out of its peer's map, or about to be. */
static void let_go(struct holding *holding, uint64_t key)
{
	struct weft_transport *transport = holding->peer->transport;

	if (weft_list_linked(&holding->ring))
		weft_map_put(&transport->holdings, key,
			     weft_container(holding->ring.next, struct holding, ring));
	else
		weft_map_remove(&transport->holdings, key);
	weft_list_remove(&holding->ring);
	weft_pool_put(&transport->holding_pool, holding);
}

/* False when memory has run out. */
static bool hold(struct weft_peer *peer, uint64_t key)
{
	struct weft_transport *transport = peer->transport;
	struct holding *holding, *other = weft_map_get(&transport->holdings, key);

	if (weft_map_get(&peer->busy->told, key))
		return true;
	holding = weft_peer_engage(peer) ? weft_pool_get(&transport->holding_pool) : NULL;
	if (!holding)
		return false;
	*holding = (struct holding){ WEFT_LIST_INIT(holding->ring), peer };
	if (other)
		weft_list_add_tail(&other->ring, &holding->ring);
	if (!weft_map_put(&transport->holdings, key, holding) &&
	    !weft_map_put(&peer->busy->told, key, holding))
		return true;
	let_go(holding, key);
	return false;
}

void weft_holdings_forget(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	if (!peer->busy->told.count)
		return;
	weft_map_for_each(slot, &peer->busy->told)
		let_go(slot->value, slot->key);
	weft_map_clear(&peer->busy->told);
}

/* The holder does not tell one atomic of a verb from another. */
static bool allows(const struct weft_port *port, const struct weft_region *region,
		   enum weft_verb verb)
{
	return weft_access_is_allowed(port, region, weft_access_needed(verb, FI_SUM));
}

/* What must be counted here cannot go past this side's CPU unannounced. */
static uint32_t rights_of(const struct weft_port *port, struct weft_region *region, bool atomics)
{
	bool counts_reads = port->counters[WEFT_EVENT_REMOTE_READ];
	bool counts_writes =
		port->counters[WEFT_EVENT_REMOTE_WRITE] || atomic_load(&region->counter);
	uint32_t rights = 0;

	if (allows(port, region, WEFT_READ) && !counts_reads)
		rights |= WEFT_MAY_READ;
	if (allows(port, region, WEFT_WRITE))
		rights |= WEFT_MAY_WRITE | (counts_writes ? WEFT_MUST_ANNOUNCE : 0);
	if (!atomics || counts_writes)
		return rights;
	if (allows(port, region, WEFT_ATOMIC))
		rights |= WEFT_MAY_ADD;
	if (allows(port, region, WEFT_FETCH_ATOMIC) && !counts_reads)
		rights |= WEFT_MAY_FETCH;
	return rights;
}

static void describe_to_nic(struct weft_description *description, struct weft_peer *peer,
			    struct weft_region *region, unsigned int wants)
{
	enum weft_credit credit = WEFT_NO_LOAN;

	if (!region->pin.handle)
		return;
	/* A loan that no borrower could use would only slow everyone down. */
	if (rights_of(peer->port, region, true) & WEFT_MAY_ADD)
		credit = weft_lending_consider(peer, region, wants & WEFT_WANT_LOAN);
	description->rights = rights_of(peer->port, region, credit == WEFT_LOAN_GRANTED) |
			      (credit == WEFT_LOAN_LATER ? WEFT_MAY_PLEAD : 0);
	if (!description->rights)
		return;
	description->iova = region->pin.iova;
	description->rkey = region->pin.rkey;
}

/* A single copy goes by address, so it also suits pages that may change. A window does not. */
static void describe_to_neighbour(struct weft_description *description, struct weft_port *port,
				  struct weft_region *region)
{
	const struct weft_space *space = port->transport->space;
	const struct weft_region_attr *attr = &region->attr;
	/* Only that policy ever takes shared memory from the CPUs. */
	uint32_t rights = rights_of(port, region, space->policy != WEFT_ATOMICS_NIC || !space->nic);
	enum weft_mapping mapping = space->remaps ?
					    weft_mapping_examine(attr->base, attr->length,
								 attr->access & FI_REMOTE_WRITE) :
					    weft_region_mapping(region);
	struct weft_file file = { 0 };

	/* A copy that met a hole would already have changed what lies before it. */
	if (!rights || mapping == WEFT_MAPPING_SPARSE)
		return;
	if (mapping == WEFT_MAPPING_SHARED && !space->remaps &&
	    weft_window_locate(attr->base, attr->length, &file))
		description->file = file;
	description->iova = (uintptr_t)attr->base;
	description->rights = rights;
}

static void describe(struct weft_peer *peer, uint64_t key, unsigned int wants)
{
	struct weft_transport *transport = peer->transport;
	bool serves = peer->port->attr.caps & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	struct weft_region *region = serves ? weft_region_lookup(transport, key) : NULL;
	struct weft_description description = {
		.head = { .type = WEFT_TYPE_DESCRIPTION, .status = WEFT_NO_KEY },
		.key = key,
	};

	if (region && weft_peer_takes_descriptions(peer) && hold(peer, key)) {
		description.head.status = WEFT_OK;
		description.origin = region->attr.origin;
		description.length = region->attr.length;
		if (weft_channel_is_neighbour(&peer->channel)) {
			describe_to_neighbour(&description, peer->port, region);
			weft_expose(peer);
		} else {
			describe_to_nic(&description, peer, region, wants);
		}
		weft_count(&transport->stats, descriptions);
	}
	weft_reply_head(peer, &description, sizeof(description), 0);
}

/* An atomic that the loan would not let the NIC do is no reason to lend. */
static bool wins_plea(struct weft_peer *peer, uint64_t key, enum weft_verb verb)
{
	struct weft_region *region = weft_region_lookup(peer->transport, key);

	return region && rights_of(peer->port, region, true) & weft_right_for(verb) &&
	       weft_lending_plead(peer, key);
}

void weft_describe(struct weft_peer *peer, uint64_t key, enum weft_verb verb, unsigned int wants)
{
	if (wants & WEFT_WANT_DESCRIPTION || wins_plea(peer, key, verb))
		describe(peer, key, wants);
}

void weft_describe_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	describe(peer, ((const struct weft_note *)message)->value, 0);
}

static void send_withdrawal(struct weft_peer *peer, unsigned int flags, uint64_t key)
{
	struct weft_note note = { .head = { .type = WEFT_TYPE_WITHDRAW, .flags = (uint8_t)flags },
				  .value = key };

	if (weft_channel_is_neighbour(&peer->channel))
		peer->channel.conn->ops->revoke(peer->channel.conn);
	/* A neighbour does not know yet that this side has given it up. */
	if (peer->channel.error)
		return;
	peer->busy->withdrawals++;
	weft_count(&peer->transport->stats, withdrawals);
	weft_channel_settle(&peer->channel);
	weft_reply_head(peer, &note, sizeof(note), WEFT_URGENT);
	weft_hub_nudge(&peer->transport->hub);
}

/* NULL after the last. */
static struct holding *next_holding(const struct holding *holding, const struct holding *first)
{
	struct holding *next = weft_container(holding->ring.next, struct holding, ring);

	return next == first ? NULL : next;
}

void weft_withdraw(struct weft_transport *transport, uint64_t key, unsigned int flags)
{
	struct holding *first = weft_map_get(&transport->holdings, key);

	for (struct holding *holding = first; holding; holding = next_holding(holding, first))
		send_withdrawal(holding->peer, flags, key);
}

void weft_withdraw_all(struct weft_port *port, unsigned int flags)
{
	struct weft_busy *busy;

	weft_list_for_each(busy, &port->transport->lent, lent) {
		if (busy->told.count && busy->peer->port == port)
			send_withdrawal(busy->peer, WEFT_EVERY_KEY | flags, 0);
	}
}

/*
 * A neighbour may be in the middle of a visit. Any other peer that has not read the withdrawal may
 * break the queue pair once the region is unpinned. It knows the fate of its own offloads, but this
 * side would not. So this side waits for those, and starts no more until the release.
 */
static bool stands_in_the_way(struct weft_peer *peer)
{
	struct weft_channel *channel = &peer->channel;

	if (weft_channel_is_neighbour(channel))
		return (peer->busy->withdrawals || channel->error) &&
		       channel->conn->ops->is_visited(channel->conn);
	return peer->busy->withdrawals && peer->busy->offloads && !channel->error;
}

bool weft_holdings_end(struct weft_transport *transport, uint64_t key)
{
	struct holding *holding;

	while ((holding = weft_map_get(&transport->holdings, key))) {
		if (stands_in_the_way(holding->peer))
			return false;
		weft_map_remove(&holding->peer->busy->told, key);
		let_go(holding, key);
	}
	return true;
}

/*
 * A withdrawal that has reached the peer's host is read before the completion of any later offload, and
 * the peer then announces that offload. So this needs only its NIC. A neighbour sees the revocation.
 */
static bool is_told(struct weft_peer *peer)
{
	struct weft_channel *channel = &peer->channel;

	if (weft_channel_is_neighbour(channel))
		return true;
	/* Until it is lost, its queue pair may live. */
	if (channel->error)
		return false;
	if (!peer->busy->withdrawals)
		return true;
	/* One that is on ud moves back to rc only after it has read all. */
	return channel->up && weft_list_empty(&peer->busy->replies) &&
	       (!weft_channel_has_offloads(channel) || channel->conn->ops->drained(channel->conn));
}

bool weft_holders_are_told(struct weft_transport *transport, uint64_t key)
{
	struct holding *first = weft_map_get(&transport->holdings, key);
	bool told = true;

	for (struct holding *holding = first; holding; holding = next_holding(holding, first))
		told &= is_told(holding->peer);
	return told;
}

bool weft_all_holders_are_told(struct weft_port *port)
{
	struct weft_busy *busy;
	bool told = true;

	weft_list_for_each(busy, &port->transport->lent, lent) {
		if (busy->told.count && busy->peer->port == port)
			told &= is_told(busy->peer);
	}
	return told;
}

/* A little early, so that the call returns within the timeout. */
uint64_t weft_withdrawal_deadline(const struct weft_space *space)
{
	return weft_now() + space->timeout - space->timeout / 8;
}

void weft_release_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	if (peer->busy->withdrawals)
		peer->busy->withdrawals--;
	else
		weft_peer_reject(peer);
}
