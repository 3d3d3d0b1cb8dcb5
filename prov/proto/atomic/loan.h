/*
 * When a region is lent to the NIC, to whom, and when it is recalled. docs/atomics.md has the rules.
 *
 * Locking: a region's lending has a lock of its own, below any worker's and above the arbiter's.
 * Calls that take a peer or a worker expect its owner lock.
 */
#pragma once

#include <weft/base/list.h>
#include <weft/base/lock.h>
#include "arbiter.h"

struct weft_peer;
struct weft_region;
struct weft_worker;

/* What the owner has asked of a loan's borrowers, or of one. */
enum weft_loan_query {
	WEFT_ASKS_NOTHING,
	WEFT_ASKS_COUNT,
	WEFT_ASKS_RETURN,
};

/* Work is in elements through the loopback, and one NIC atomic is as good as worth of those. */
struct weft_loan_policy {
	/* While it is held: by how much the peers' single atomics lead all other work. */
	_Atomic uint32_t demand;
	/* While it is lent: work since the last count, and how much of it starts the next. */
	_Atomic uint32_t looped, patience;

	struct weft_lock lock;
	bool closing;
	enum weft_loan_query query;
	struct weft_list clients;
	uint32_t borrowers, unanswered;
	uint32_t threshold; /* the demand at which it is lent */
	uint32_t worth;
	uint32_t counted_work; /* what the count under way weighs the uses against */
	uint64_t uses, earned; /* NIC atomics: in that count, and in all since the last recall */
};

enum weft_loan_state {
	WEFT_NO_LOAN,
	WEFT_LOAN_LATER,
	WEFT_LOAN_GRANTED,
};

/* What an rkey may say of the loan. One that is not wanted is granted only if it is out. */
enum weft_loan_state weft_loan_consider(struct weft_peer *peer, struct weft_region *region,
					bool wanted);
/* A peer that was told to wait has sent an atomic that its NIC could do. True once it may. */
bool weft_loan_request(struct weft_peer *peer, uint64_t key);
/* Under the arbiter's lock: that many elements are passing the loopback. */
void weft_loan_looped(struct weft_loan *loan, size_t count);
/* Sends the query that are waiting. */
void weft_loan_tick(struct weft_worker *worker);
void weft_loan_return_arrived(struct weft_peer *peer, const void *message, size_t length);
/* Its queue pair is dead. */
void weft_loan_forget_peer(struct weft_peer *peer);
/* From the first such call on, only the unpinning ends the loan. */
void weft_loan_close(struct weft_region *region, struct weft_worker *worker);

/* Goes with each update by this side. A race only blurs the count. */
static inline void weft_loan_note_work(struct weft_loan_policy *policy, size_t size, size_t count)
{
	uint32_t demand = load_relaxed(&policy->demand);

	if (unlikely(demand) && size == sizeof(uint64_t))
		store_relaxed(&policy->demand, demand - (uint32_t)weft_min(demand, count));
}
