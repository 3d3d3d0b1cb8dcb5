/*
 * The owner cannot see what its NIC does for the borrowers. So after some work through the loopback
 * it asks them for a count, and recalls the loan only if the loopback has done more. Nothing waits
 * for an answer: the loopback serves until the last borrower has returned the loan, or has lost its
 * queue pair. Only then can the region be lent to another rail.
 */
#include <weft/base/alloc.h>
#include "proto/core/ctrl_queue.h"
#include "arbiter.h"
#include "latch.h"
#include "loan.h"

enum {
	/* Each count that keeps the loan doubles the work before the next. */
	PATIENCE_MIN = 256,
	PATIENCE_MAX = 4096,
	/* Which keeps the cost of asking many borrowers small beside that work. */
	WORK_PER_BORROWER = 16,
	/* Each recall doubles the threshold, unless the NIC had done enough to pay for the change. */
	THRESHOLD_MIN = 256,
	THRESHOLD_MAX = 16384,
	WORTHWHILE = 4096,
	/* Of an atomic that had to wait for the service thread. */
	AWAY_WORTH = 64,
};

/*
 * A peer that has a region's loan, or waits for it. A revocation leaves it be, since the peer may
 * use the loan until it reads that.
 *
 * Ownership: its peer's, by key. Any thread may put a query to it.
 */
struct client {
	struct weft_peer *peer;
	struct weft_region *region;
	/* Under the policy's lock; borrows changes under the owner lock too. */
	struct weft_list node;
	bool borrows;
	enum weft_loan_query query;
	struct weft_list unsent; /* in the worker's query, under the memory domain's lock */
	uint32_t epoch;		 /* of the query once it is sent, else 0; under the owner lock */
};

/* All owners of such memory use the NIC that their domains are named after, for as long as they have it. */
static bool is_fixed(struct weft_region *region)
{
	return region->md->policy == WEFT_ATOMICS_NIC &&
	       weft_region_mapping(region) != WEFT_VMA_PRIVATE;
}

/* Whether the policy, the rail's device and the kind of memory allow a loan. */
static bool may_lend(struct weft_region *region, unsigned int rail)
{
	const struct weft_pin *pin = weft_region_pin_on(region, rail);
	enum weft_nic_atomics atomics;

	if (!pin->handle || !(pin->access & WEFT_PIN_REMOTE_ATOMIC) ||
	    (rail != WEFT_HOME_RAIL && is_fixed(region)))
		return false;
	if (is_fixed(region))
		return weft_nic_may_have_atomics(region->md->nics[rail]);
	atomics = weft_nic_atomics(region->md->nics[rail]);
	if (atomics != WEFT_NIC_ATOMICS_HCA)
		return atomics == WEFT_NIC_ATOMICS_GLOB;
	/* The other owners of shared memory would go on using their CPUs. */
	return weft_region_mapping(region) == WEFT_VMA_PRIVATE;
}

/* Under the policy's lock. Lends it to the rail's NIC, if that is so and no other NIC has any of it. */
static void lend(struct weft_region *region, unsigned int rail, struct weft_stats *stats)
{
	struct weft_nic *nic = region->md->nics[rail];
	/* The arbiter unpins it at the close. */
	struct weft_pin *pin = (struct weft_pin *)weft_region_pin_on(region, rail);
	bool fixed = is_fixed(region);

	if (pin->handle && may_lend(region, rail) && (fixed || weft_nic_loopback_is_sound(nic)) &&
	    weft_arbiter_lend(&region->atomic.loan, nic, pin, fixed))
		weft_count(stats, loans);
}

void weft_loan_init(struct weft_region *region)
{
	weft_list_init(&region->atomic.policy.clients);
}

void weft_loan_fini(struct weft_region *region)
{
	weft_arbiter_unpin(&region->atomic.loan);
}

void weft_loan_shared(struct weft_region *region, struct weft_stats *stats)
{
	if (atomic_load(&region->atomic.loan_considered))
		return;
	weft_lock(&region->atomic.policy.lock);
	lend(region, WEFT_HOME_RAIL, stats);
	weft_unlock(&region->atomic.policy.lock);
	atomic_store(&region->atomic.loan_considered, true);
}

