/*
 * The owner cannot see what its NIC does for the borrowers. So after some work through the loopback
 * it asks them for a count, and recalls the loan only if the loopback has done more. Nothing waits
 * for an answer: the loopback serves until the last borrower has returned it, or is lost.
 */
#include <weft/base/alloc.h>
#include "proto/core/ctrl_queue.h"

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
	/* Under the lending's lock; borrows changes under the owner lock too. */
	struct weft_list node;
	bool borrows;
	enum weft_loan_query query;
	struct weft_list unsent; /* in the worker's query, under the memory domain's lock */
	uint32_t epoch;		 /* of the query once it is sent, else 0; under the owner lock */
};

static bool is_for_good(const struct weft_region *region)
{
	return region->policy.closing || region->md->policy == WEFT_ATOMICS_NIC ||
	       region->loan.coherent;
}

/* A query that is still open serves for this round too. */
static void ask_borrowers(struct weft_region *region, enum weft_loan_query query)
{
	struct weft_loan_policy *policy = &region->policy;
	struct client *client;

	policy->query = query;
	weft_list_for_each(client, &policy->clients, node) {
		struct weft_worker *worker = client->peer->worker;

		if (!client->borrows || client->query)
			continue;
		client->query = query;
		policy->unanswered++;
		weft_lock(&region->md->lock);
		weft_list_add_tail(&worker->queries, &client->unsent);
		atomic_store(&worker->has_queries, true);
		weft_unlock(&region->md->lock);
		weft_progress_tick_soon(&worker->links);
	}
}

