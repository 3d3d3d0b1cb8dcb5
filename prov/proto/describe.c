/* Giving descriptions of this side's regions, and taking them back. */
#include "describe.h"
#include "reply.h"

/* The peer may be stopped, and then even offloads wait behind a message that has no buffer. */
#define WITHDRAWAL_TIME WEFT_SECOND

/* What must be counted here cannot go past this side's CPU unannounced. */
static uint32_t rights_of(struct weft_transport *transport, struct weft_region *region,
			  bool atomics)
{
	bool counts_reads = transport->counters[WEFT_EVENT_REMOTE_READ];
	bool counts_writes =
		transport->counters[WEFT_EVENT_REMOTE_WRITE] || atomic_load(&region->counter);
	uint32_t rights = 0;

	if (region->attr.access & FI_REMOTE_READ && !counts_reads)
		rights |= WEFT_MAY_READ;
	if (region->attr.access & FI_REMOTE_WRITE)
		rights |= WEFT_MAY_WRITE | (counts_writes ? WEFT_MUST_ANNOUNCE : 0);
	if (atomics && rights & WEFT_MAY_WRITE && !counts_writes)
		rights |= WEFT_MAY_ADD | (rights & WEFT_MAY_READ ? WEFT_MAY_FETCH : 0);
	return rights;
}

static void describe_to_nic(struct weft_description *description, struct weft_transport *transport,
			    struct weft_region *region, unsigned int wants)
{
	if (!region->pin.handle)
		return;
	/* A loan that no borrower could use would only slow everyone down. */
	if (wants & WEFT_WANT_LOAN && rights_of(transport, region, true) & WEFT_MAY_ADD)
		weft_region_lend(region, &transport->stats);
	description->iova = region->pin.iova;
	description->rkey = region->pin.rkey;
	description->rights = rights_of(transport, region, atomic_load(&region->loan.active));
}

static void describe_to_neighbour(struct weft_description *description,
				  struct weft_transport *transport, struct weft_region *region)
{
	const struct weft_space *space = transport->space;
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
		rights_of(transport, region, space->policy != WEFT_ATOMICS_NIC || !space->nic);
}

void weft_describe(struct weft_peer *peer, uint64_t key, unsigned int wants)
{
	struct weft_transport *transport = peer->transport;
	struct weft_region *region = weft_region_lookup(transport, key);
	struct weft_description description = {
		.head = { .type = WEFT_TYPE_DESCRIPTION, .status = WEFT_NO_KEY },
		.key = key,
	};

	if (region && weft_peer_takes_descriptions(peer) && !weft_map_put(&peer->told, key, peer)) {
		description.head.status = WEFT_OK;
		description.origin = region->attr.origin;
		description.length = region->attr.length;
		if (weft_channel_is_neighbour(&peer->channel)) {
			describe_to_neighbour(&description, transport, region);
			weft_expose(peer);
		} else {
			describe_to_nic(&description, transport, region, wants);
		}
		weft_count(&transport->stats, descriptions);
	}
	weft_reply_head(peer, &description, sizeof(description), 0);
}

void weft_describe_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	weft_describe(peer, ((const struct weft_note *)message)->value, 0);
}

static void revoke_visits(struct weft_peer *peer)
{
	if (weft_channel_is_neighbour(&peer->channel))
		peer->channel.conn->ops->revoke(peer->channel.conn);
}

static void send_withdrawal(struct weft_peer *peer, unsigned int flags, uint64_t key)
{
	struct weft_note note = { .head = { .type = WEFT_TYPE_WITHDRAW, .flags = (uint8_t)flags },
				  .value = key };

	revoke_visits(peer);
	peer->withdrawals++;
	weft_count(&peer->transport->stats, withdrawals);
	weft_channel_settle(&peer->channel);
	weft_reply_head(peer, &note, sizeof(note), WEFT_URGENT);
	weft_hub_nudge(&peer->transport->hub);
}

void weft_withdraw(struct weft_transport *transport, uint64_t key)
{
	struct weft_peer *peer, *next;

	weft_for_each_peer(peer, next, transport) {
		if (weft_map_remove(&peer->told, key))
			send_withdrawal(peer, 0, key);
	}
	/* A neighbour does not know yet that this side has given it up. */
	weft_list_for_each(peer, &transport->hub.ending, channel.node) {
		if (weft_map_remove(&peer->told, key))
			revoke_visits(peer);
	}
}

void weft_withdraw_all(struct weft_transport *transport)
{
	struct weft_peer *peer, *next;

	weft_for_each_peer(peer, next, transport) {
		if (peer->told.count)
			send_withdrawal(peer, WEFT_EVERY_KEY, 0);
		weft_map_clear(&peer->told);
	}
}

static bool has_offloads_at_risk(const struct weft_peer *peer)
{
	return peer->withdrawals && peer->offloads;
}

static bool may_offload_unheard(const struct weft_peer *peer)
{
	return peer->withdrawals && weft_channel_has_offloads(&peer->channel);
}

/*
 * Once the region is unpinned, a peer that has not read the withdrawal may break the queue pair.
 * That peer knows the fate of its own offloads, but this side would not. So this side waits for
 * them, which takes only the peer's NIC, and starts no more until the release.
 */
void weft_await_offloads(struct weft_transport *transport)
{
	weft_peers_await(transport, has_offloads_at_risk, WITHDRAWAL_TIME);
}

void weft_await_releases(struct weft_transport *transport)
{
	weft_peers_await(transport, may_offload_unheard, WITHDRAWAL_TIME);
}

void weft_release_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	if (peer->withdrawals)
		peer->withdrawals--;
	else
		weft_peer_reject(peer);
}
