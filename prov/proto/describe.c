/* Giving descriptions of this side's regions, and taking them back. */
#include "describe.h"
#include "reply.h"

/* The peer may be stopped, and then even offloads wait behind a message that has no buffer. */
#define WITHDRAWAL_TIME WEFT_SECOND

/* That a peer has the description of a key. A key's are in a ring, so a withdrawal meets no others. */
struct holding {
	struct weft_list ring;
	struct weft_peer *peer;
};

void weft_holdings_init(struct weft_transport *transport)
{
	weft_pool_init(&transport->holding_pool, sizeof(struct holding), WEFT_POOL_NO_INDEX);
	weft_list_init(&transport->withdrawing);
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

/* What must be counted here cannot go past this side's CPU unannounced. */
static uint32_t rights_of(const struct weft_port *port, struct weft_region *region, bool atomics)
{
	bool counts_reads = port->counters[WEFT_EVENT_REMOTE_READ];
	bool counts_writes =
		port->counters[WEFT_EVENT_REMOTE_WRITE] || atomic_load(&region->counter);
	uint32_t rights = 0;

	if (region->attr.access & FI_REMOTE_READ && !counts_reads)
		rights |= WEFT_MAY_READ;
	if (region->attr.access & FI_REMOTE_WRITE)
		rights |= WEFT_MAY_WRITE | (counts_writes ? WEFT_MUST_ANNOUNCE : 0);
	if (atomics && rights & WEFT_MAY_WRITE && !counts_writes)
		rights |= WEFT_MAY_ADD | (rights & WEFT_MAY_READ ? WEFT_MAY_FETCH : 0);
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
	description->iova = region->pin.iova;
	description->rkey = region->pin.rkey;
	description->rights = rights_of(peer->port, region, credit == WEFT_LOAN_GRANTED) |
			      (credit == WEFT_LOAN_LATER ? WEFT_MAY_PLEAD : 0);
}

static void describe_to_neighbour(struct weft_description *description, struct weft_port *port,
				  struct weft_region *region)
{
	const struct weft_space *space = port->transport->space;
	enum weft_mapping mapping = weft_region_mapping(region);
	struct weft_file file = { 0 };

	/* A copy that met a hole would already have changed what lies before it. */
	if (mapping == WEFT_MAPPING_SPARSE)
		return;
	if (mapping == WEFT_MAPPING_SHARED &&
	    weft_window_locate(region->attr.base, region->attr.length, &file))
		description->file = file;
	description->iova = (uintptr_t)region->attr.base;
	/* Only that policy ever takes shared memory from the CPUs. */
	description->rights =
		rights_of(port, region, space->policy != WEFT_ATOMICS_NIC || !space->nic);
}

static void describe(struct weft_peer *peer, uint64_t key, unsigned int wants)
{
	struct weft_transport *transport = peer->transport;
	struct weft_region *region = weft_region_lookup(transport, key);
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

void weft_describe(struct weft_peer *peer, uint64_t key, unsigned int wants)
{
	if (wants & WEFT_WANT_DESCRIPTION || weft_lending_plead(peer, key))
		describe(peer, key, wants);
}

void weft_describe_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	describe(peer, ((const struct weft_note *)message)->value, 0);
}

static void revoke_visits(struct weft_peer *peer)
{
	struct weft_conn *conn = peer->channel.conn;
	unsigned int rounds = 0;

	if (!weft_channel_is_neighbour(&peer->channel))
		return;
	conn->ops->revoke(conn);
	while (conn->ops->is_visited(conn))
		weft_back_off(&rounds);
}

static void send_withdrawal(struct weft_peer *peer, unsigned int flags, uint64_t key)
{
	struct weft_note note = { .head = { .type = WEFT_TYPE_WITHDRAW, .flags = (uint8_t)flags },
				  .value = key };

	revoke_visits(peer);
	/* A neighbour does not know yet that this side has given it up. */
	if (peer->channel.error)
		return;
	if (!peer->busy->withdrawals++)
		weft_list_add_tail(&peer->transport->withdrawing, &peer->busy->withdrawing);
	weft_count(&peer->transport->stats, withdrawals);
	weft_channel_settle(&peer->channel);
	weft_reply_head(peer, &note, sizeof(note), WEFT_URGENT);
	weft_hub_nudge(&peer->transport->hub);
}

void weft_withdraw(struct weft_transport *transport, uint64_t key)
{
	struct holding *holding;

	while ((holding = weft_map_get(&transport->holdings, key))) {
		struct weft_peer *peer = holding->peer;

		weft_map_remove(&peer->busy->told, key);
		let_go(holding, key);
		send_withdrawal(peer, 0, key);
	}
}

void weft_withdraw_all(struct weft_port *port)
{
	struct weft_busy *busy;

	weft_list_for_each(busy, &port->transport->lent, lent) {
		if (!busy->told.count || busy->peer->port != port)
			continue;
		weft_holdings_forget(busy->peer);
		send_withdrawal(busy->peer, WEFT_EVERY_KEY, 0);
	}
}

static bool has_offloads_at_risk(struct weft_transport *transport)
{
	const struct weft_busy *busy;

	weft_list_for_each(busy, &transport->withdrawing, withdrawing) {
		if (busy->offloads && !busy->peer->channel.error)
			return true;
	}
	return false;
}

static bool may_offload_unheard(struct weft_transport *transport)
{
	const struct weft_busy *busy;

	weft_list_for_each(busy, &transport->withdrawing, withdrawing) {
		const struct weft_channel *channel = &busy->peer->channel;

		/* One that is on ud keeps its descriptions, and may be moving back to rc. */
		if (!channel->error && !weft_channel_is_neighbour(channel))
			return true;
	}
	return false;
}

/*
 * Once the region is unpinned, a peer that has not read the withdrawal may break the queue pair.
 * That peer knows the fate of its own offloads, but this side would not. So this side waits for
 * them, which takes only the peer's NIC, and starts no more until the release.
 */
void weft_await_offloads(struct weft_transport *transport)
{
	weft_drive_while(transport, has_offloads_at_risk, WITHDRAWAL_TIME);
}

void weft_await_releases(struct weft_transport *transport)
{
	weft_drive_while(transport, may_offload_unheard, WITHDRAWAL_TIME);
}

void weft_release_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	if (!peer->busy->withdrawals)
		weft_peer_reject(peer);
	else if (!--peer->busy->withdrawals)
		weft_list_remove(&peer->busy->withdrawing);
}