void weft_loan_looped(struct weft_loan *loan, size_t count)
{
	struct weft_region *region = weft_container(loan, struct weft_region, loan);
	struct weft_loan_policy *policy = &region->policy;
	uint32_t looped = (uint32_t)weft_min(load_relaxed(&policy->looped) + count, UINT32_MAX);

	store_relaxed(&policy->looped, looped);
	/* The holder may be waiting for the arbiter. The next update tries again. */
	if (looped < load_relaxed(&policy->patience) || !weft_trylock(&policy->lock))
		return;
	if (!policy->query && !is_for_good(region) &&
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
	client = weft_list_pop(&worker->queries, struct client, unsent);
	atomic_store(&worker->has_queries, client != NULL);
	weft_unlock(&worker->md->lock);
	return client;
}

void weft_loan_tick(struct weft_worker *worker)
{
	struct client *client;

	while (atomic_load(&worker->has_queries) && (client = next_to_ask(worker))) {
		struct weft_ctrl_msg ctrl = { .hdr.type = WEFT_TYPE_RECALL,
					      .value = client->region->attr.key };

		worker->last_epoch = worker->last_epoch % UINT32_MAX + 1;
		ctrl.hdr.id = client->epoch = worker->last_epoch;
		ctrl.hdr.flags = client->query == WEFT_ASKS_COUNT ? WEFT_ONLY_COUNT : 0;
		weft_ctrl_send(client->peer, &ctrl, sizeof(ctrl), WEFT_URGENT);
	}
}

static void judge(struct weft_region *region)
{
	struct weft_loan_policy *policy = &region->policy;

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
static void strike_off(struct client *client, bool stops_borrowing)
{
	struct weft_worker *worker = client->peer->worker;
	struct weft_region *region = client->region;
	struct weft_loan_policy *policy = &region->policy;

	policy->unanswered -= client->query != WEFT_ASKS_NOTHING;
	client->query = WEFT_ASKS_NOTHING;
	client->epoch = 0;
	if (stops_borrowing) {
		client->borrows = false;
		policy->borrowers--;
		worker->waiting_clients++;
	}
	if (is_for_good(region))
		return;
	if (!policy->borrowers) {
		weft_arbiter_hold(&region->loan);
		if (policy->query == WEFT_ASKS_RETURN)
			weft_count(&worker->stats, recalls);
		policy->query = WEFT_ASKS_NOTHING;
	} else if (policy->query == WEFT_ASKS_COUNT && !policy->unanswered) {
		judge(region);
	}
}

void weft_loan_return_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_loan_return answer;
	struct weft_loan_policy *policy;
	struct client *client;

	weft_read_once(&answer, message, sizeof(answer));
	client = weft_map_get(&peer->active->clients, answer.key);
	/* It may answer for a region that has closed, and whose key is in use again. */
	if (!client || !client->epoch || client->epoch != answer.hdr.id)
		return;
	policy = &client->region->policy;
	weft_lock(&policy->lock);
	policy->uses += answer.uses;
	policy->earned += answer.uses;
	strike_off(client, client->query == WEFT_ASKS_RETURN);
	weft_unlock(&policy->lock);
	if (!client->borrows)
		weft_progress_poll_later(&peer->worker->links);
}

/* Under the lending's lock. It is out of its peer's map, or about to be. */
static void dismiss(struct client *client)
{
	struct weft_worker *worker = client->peer->worker;

	if (client->borrows)
		strike_off(client, true);
	worker->waiting_clients--;
	weft_list_remove(&client->node);
	weft_lock(&worker->md->lock);
	weft_list_remove(&client->unsent);
	weft_unlock(&worker->md->lock);
	free(client);
}

void weft_loan_forget_peer(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	if (!peer->active->clients.count)
		return;
	weft_map_for_each(slot, &peer->active->clients) {
		struct client *client = slot->value;
		struct weft_loan_policy *policy = &client->region->policy;

		weft_lock(&policy->lock);
		dismiss(client);
		weft_unlock(&policy->lock);
	}
	weft_map_clear(&peer->active->clients);
}

void weft_loan_close(struct weft_region *region, struct weft_worker *worker)
{
	struct weft_loan_policy *policy = &region->policy;
	struct client *client, *next;

	weft_lock(&policy->lock);
	policy->closing = true;
	weft_list_for_each_safe(client, next, &policy->clients, node) {
		if (client->peer->worker != worker)
			continue;
		weft_map_remove(&client->peer->active->clients, region->attr.key);
		dismiss(client);
	}
	weft_unlock(&policy->lock);
}

/* The peer has a record of its own, for its export. NULL without memory. */
static struct client *enrol(struct weft_peer *peer, struct weft_region *region)
{
	struct client *client = weft_calloc(1, sizeof(*client));

	if (!client || weft_map_put(&peer->active->clients, region->attr.key, client)) {
		free(client);
		return NULL;
	}
	client->peer = peer;
	client->region = region;
	weft_list_init(&client->unsent);
	peer->worker->waiting_clients++;
	weft_lock(&region->policy.lock);
	weft_list_add_tail(&region->policy.clients, &client->node);
	weft_unlock(&region->policy.lock);
	return client;
}

/* Counts one atomic that wants the loan, and lends once they have paid the threshold. */
static bool add_demand(struct weft_region *region, struct weft_worker *worker)
{
	struct weft_loan_policy *policy = &region->policy;
	/* Until the memory is held, it may be the loopback that keeps the owner from polling. */
	bool away = weft_progress_in_background(&worker->links) && policy->threshold &&
		    weft_arbiter_is_held(&region->loan);
	uint32_t worth = away ? AWAY_WORTH : 1;
	uint32_t demand = load_relaxed(&policy->demand) + worth;

	if (demand < policy->threshold) {
		/* The atomic is about to be counted as work too. */
		store_relaxed(&policy->demand, demand + 1);
		return false;
	}
	store_relaxed(&policy->demand, 0);
	weft_region_lend(region, &worker->stats);
	if (!atomic_load(&region->loan.active)) {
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

static bool grant(struct client *client, bool wanted)
{
	struct weft_worker *worker = client->peer->worker;
	struct weft_region *region = client->region;
	struct weft_loan_policy *policy = &region->policy;
	bool is_out, granted;

	weft_lock(&policy->lock);
	is_out = atomic_load(&region->loan.active) && policy->query != WEFT_ASKS_RETURN;
	if (!client->borrows && (is_out || (wanted && add_demand(region, worker)))) {
		client->borrows = true;
		policy->borrowers++;
		worker->waiting_clients--;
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
	struct client *client = weft_map_get(&peer->active->clients, region->attr.key);

	if (!client && (wanted ? weft_region_may_lend(region) : atomic_load(&region->loan.active)))
		client = enrol(peer, region);
	/* The key's former region may still be closing, and then revokes this rkey too. */
	if (!client || client->region != region)
		return WEFT_NO_LOAN;
	return grant(client, wanted) ? WEFT_LOAN_GRANTED : WEFT_LOAN_LATER;
}

bool weft_loan_request(struct weft_peer *peer, uint64_t key)
{
	struct client *client = weft_map_get(&peer->active->clients, key);

	return client && !client->borrows && grant(client, true);
}
