/*
 * When a region is lent to the NIC, to whom, and when it is recalled. docs/atomics.md has the rules.
 *
 * Locking: a region's lending has a lock of its own, below any transport's and above the arbiter's.
 * Calls that take a peer or a transport expect its owner lock.
 */
#pragma once

#include <weft/base/list.h>
#include <weft/base/lock.h>
#include "arbiter.h"

struct weft_peer;
struct weft_region;
struct weft_transport;

/* What the owner has asked of a loan's borrowers, or of one. */
enum weft_question {
	WEFT_ASKS_NOTHING,
	WEFT_ASKS_COUNT,
	WEFT_ASKS_REPAYMENT,
};

/* Work is in elements through the loopback, and one NIC atomic is as good as worth of those. */
struct weft_lending {
	/* While it is held: by how much the peers' single atomics lead all other work. */
	_Atomic uint32_t demand;
	/* While it is lent: work since the last count, and how much of it starts the next. */
	_Atomic uint32_t looped, patience;

	struct weft_lock lock;
	bool closing;
	enum weft_question question;
	struct weft_list clients;
	uint32_t borrowers, unanswered;
	uint32_t price; /* the demand at which it is lent */
	uint32_t worth;
	uint32_t counted_work; /* what the count under way weighs the uses against */
	uint64_t uses, earned; /* NIC atomics: in that count, and in all since the last recall */
};

enum weft_credit {
	WEFT_NO_LOAN,
	WEFT_LOAN_LATER,
	WEFT_LOAN_GRANTED,
};

/* What a description may say of the loan. One that is not wanted is granted only if it is out. */
enum weft_credit weft_lending_consider(struct weft_peer *peer, struct weft_region *region,
				       bool wanted);
/* A peer that was told to wait has sent an atomic that its NIC could do. True once it may. */
bool weft_lending_plead(struct weft_peer *peer, uint64_t key);
/* Under the arbiter's lock: that many elements are passing the loopback. */
void weft_lending_looped(struct weft_loan *loan, size_t count);
/* Sends the questions that are waiting. */
void weft_lending_tick(struct weft_transport *transport);
void weft_repay_arrived(struct weft_peer *peer, const void *message, size_t length);
/* Its queue pair is dead. */
void weft_lending_forget_peer(struct weft_peer *peer);
/* From the first such call on, only the unpinning ends the loan. */
void weft_lending_close(struct weft_region *region, struct weft_transport *transport);

/* Goes with each update by this side. A race only blurs the count. */
static inline void weft_lending_note_work(struct weft_lending *lending, size_t size, size_t count)
{
	uint32_t demand = load_relaxed(&lending->demand);

	if (unlikely(demand) && size == sizeof(uint64_t))
		store_relaxed(&lending->demand, demand - (uint32_t)weft_min(demand, count));
}
