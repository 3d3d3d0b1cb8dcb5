#include "proto/core/av_cache.h"
#include "proto/core/ctrl_queue.h"
#include "proto/mem/late_pin.h"
#include "path.h"
#include "rkey_export.h"
#include "target.h"
#include "target_shm.h"

/* It is out of its peer's map, or about to be. */
static void drop_export(struct weft_export *export, uint64_t key)
{
	struct weft_worker *worker = weft_worker_of(export->peer);

	if (weft_list_linked(&export->ring))
		weft_map_put(&worker->rma.exports, key,
			     weft_container(export->ring.next, struct weft_export, ring));
	else
		weft_map_remove(&worker->rma.exports, key);
	weft_list_remove(&export->ring);
	weft_pool_put(&worker->rma.export_pool, export);
}

/* False when memory has run out. */
static bool add_export(struct weft_peer *peer, uint64_t key)
{
	struct weft_worker *worker = weft_worker_of(peer);
	struct weft_export *export, *other = weft_map_get(&worker->rma.exports, key);

	if (weft_map_get(&peer->active->rma.exports, key))
		return true;
	export = weft_peer_activate(peer) ? weft_pool_get(&worker->rma.export_pool) : NULL;
	if (!export)
		return false;
	*export = (struct weft_export){ WEFT_LIST_INIT(export->ring), peer };
	if (other)
		weft_list_add_tail(&other->ring, &export->ring);
	if (!weft_map_put(&worker->rma.exports, key, export) &&
	    !weft_map_put(&peer->active->rma.exports, key, export))
		return true;
	drop_export(export, key);
	return false;
}

void weft_exports_forget(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	weft_map_for_each(slot, &peer->active->rma.exports)
		drop_export(slot->value, slot->key);
	weft_map_clear(&peer->active->rma.exports);
}

/* The holder does not tell one atomic of an opcode from another. */
static bool allows(const struct weft_ep_state *ep, const struct weft_region *region,
		   enum weft_opcode opcode)
{
	return !weft_target_check(ep, region, region->attr.origin, region->attr.length,
				  weft_access_needed(opcode, FI_SUM));
}

/* What must be counted here cannot go past this side's CPU without notice. */
static uint32_t rights_of(const struct weft_ep_state *ep, struct weft_region *region, bool atomics)
{
	bool counts_reads = ep->counters[WEFT_EVENT_REMOTE_READ];
	bool counts_writes = ep->counters[WEFT_EVENT_REMOTE_WRITE] || atomic_load(&region->counter);
	uint32_t rights = 0;

	if (allows(ep, region, WEFT_OP_READ) && !counts_reads)
		rights |= WEFT_MAY_READ;
	if (allows(ep, region, WEFT_OP_WRITE))
		rights |= WEFT_MAY_WRITE | (counts_writes ? WEFT_MUST_NOTIFY : 0);
	if (!atomics || counts_writes)
		return rights;
	if (allows(ep, region, WEFT_OP_ATOMIC))
		rights |= WEFT_MAY_ADD;
	if (allows(ep, region, WEFT_OP_FETCH) && !counts_reads)
		rights |= WEFT_MAY_FETCH;
	return rights;
}

static void fill_for_nic(struct weft_rkey_info *info, struct weft_peer *peer,
			 struct weft_region *region, unsigned int wants)
{
	const struct weft_pin *pin = weft_region_pin_on(region, weft_peer_rail(peer));
	enum weft_loan_state loan = WEFT_NO_LOAN;

	if (!pin->handle)
		return;
	/* A loan that no borrower could use would only slow everyone down. */
	if (rights_of(peer->ep, region, true) & WEFT_MAY_ADD)
		loan = weft_loan_consider(peer, region, wants & WEFT_WANT_LOAN);
	info->rights = rights_of(peer->ep, region, loan == WEFT_LOAN_GRANTED) |
		       (loan == WEFT_LOAN_LATER ? WEFT_MAY_ASK_LOAN : 0);
	if (!info->rights)
		return;
	info->iova = pin->iova;
	info->rkey = pin->rkey;
}