static bool may_recall(const struct weft_region *region)
{
	return !region->atomic.policy.closing && region->md->policy != WEFT_ATOMICS_NIC;
}

/* A query that is still open serves for this round too. */
static void ask_borrowers(struct weft_region *region, enum weft_loan_query query)
{
	struct weft_loan_policy *policy = &region->atomic.policy;
	struct client *client;

	policy->query = query;
	weft_list_for_each(client, &policy->clients, node) {
		struct weft_worker *worker = weft_worker_of(client->peer);

		if (!client->borrows || client->query)
			continue;
		client->query = query;
		policy->unanswered++;
		weft_lock(&region->md->lock);
		weft_list_add_tail(&worker->atomic.queries, &client->unsent);
		atomic_store(&worker->atomic.has_queries, true);
		weft_unlock(&region->md->lock);
		weft_progress_tick_soon(&worker->links);
	}
}

void weft_loan_looped(struct weft_loan *loan, size_t count)
{
	struct weft_region *region = weft_container(loan, struct weft_region, atomic.loan);
	struct weft_loan_policy *policy = &region->atomic.policy;
	uint32_t looped = (uint32_t)weft_min(load_relaxed(&policy->looped) + count, UINT32_MAX);

	store_relaxed(&policy->looped, looped);
	/* The holder may be waiting for the arbiter. The next update tries again. */
	if (looped < load_relaxed(&policy->patience) || !weft_trylock(&policy->lock))
		return;
	if (!policy->query && may_recall(region) &&
	    looped / WORK_PER_BORROWER >= policy->borrowers) {
		store_relaxed(&policy->looped, 0);
		policy->counted_work = looped;
		policy->uses = 0;
		ask_borrowers(region, WEFT_ASKS_COUNT);
	}
	weft_unlock(&policy->lock);
}

static struct client *next_to_ask(struct weft_worker *worker)
{
	struct client *client;

	weft_lock(&worker->md->lock);
	client = weft_list_pop(&worker->atomic.queries, struct client, unsent);
	atomic_store(&worker->atomic.has_queries, client != NULL);
	weft_unlock(&worker->md->lock);
	return client;
}

/* Sends the queries that are waiting. A port's event brings a tick too. */
static void tick(struct weft_worker *worker)
{
	struct weft_nic *home = worker->md->nics[WEFT_HOME_RAIL];
	struct client *client;

	if (worker->md->policy == WEFT_ATOMICS_NIC && home && weft_nic_is_down(home))
		weft_arbiter_follow_port(home);
	while (atomic_load(&worker->atomic.has_queries) && (client = next_to_ask(worker))) {
		struct weft_ctrl_msg ctrl = { .hdr.type = WEFT_TYPE_RECALL,
					      .value = client->region->attr.key };

		worker->atomic.last_epoch = worker->atomic.last_epoch % UINT32_MAX + 1;
		ctrl.hdr.id = client->epoch = worker->atomic.last_epoch;
		ctrl.hdr.flags = client->query == WEFT_ASKS_COUNT ? WEFT_ONLY_COUNT : 0;
		weft_ctrl_send(client->peer, &ctrl, sizeof(ctrl), WEFT_URGENT);
	}
}

static void decide_recall(struct weft_region *region)
{
	struct weft_loan_policy *policy = &region->atomic.policy;

	if (policy->uses * policy->worth >= policy->counted_work) {
		policy->query = WEFT_ASKS_NOTHING;
		/* The owner may have stopped being away, which only export the memory can show. */
		policy->worth = (policy->worth + 1) / 2;
		store_relaxed(&policy->patience,
			      (uint32_t)weft_min(2 * (size_t)policy->patience, PATIENCE_MAX));
		return;
	}
	if (policy->earned >= WORTHWHILE || !policy->threshold)
		policy->threshold = THRESHOLD_MIN;
	else
		policy->threshold =
			(uint32_t)weft_min(2 * (size_t)policy->threshold, THRESHOLD_MAX);
	policy->earned = 0;
	ask_borrowers(region, WEFT_ASKS_RETURN);
}

