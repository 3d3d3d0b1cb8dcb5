#include "describe.h"
#include "reply.h"
#include "schedule.h"

/* The peer may be stopped, and then even offloads wait behind a message that has no buffer. */
#define WITHDRAWAL_TIME WEFT_SECOND

/* The holder's side. */

static struct weft_known_region *entry_for(struct weft_peer *peer, uint64_t key)
{
	struct weft_known_region *known = weft_map_get(&peer->descriptions, key);

	if (known)
		return known;
	known = calloc(1, sizeof(*known));
	if (known && weft_map_put(&peer->descriptions, key, known)) {
		free(known);
		return NULL;
	}
	return known;
}

/* One that does not fit the access may be that of an earlier region with the same key. */
static bool fits(const struct weft_known_region *known, const struct weft_request *request)
{
	return known->length &&
	       weft_within(request->range->address, request->length, known->origin, known->length);
}

unsigned int weft_description_wanted(struct weft_op *op, struct weft_known_region **found)
{
	const struct weft_request *request = &op->request;
	bool atomic = weft_verb_is_atomic(request->verb);
	struct weft_known_region *known;

	if (request->range_count != 1 || !request->length)
		return 0;
	*found = known = entry_for(op->peer, request->range->key);
	if (!known)
		return 0;
	if (atomic && !known->loan_asked && request->op != FI_ATOMIC_READ &&
	    weft_offload_fits_atomic(op))
		return WEFT_WANT_DESCRIPTION | WEFT_WANT_LOAN;
	return known->asking || fits(known, request) ? 0 : WEFT_WANT_DESCRIPTION;
}

void weft_description_asked(struct weft_known_region *known, unsigned int wants)
{
	known->asking = true;
	known->loan_asked |= !!(wants & WEFT_WANT_LOAN);
}

bool weft_description_await(struct weft_op *op)
{
	uint64_t key = op->request.range->key;
	struct weft_note note = { .head.type = WEFT_TYPE_DESCRIBE, .value = key };
	struct weft_known_region *known;

	if (op->is.asked) {
		known = weft_map_get(&op->peer->descriptions, key);
		return known && known->asking;
	}
	op->is.asked = true;
	known = entry_for(op->peer, key);
	if (known && !known->asking && !fits(known, &op->request)) {
		weft_reply_head(op->peer, &note, sizeof(note), WEFT_URGENT);
		known->asking = true;
	}
	return known && known->asking;
}

void weft_description_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	const struct weft_description *description = message;
	struct weft_known_region *known = weft_map_get(&peer->descriptions, description->key);

	if (!known)
		return;
	if (description->head.status) {
		free(weft_map_remove(&peer->descriptions, description->key));
		return;
	}
	*known = (struct weft_known_region){
		.origin = description->origin,
		.length = description->length,
		.iova = description->iova,
		.rkey = description->rkey,
		.rights = description->rights,
		.loan_asked = known->loan_asked,
	};
}

void weft_descriptions_forget(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	weft_map_for_each(slot, &peer->descriptions)
		free(slot->value);
	weft_map_clear(&peer->descriptions);
}

void weft_withdraw_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	const struct weft_note *note = message;
	struct weft_head release = { .type = WEFT_TYPE_RELEASE };

	if (note->head.flags & WEFT_EVERY_KEY)
		weft_descriptions_forget(peer);
	else
		free(weft_map_remove(&peer->descriptions, note->value));
	/* The fence keeps it behind every offload that used the description. */
	weft_reply_head(peer, &release, sizeof(release), WEFT_FENCED);
}

/* The owner's side. */

/* What must be counted here cannot go past this side's CPU unannounced. */
static uint32_t rights_of(struct weft_transport *transport, struct weft_region *region)
{
	bool counts_reads = transport->counters[WEFT_EVENT_REMOTE_READ];
	bool counts_writes =
		transport->counters[WEFT_EVENT_REMOTE_WRITE] || atomic_load(&region->counter);
	uint32_t rights = 0;

	if (!region->pin.handle)
		return 0;
	if (region->attr.access & FI_REMOTE_READ && !counts_reads)
		rights |= WEFT_MAY_READ;
	if (region->attr.access & FI_REMOTE_WRITE)
		rights |= WEFT_MAY_WRITE | (counts_writes ? WEFT_MUST_ANNOUNCE : 0);
	if (atomic_load(&region->loan.active) && !counts_writes)
		rights |= WEFT_MAY_ADD | (rights & WEFT_MAY_READ ? WEFT_MAY_FETCH : 0);
	return rights;
}

void weft_describe(struct weft_peer *peer, uint64_t key, unsigned int wants)
{
	struct weft_transport *transport = peer->transport;
	struct weft_region *region = weft_region_lookup(transport, key);
	struct weft_description description = {
		.head = { .type = WEFT_TYPE_DESCRIPTION, .status = WEFT_NO_KEY },
		.key = key,
	};

	if (region && weft_channel_has_offloads(&peer->channel) &&
	    !weft_map_put(&peer->told, key, peer)) {
		/* A loan that no borrower could use would only slow everyone down. */
		if (wants & WEFT_WANT_LOAN &&
		    (rights_of(transport, region) & (WEFT_MAY_WRITE | WEFT_MUST_ANNOUNCE)) ==
			    WEFT_MAY_WRITE)
			weft_region_lend(region, &transport->stats);
		description.head.status = WEFT_OK;
		description.origin = region->attr.origin;
		description.length = region->attr.length;
		description.iova = region->pin.iova;
		description.rkey = region->pin.rkey;
		description.rights = rights_of(transport, region);
		weft_count(&transport->stats, descriptions);
	}
	weft_reply_head(peer, &description, sizeof(description), 0);
}

void weft_describe_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	weft_describe(peer, ((const struct weft_note *)message)->value, 0);
}

static void send_withdrawal(struct weft_peer *peer, unsigned int flags, uint64_t key)
{
	struct weft_note note = { .head = { .type = WEFT_TYPE_WITHDRAW, .flags = (uint8_t)flags },
				  .value = key };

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
