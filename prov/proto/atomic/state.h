/* What atomics keep in the structures of core/ and mem/. Only this folder names these fields. */
#pragma once

#include <weft/base/list.h>
#include <weft/base/lock.h>
#include <weft/base/map.h>
#include <weft/link/nic.h>

struct weft_atomic_worker {
	/* For borrowers, and not sent yet. The memory domain's lock guards the list. */
	struct weft_list queries;
	atomic_bool has_queries;
	uint32_t last_epoch;
	size_t waiting_clients; /* their atomics would not need this side if they had the loan */
};

struct weft_atomic_active {
	struct weft_map clients; /* the loans that it has or waits for, by key */
};

/* What the arbiter knows of a region. */
struct weft_loan {
	struct weft_nic *nic; /* that it is lent to, or was last */
	struct weft_pin *pin;
	atomic_bool active;
	bool fixed;	      /* other processes lend it too; it is suspended unless it is active */
	bool coherent;	      /* the CPU's atomic instructions serve in place of the loopback */
	uintptr_t start, end; /* the whole words of the pin */
};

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

struct weft_atomic_region {
	struct weft_loan loan;
	struct weft_loan_policy policy;
	atomic_bool loan_considered; /* under FI_WEFT_ATOMICS=nic, for shared memory */
	_Atomic uint32_t latch;	     /* of shared memory, once it has been needed */
};