/* Its query is answered, or never will be. */
static void close_query(struct client *client, bool stops_borrowing)
{
	struct weft_worker *worker = weft_worker_of(client->peer);
	struct weft_region *region = client->region;
	struct weft_loan_policy *policy = &region->atomic.policy;

	policy->unanswered -= client->query != WEFT_ASKS_NOTHING;
	client->query = WEFT_ASKS_NOTHING;
	client->epoch = 0;
	if (stops_borrowing) {
		client->borrows = false;
		policy->borrowers--;
		worker->atomic.waiting_clients++;
	}
	if (policy->closing || region->atomic.loan.fixed)
		return;
	if (!policy->borrowers) {
		weft_arbiter_hold(&region->atomic.loan);
		if (policy->query == WEFT_ASKS_RETURN)
			weft_count(&worker->stats, recalls);
		policy->query = WEFT_ASKS_NOTHING;
	} else if (policy->query == WEFT_ASKS_COUNT && !policy->unanswered) {
		decide_recall(region);
	}
}

void weft_loan_return_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_loan_return answer;
	struct weft_loan_policy *policy;
	struct client *client;

	weft_read_once(&answer, message, sizeof(answer));
	client = weft_map_get(&peer->active->atomic.clients, answer.key);
	/* It may answer for a region that has closed, and whose key is in use again. */
	if (!client || !client->epoch || client->epoch != answer.hdr.id)
		return;
	policy = &client->region->atomic.policy;
	weft_lock(&policy->lock);
	policy->uses += answer.uses;
	policy->earned += answer.uses;
	close_query(client, client->query == WEFT_ASKS_RETURN);
	weft_unlock(&policy->lock);
	if (!client->borrows)
		weft_progress_poll_later(peer->channel.set);
}

/* Under the policy's lock. It is out of its peer's map, or about to be. */
static void remove_client(struct client *client)
{
	struct weft_worker *worker = weft_worker_of(client->peer);

	if (client->borrows)
		close_query(client, true);
	worker->atomic.waiting_clients--;
	weft_list_remove(&client->node);
	weft_lock(&worker->md->lock);
	weft_list_remove(&client->unsent);
	weft_unlock(&worker->md->lock);
	free(client);
}

void weft_loan_forget_peer(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	if (peer->active == &weft_peer_idle)
		return;
	weft_map_for_each(slot, &peer->active->atomic.clients) {
		struct client *client = slot->value;
		struct weft_loan_policy *policy = &client->region->atomic.policy;

		weft_lock(&policy->lock);
		remove_client(client);
		weft_unlock(&policy->lock);
	}
	weft_map_clear(&peer->active->atomic.clients);
}

void weft_loan_close(struct weft_region *region, struct weft_worker *worker)
{
	struct weft_loan_policy *policy = &region->atomic.policy;
	struct client *client, *next;

	weft_lock(&policy->lock);
	policy->closing = true;
	weft_list_for_each_safe(client, next, &policy->clients, node) {
		if (weft_worker_of(client->peer) != worker)
			continue;
		weft_map_remove(&client->peer->active->atomic.clients, region->attr.key);
		remove_client(client);
	}
	weft_unlock(&policy->lock);
}

/* The peer is active, since it has an export. NULL without memory. */
static struct client *add_client(struct weft_peer *peer, struct weft_region *region)
{
	struct client *client = weft_calloc(1, sizeof(*client));

	if (!client || weft_map_put(&peer->active->atomic.clients, region->attr.key, client)) {
		free(client);
		return NULL;
	}
	client->peer = peer;
	client->region = region;
	weft_list_init(&client->unsent);
	weft_worker_of(peer)->atomic.waiting_clients++;
	weft_lock(&region->atomic.policy.lock);
	weft_list_add_tail(&region->atomic.policy.clients, &client->node);
	weft_unlock(&region->atomic.policy.lock);
	return client;
}