/* A single copy goes by address, so it also suits pages that may change. A mapping does not. */
static void fill_for_neighbour(struct weft_rkey_info *info, struct weft_ep_state *ep,
			       struct weft_region *region)
{
	const struct weft_mem_domain *md = ep->worker->md;
	const struct weft_region_attr *attr = &region->attr;
	/* Only that policy ever takes shared memory from the CPUs. */
	uint32_t rights = rights_of(ep, region,
				    !md->atomics_in_calls && (md->policy != WEFT_ATOMICS_NIC ||
							      !md->nics[WEFT_HOME_RAIL]));
	enum weft_vma_kind mapping = md->remaps ? weft_vma_examine(attr->base, attr->length,
								   attr->access & FI_REMOTE_WRITE) :
						  weft_region_mapping(region);
	struct weft_file file = { 0 };

	/* A copy that met a hole would already have changed what lies before it. */
	if (!rights || mapping == WEFT_VMA_SPARSE)
		return;
	if (mapping == WEFT_VMA_SHARED && !md->remaps &&
	    weft_peer_map_locate(attr->base, attr->length, &file))
		info->file = file;
	if (md->remaps)
		weft_pin_cache_share_always(&region->shared, attr->base, attr->length);
	else
		weft_pin_cache_share(attr->base, attr->length);
	info->iova = (uintptr_t)attr->base;
	info->rights = rights;
}

static void send_rkey(struct weft_peer *peer, uint64_t key, unsigned int wants)
{
	struct weft_worker *worker = weft_worker_of(peer);
	bool serves = peer->ep->attr.caps & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	struct weft_region *region = serves ? weft_target_region(worker, key) : NULL;
	struct weft_rkey_info info = {
		.hdr = { .type = WEFT_TYPE_RKEY, .status = WEFT_NO_KEY, .id = peer->channel.epoch },
		.key = key,
	};

	/* Without a key the peer asks again, by when the region may be pinned on its rail. */
	if (region && weft_channel_has_offloads(&peer->channel) &&
	    weft_region_want_pin(region, weft_peer_rail(peer)))
		region = NULL;
	if (region && weft_peer_takes_rkeys(peer) && add_export(peer, key)) {
		info.hdr.status = WEFT_OK;
		info.origin = region->attr.origin;
		info.length = region->attr.length;
		if (weft_channel_is_neighbour(&peer->channel)) {
			fill_for_neighbour(&info, peer->ep, region);
			weft_shm_expose(peer);
		} else {
			fill_for_nic(&info, peer, region, wants);
		}
		weft_count(&worker->stats, descriptions);
	}
	weft_ctrl_send(peer, &info, sizeof(info), 0);
}

/* An atomic that the loan would not let the NIC do is no reason to lend. */
static bool wins_loan(struct weft_peer *peer, uint64_t key, enum weft_opcode opcode)
{
	struct weft_region *region = weft_target_region(weft_worker_of(peer), key);

	return region && rights_of(peer->ep, region, true) & weft_right_for(opcode) &&
	       weft_loan_request(peer, key);
}

void weft_rkey_export(struct weft_peer *peer, uint64_t key, enum weft_opcode opcode,
		      unsigned int wants)
{
	if (wants & WEFT_WANT_RKEY || wins_loan(peer, key, opcode))
		send_rkey(peer, key, wants);
}

void weft_rkey_request_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	send_rkey(peer, ((const struct weft_ctrl_msg *)message)->value, 0);
}

static void send_revoke(struct weft_peer *peer, unsigned int flags, uint64_t key)
{
	struct weft_ctrl_msg ctrl = { .hdr = { .type = WEFT_TYPE_REVOKE, .flags = (uint8_t)flags },
				      .value = key };

	if (weft_channel_is_neighbour(&peer->channel))
		weft_neighbour_revoke(peer->channel.conn);
	/* A neighbour does not know yet that this side has given it up. */
	if (peer->channel.error)
		return;
	if (!peer->active->rma.revokes++)
		peer->active->rma.revoked_at = weft_now();
	weft_count(weft_peer_stats(peer), withdrawals);
	weft_channel_force_signal(&peer->channel);
	weft_ctrl_send(peer, &ctrl, sizeof(ctrl), WEFT_URGENT);
	weft_progress_wake(peer->channel.set);
}

