/*
 * Choosing the pair of rails for a connection. Each side lists its rails in the handshake, the client
 * guesses which two reach each other, and the link's probes decide. The process remembers that by
 * the two GIDs, so a host's further endpoints cost no further time-outs.
 */
#pragma once

#include "link/listener/cm_io.h"

struct weft_link_set;

/* The client's, for one handshake. It starts as zeros. */
struct weft_pairing {
	/* These two are sets of WEFT_PAIR_BIT(). Pairs that share a rail with one of them come later. */
	uint64_t barred; /* by the caller */
	uint64_t tried;	 /* on the link that is on offer */
	uint64_t taken;	 /* 0 unless it is for a lane, whose rails must stripe and be free */
	bool knows_theirs;
	struct weft_cm_rails theirs;
};

void weft_pairing_describe(const struct weft_link_set *set, struct weft_cm_rails *rails);
void weft_pairing_learn(struct weft_pairing *pairing, const struct weft_cm_rails *theirs);

/* Whether the two sides may find a pair for a lane. */
bool weft_pairing_may_stripe(const struct weft_cm_rails *ours, const struct weft_cm_rails *theirs);
bool weft_pairing_has_free_rail(const struct weft_link_set *set, uint64_t taken);

/* The best pair that is left, or false. It needs the peer's rails. */
bool weft_pairing_next(const struct weft_link_set *set, const struct weft_pairing *pairing,
		       struct weft_pair *pair);
/* Whether the kernel has no route for that pair, and has one for another. */
bool weft_pairing_lacks_route(const struct weft_link_set *set, const struct weft_pairing *pairing,
			      struct weft_pair pair);
/* Whether that pair's probes have lately failed, and those of one that is left have passed. */
bool weft_pairing_knows_better(const struct weft_link_set *set, const struct weft_pairing *pairing,
			       struct weft_pair pair);
/* These two are about an address to which the home pair does not lead, though another does. */
void weft_pairing_note_host(const struct weft_link_set *set, const struct weft_pairing *pairing,
			    const struct weft_name *name);
bool weft_pairing_is_wary(const struct weft_link_set *set, const struct weft_name *name);
/* Remembers whether a packet has crossed. */
void weft_pairing_note(const struct weft_link_set *set, const struct weft_pairing *pairing,
		       struct weft_pair pair, bool works);
