/*
 * What a channel remembers when it has had to leave its pair of rails, for another pair or for tcp. Its
 * own pair rests, and then the side that led it away tries that pair from time to time. The rest is
 * twice as long after each failure, until the pair has worked for a while.
 */
#pragma once

#include "state.h"

/* Whether a channel on a verbs link has anywhere else to go, with those links. */
bool weft_failover_has_way(const struct weft_link_set *set, unsigned int links);
/* Counts and says any change of route, from the channel's last to that of its new connection. */
void weft_failover_note(struct weft_channel *channel, const struct weft_change *change);
/* For a channel that is about to be freed. */
void weft_failover_forget(struct weft_channel *channel);
/* Those ports have gone down or come up, so their rests begin again. */
void weft_failover_ports_changed(struct weft_link_set *set, unsigned int rails);

typedef void weft_trial_start(struct weft_channel *channel, enum weft_link_kind kind,
			      struct weft_pair pair);

/* For each tick: starts the trials that are due. */
void weft_failover_tick(struct weft_link_set *set, weft_trial_start *start);

static inline bool weft_is_verbs(unsigned int kind)
{
	return kind < WEFT_LINK_KINDS && WEFT_LINK_BIT(kind) & WEFT_VERBS_LINKS;
}
