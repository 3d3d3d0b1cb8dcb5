/*
 * The owner cannot see what its NIC does for the borrowers. So after some work through the loopback
 * it asks them for a count, and recalls the loan only if the loopback has done more. Nothing waits
 * for an answer: the loopback serves until the last borrower has repaid, or is lost.
 */
#include <weft/base/alloc.h>
#include "reply.h"

enum {
	/* Each count that keeps the loan doubles the work before the next. */
	PATIENCE_MIN = 256,
	PATIENCE_MAX = 4096,
	/* Which keeps the cost of asking many borrowers small beside that work. */
	WORK_PER_BORROWER = 16,
	/* Each recall doubles the price, unless the NIC had done enough to pay for the change. */
	PRICE_MIN = 256,
	PRICE_MAX = 16384,
	WORTHWHILE = 4096,
	/* Of an atomic that had to wait for the service thread. */
	AWAY_WORTH = 64,
};

/*
 * A peer that has a region's loan, or waits for it. A withdrawal leaves it be, since the peer may
 * use the loan until it reads that.
 *
 * Ownership: its peer's, by key. Any thread may put a question to it.
 */
struct client {
	struct weft_peer *peer;
	struct weft_region *region;
	/* Under the lending's lock; borrows changes under the owner lock too. */
	struct weft_list node;
	bool borrows;
	enum weft_question question;
	struct weft_list unsent; /* in the transport's questions, under the space's lock */
	uint32_t epoch;		 /* of the question once it is sent, else 0; under the owner lock */
};

static bool is_for_good(const struct weft_region *region)
{
	return region->lending.closing || region->space->policy == WEFT_ATOMICS_NIC ||
	       region->loan.coherent;
}

/* A question that is still open serves for this round too. */
static void ask_borrowers(struct weft_region *region, enum weft_question question)
{
	struct weft_lending *lending = &region->lending;
	struct client *client;

	lending->question = question;
	weft_list_for_each(client, &lending->clients, node) {
		struct weft_transport *transport = client->peer->transport;

		if (!client->borrows || client->question)
			continue;
		client->question = question;
		lending->unanswered++;
		weft_lock(&region->space->lock);
		weft_list_add_tail(&transport->questions, &client->unsent);
		atomic_store(&transport->has_questions, true);
		weft_unlock(&region->space->lock);
		weft_hub_alert(&transport->hub);
	}
}

void weft_lending_looped(struct weft_loan *loan, size_t count)
{
	struct weft_region *region = weft_container(loan, struct weft_region, loan);
	struct weft_lending *lending = &region->lending;
	uint32_t looped = (uint32_t)weft_min(load_relaxed(&lending->looped) + count, UINT32_MAX);

	store_relaxed(&lending->looped, looped);
	/* The holder may be waiting for the arbiter. The next update tries again. */
	if (looped < load_relaxed(&lending->patience) || !weft_trylock(&lending->lock))
		return;
	if (!lending->question && !is_for_good(region) &&
	    looped / WORK_PER_BORROWER >= lending->borrowers) {
		store_relaxed(&lending->looped, 0);
		lending->counted_work = looped;
		lending->uses = 0;
		ask_borrowers(region, WEFT_ASKS_COUNT);
	}
	weft_unlock(&lending->lock);
}

static struct client *next_to_ask(struct weft_transport *transport)
{
	struct client *client;

	weft_lock(&transport->space->lock);
	client = weft_list_pop(&transport->questions, struct client, unsent);
	atomic_store(&transport->has_questions, client != NULL);
	weft_unlock(&transport->space->lock);
	return client;
}

void weft_lending_tick(struct weft_transport *transport)
{
	struct client *client;

	while (atomic_load(&transport->has_questions) && (client = next_to_ask(transport))) {
		struct weft_note note = { .head.type = WEFT_TYPE_RECALL,
					  .value = client->region->attr.key };

		transport->last_epoch = transport->last_epoch % UINT32_MAX + 1;
		note.head.id = client->epoch = transport->last_epoch;
		note.head.flags = client->question == WEFT_ASKS_COUNT ? WEFT_ONLY_COUNT : 0;
		weft_reply_head(client->peer, &note, sizeof(note), WEFT_URGENT);
	}
}

static void judge(struct weft_region *region)
{
	struct weft_lending *lending = &region->lending;

	if (lending->uses * lending->worth >= lending->counted_work) {
		lending->question = WEFT_ASKS_NOTHING;
		/* The owner may have stopped being away, which only holding the memory can show. */
		lending->worth = (lending->worth + 1) / 2;
		store_relaxed(&lending->patience,
			      (uint32_t)weft_min(2 * (size_t)lending->patience, PATIENCE_MAX));
		return;
	}
	if (lending->earned >= WORTHWHILE || !lending->price)
		lending->price = PRICE_MIN;
	else
		lending->price = (uint32_t)weft_min(2 * (size_t)lending->price, PRICE_MAX);
	lending->earned = 0;
	ask_borrowers(region, WEFT_ASKS_REPAYMENT);
}

/* Its question is answered, or never will be. */
static void strike_off(struct client *client, bool stops_borrowing)
{
	struct weft_transport *transport = client->peer->transport;
	struct weft_region *region = client->region;
	struct weft_lending *lending = &region->lending;

	lending->unanswered -= client->question != WEFT_ASKS_NOTHING;
	client->question = WEFT_ASKS_NOTHING;
	client->epoch = 0;
	if (stops_borrowing) {
		client->borrows = false;
		lending->borrowers--;
		transport->waiting_clients++;
	}
	if (is_for_good(region))
		return;
	if (!lending->borrowers) {
		weft_arbiter_hold(&region->loan);
		if (lending->question == WEFT_ASKS_REPAYMENT)
			weft_count(&transport->stats, recalls);
		lending->question = WEFT_ASKS_NOTHING;
	} else if (lending->question == WEFT_ASKS_COUNT && !lending->unanswered) {
		judge(region);
	}
}