/* Counts one atomic that wants the loan, and lends once they have reached the threshold. */
static bool add_demand(struct weft_region *region, unsigned int rail, struct weft_worker *worker)
{
	struct weft_loan_policy *policy = &region->atomic.policy;
	/* Until the memory is held, it may be the loopback that keeps the owner from polling. */
	bool away = weft_progress_in_background(&worker->links) && policy->threshold &&
		    weft_arbiter_is_held(&region->atomic.loan);
	uint32_t worth = away ? AWAY_WORTH : 1;
	uint32_t demand = load_relaxed(&policy->demand) + worth;

	if (demand < policy->threshold) {
		/* The atomic is about to be counted as work too. */
		store_relaxed(&policy->demand, demand + 1);
		return false;
	}
	store_relaxed(&policy->demand, 0);
	lend(region, rail, &worker->stats);
	if (!atomic_load(&region->atomic.loan.active)) {
		policy->threshold = (uint32_t)weft_max(policy->threshold, THRESHOLD_MIN);
		return false;
	}
	/* This also calls off a recall that a stopped borrower has not answered. */
	policy->query = WEFT_ASKS_NOTHING;
	policy->worth = worth;
	store_relaxed(&policy->looped, 0);
	store_relaxed(&policy->patience, PATIENCE_MIN);
	return true;
}

/* A peer on another rail than the loan's sends messages, until the last borrower is out. */
static bool grant(struct client *client, bool wanted)
{
	struct weft_worker *worker = weft_worker_of(client->peer);
	struct weft_region *region = client->region;
	struct weft_loan_policy *policy = &region->atomic.policy;
	unsigned int rail = weft_peer_rail(client->peer);
	bool active, elsewhere, is_out, granted;

	weft_lock(&policy->lock);
	active = atomic_load(&region->atomic.loan.active);
	elsewhere = active && region->atomic.loan.nic != region->md->nics[rail];
	is_out = active && policy->query != WEFT_ASKS_RETURN;
	if (!client->borrows && !elsewhere &&
	    (is_out || (wanted && add_demand(region, rail, worker)))) {
		client->borrows = true;
		policy->borrowers++;
		worker->atomic.waiting_clients--;
	}
	/* Its return may be on its way, and would not cover a new loan. */
	granted = client->borrows && client->query != WEFT_ASKS_RETURN;
	weft_unlock(&policy->lock);
	if (!granted)
		weft_progress_poll_later(&worker->links);
	return granted;
}

enum weft_loan_state weft_loan_consider(struct weft_peer *peer, struct weft_region *region,
					bool wanted)
{
	struct client *client = weft_map_get(&peer->active->atomic.clients, region->attr.key);

	if (!client && (wanted ? may_lend(region, weft_peer_rail(peer)) :
				 atomic_load(&region->atomic.loan.active)))
		client = add_client(peer, region);
	/* The key's former region may still be closing, and then revokes this rkey too. */
	if (!client || client->region != region)
		return WEFT_NO_LOAN;
	return grant(client, wanted) ? WEFT_LOAN_GRANTED : WEFT_LOAN_LATER;
}

bool weft_loan_request(struct weft_peer *peer, uint64_t key)
{
	struct client *client = weft_map_get(&peer->active->atomic.clients, key);

	return client && !client->borrows && grant(client, true);
}

static void init(struct weft_worker *worker)
{
	weft_list_init(&worker->atomic.queries);
}

static bool needs_polling(const struct weft_worker *worker)
{
	return worker->atomic.waiting_clients;
}

static bool peer_is_active(const struct weft_peer *peer)
{
	return peer->active->atomic.clients.count;
}

static void fini(struct weft_worker *worker)
{
	weft_latch_trim();
}

const struct weft_protocol weft_atomic_protocol = {
	.init = init,
	.fini = fini,
	.tick = tick,
	.needs_polling = needs_polling,
	.peer_is_active = peer_is_active,
	.peer_deactivate = weft_loan_forget_peer,
};