/* NULL after the last. */
static struct weft_export *next_export(const struct weft_export *export,
				       const struct weft_export *first)
{
	struct weft_export *next = weft_container(export->ring.next, struct weft_export, ring);

	return next == first ? NULL : next;
}

void weft_rkey_revoke(struct weft_worker *worker, uint64_t key, unsigned int flags)
{
	struct weft_export *first = weft_map_get(&worker->rma.exports, key);

	for (struct weft_export *export = first; export; export = next_export(export, first))
		send_revoke(export->peer, flags, key);
}

/* Its counters are bound before it connects, on a worker that has all other connections too. */
static bool is_unconnected(const struct weft_ep_state *ep)
{
	return weft_ep_is_connected_type(ep) && !ep->peer;
}

void weft_rkey_revoke_all(struct weft_ep_state *ep, unsigned int flags)
{
	struct weft_peer_active *active;

	if (is_unconnected(ep))
		return;
	weft_list_for_each(active, &ep->worker->active_peers, node) {
		if (active->rma.exports.count && active->peer->ep == ep)
			send_revoke(active->peer, WEFT_EVERY_KEY | flags, 0);
	}
}

/*
 * A refusal would leave all of such a peer's offloads with an unknown fate, so it gets time to read the
 * revocation. One that is stopped delays only the first close.
 */
static bool must_not_be_refused(struct weft_peer *peer)
{
	return weft_channel_has_offloads(&peer->channel) && peer->channel.conn->blames_earlier &&
	       weft_now() - peer->active->rma.revoked_at < weft_worker_of(peer)->md->timeout / 8;
}

/*
 * A neighbour may be in the middle of an access. Any other peer that has not read the revocation
 * may break the queue pair once the region is unpinned. It knows the status of its own offloads,
 * but this side would not. So this side waits for those, and starts no more until the revocation is
 * acknowledged.
 */
static bool may_still_use(struct weft_peer *peer)
{
	struct weft_channel *channel = &peer->channel;

	if (weft_channel_is_neighbour(channel))
		return (peer->active->rma.revokes || channel->error) &&
		       weft_neighbour_is_accessing(channel->conn);
	return peer->active->rma.revokes && !channel->error &&
	       (peer->active->offloads || must_not_be_refused(peer));
}

bool weft_exports_end(struct weft_worker *worker, uint64_t key)
{
	struct weft_export *export;

	while ((export = weft_map_get(&worker->rma.exports, key))) {
		if (may_still_use(export->peer))
			return false;
		weft_map_remove(&export->peer->active->rma.exports, key);
		drop_export(export, key);
	}
	return true;
}

/*
 * A revocation that has reached the peer's host is read before the completion of any later offload, and
 * the peer then notifies of that offload. So this needs only its NIC. A neighbour sees the revocation.
 */
static bool knows_revocation(struct weft_peer *peer)
{
	struct weft_channel *channel = &peer->channel;

	if (weft_channel_is_neighbour(channel))
		return true;
	/* Until it is lost, its queue pair may live. */
	if (channel->error)
		return false;
	if (!peer->active->rma.revokes)
		return true;
	/* One that is on another link holds no rkey. */
	return channel->up && weft_list_empty(&peer->active->ctrl) &&
	       (!weft_channel_has_offloads(channel) || weft_channel_drained(channel));
}

bool weft_revoke_is_known(struct weft_worker *worker, uint64_t key)
{
	struct weft_export *first = weft_map_get(&worker->rma.exports, key);
	bool told = true;

	for (struct weft_export *export = first; export; export = next_export(export, first))
		told &= knows_revocation(export->peer);
	return told;
}

bool weft_revoke_all_is_known(struct weft_ep_state *ep)
{
	struct weft_peer_active *active;
	bool told = true;

	if (is_unconnected(ep))
		return true;
	weft_list_for_each(active, &ep->worker->active_peers, node) {
		if (active->rma.exports.count && active->peer->ep == ep)
			told &= knows_revocation(active->peer);
	}
	return told;
}

/* A little early, so that the call returns within the timeout. */
uint64_t weft_revoke_deadline(const struct weft_mem_domain *md)
{
	return weft_now() + md->timeout - md->timeout / 8;
}

void weft_revoke_ack_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	if (peer->active->rma.revokes)
		peer->active->rma.revokes--;
	else
		weft_peer_reject(peer);
}