void weft_repay_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_repayment answer;
	struct weft_lending *lending;
	struct client *client;

	weft_read_once(&answer, message, sizeof(answer));
	client = weft_map_get(&peer->busy->clients, answer.key);
	/* It may answer for a region that has closed, and whose key is in use again. */
	if (!client || !client->epoch || client->epoch != answer.head.id)
		return;
	lending = &client->region->lending;
	weft_lock(&lending->lock);
	lending->uses += answer.uses;
	lending->earned += answer.uses;
	strike_off(client, client->question == WEFT_ASKS_REPAYMENT);
	weft_unlock(&lending->lock);
	if (!client->borrows)
		weft_hub_chase(&peer->transport->hub);
}

/* Under the lending's lock. It is out of its peer's map, or about to be. */
static void dismiss(struct client *client)
{
	struct weft_transport *transport = client->peer->transport;

	if (client->borrows)
		strike_off(client, true);
	transport->waiting_clients--;
	weft_list_remove(&client->node);
	weft_lock(&transport->space->lock);
	weft_list_remove(&client->unsent);
	weft_unlock(&transport->space->lock);
	free(client);
}

void weft_lending_forget_peer(struct weft_peer *peer)
{
	struct weft_map_slot *slot;

	if (!peer->busy->clients.count)
		return;
	weft_map_for_each(slot, &peer->busy->clients) {
		struct client *client = slot->value;
		struct weft_lending *lending = &client->region->lending;

		weft_lock(&lending->lock);
		dismiss(client);
		weft_unlock(&lending->lock);
	}
	weft_map_clear(&peer->busy->clients);
}

void weft_lending_close(struct weft_region *region, struct weft_transport *transport)
{
	struct weft_lending *lending = &region->lending;
	struct client *client, *next;

	weft_lock(&lending->lock);
	lending->closing = true;
	weft_list_for_each_safe(client, next, &lending->clients, node) {
		if (client->peer->transport != transport)
			continue;
		weft_map_remove(&client->peer->busy->clients, region->attr.key);
		dismiss(client);
	}
	weft_unlock(&lending->lock);
}

/* The peer has a record of its own, for its holding. NULL without memory. */
static struct client *enrol(struct weft_peer *peer, struct weft_region *region)
{
	struct client *client = weft_calloc(1, sizeof(*client));

	if (!client || weft_map_put(&peer->busy->clients, region->attr.key, client)) {
		free(client);
		return NULL;
	}
	client->peer = peer;
	client->region = region;
	weft_list_init(&client->unsent);
	peer->transport->waiting_clients++;
	weft_lock(&region->lending.lock);
	weft_list_add_tail(&region->lending.clients, &client->node);
	weft_unlock(&region->lending.lock);
	return client;
}

/* Counts one atomic that wants the loan, and lends once they have paid the price. */
static bool add_demand(struct weft_region *region, struct weft_transport *transport)
{
	struct weft_lending *lending = &region->lending;
	/* Until the memory is held, it may be the loopback that keeps the owner from polling. */
	bool away =
		transport->hub.standing_in && lending->price && weft_arbiter_is_held(&region->loan);
	uint32_t worth = away ? AWAY_WORTH : 1;
	uint32_t demand = load_relaxed(&lending->demand) + worth;

	if (demand < lending->price) {
		/* The atomic is about to be counted as work too. */
		store_relaxed(&lending->demand, demand + 1);
		return false;
	}
	store_relaxed(&lending->demand, 0);
	weft_region_lend(region, &transport->stats);
	if (!atomic_load(&region->loan.active)) {
		lending->price = (uint32_t)weft_max(lending->price, PRICE_MIN);
		return false;
	}
	/* This also calls off a recall that a stopped borrower has not answered. */
	lending->question = WEFT_ASKS_NOTHING;
	lending->worth = worth;
	store_relaxed(&lending->looped, 0);
	store_relaxed(&lending->patience, PATIENCE_MIN);
	return true;
}

static bool grant(struct client *client, bool wanted)
{
	struct weft_transport *transport = client->peer->transport;
	struct weft_region *region = client->region;
	struct weft_lending *lending = &region->lending;
	bool is_out, granted;

	weft_lock(&lending->lock);
	is_out = atomic_load(&region->loan.active) && lending->question != WEFT_ASKS_REPAYMENT;
	if (!client->borrows && (is_out || (wanted && add_demand(region, transport)))) {
		client->borrows = true;
		lending->borrowers++;
		transport->waiting_clients--;
	}
	/* Its repayment may be on its way, and would not cover a new loan. */
	granted = client->borrows && client->question != WEFT_ASKS_REPAYMENT;
	weft_unlock(&lending->lock);
	if (!granted)
		weft_hub_chase(&transport->hub);
	return granted;
}

enum weft_credit weft_lending_consider(struct weft_peer *peer, struct weft_region *region,
				       bool wanted)
{
	struct client *client = weft_map_get(&peer->busy->clients, region->attr.key);

	if (!client && (wanted ? weft_region_may_lend(region) : atomic_load(&region->loan.active)))
		client = enrol(peer, region);
	/* The key's former region may still be closing, and then withdraws this description too. */
	if (!client || client->region != region)
		return WEFT_NO_LOAN;
	return grant(client, wanted) ? WEFT_LOAN_GRANTED : WEFT_LOAN_LATER;
}

bool weft_lending_plead(struct weft_peer *peer, uint64_t key)
{
	struct client *client = weft_map_get(&peer->busy->clients, key);

	return client && !client->borrows && grant(client, true);
}
