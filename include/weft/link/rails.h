/*
 * The verbs ports that a domain may use. The first is its own. The others are opened when a link
 * first needs them, and stay open. docs/rails.md has the rules.
 *
 * Ownership: the memory domain's, and closed after its link sets.
 * Locking: any thread may call these.
 */
#pragma once

#include <pthread.h>
#include <weft/link/nic.h>

#define WEFT_RAILS_MAX 8
#define WEFT_HOME_RAIL 0

/* A rail of this side and one of the peer's. Each domain has its own numbers for its rails. */
struct weft_pair {
	uint8_t local, remote;
};

#define WEFT_HOME_PAIR ((struct weft_pair){ WEFT_HOME_RAIL, WEFT_HOME_RAIL })
#define WEFT_PAIR_BIT(pair) (UINT64_C(1) << ((pair).local * WEFT_RAILS_MAX + (pair).remote))

_Static_assert(WEFT_RAILS_MAX == 8, "a set of pairs is one word");

struct weft_rail {
	struct weft_resource resource;
	bool stripes;			/* it is used for speed, and not only to survive */
	const char *reason;		/* why, or why not; a constant */
	_Atomic(struct weft_nic *) nic; /* NULL until it is opened */
};

/* Comes once for each rail, before anybody else sees its NIC. An error leaves the rail closed. */
typedef int weft_rail_opened_fn(void *owner, unsigned int rail, struct weft_nic *nic);

struct weft_rails {
	unsigned int count; /* 0 without a port that works */
	struct weft_rail *rail;
	const struct weft_settings *settings;
	weft_rail_opened_fn *opened;
	void *owner;
	pthread_mutex_t mutex; /* orders the openings */
};

/*
 * The rails of a domain on one of those resources, best first. Returns their number, which is 0 if
 * that resource is no verbs port.
 */
unsigned int weft_rails_choose(const struct weft_resource *resources, size_t count, size_t own,
			       struct weft_rail rails[WEFT_RAILS_MAX]);

/*
 * Copies the chosen rails and opens the first. The settings outlive them. After a failure there are no
 * rails, and the close is harmless.
 */
int weft_rails_open(struct weft_rails *rails, const struct weft_rail *chosen, unsigned int count,
		    const struct weft_settings *settings, weft_rail_opened_fn *opened, void *owner);
void weft_rails_close(struct weft_rails *rails);
/* Opens it if need be, which is too slow for a holder of a worker's lock. */
int weft_rail_open(struct weft_rails *rails, unsigned int rail, struct weft_nic **nic);
/* Whether it may carry pieces now. It may not while another domain of this process is on its port. */
bool weft_rail_stripes(const struct weft_rails *rails, unsigned int rail);

/* NULL while it is not open, or if there is no such rail. */
static inline struct weft_nic *weft_rail_nic(const struct weft_rails *rails, unsigned int rail)
{
	return rail < rails->count ? atomic_load(&rails->rail[rail].nic) : NULL;
}

/* The set of pairs that have either of its rails. */
static inline uint64_t weft_pairs_sharing(struct weft_pair pair)
{
	const uint64_t first_local = (1U << WEFT_RAILS_MAX) - 1;

	return first_local << pair.local * WEFT_RAILS_MAX | UINT64_MAX / first_local << pair.remote;
}

static inline bool weft_pair_equals(struct weft_pair a, struct weft_pair b)
{
	return a.local == b.local && a.remote == b.remote;
}
