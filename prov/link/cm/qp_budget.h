/* Who gets the queue pairs, when there are more peers than the cap allows. */
#pragma once

#include "link/core/link_impl.h"

/* A channel is judged idle, or busy, by its traffic during this time. */
#define WEFT_WATCH_TIME (200 * WEFT_MILLISECOND)

/* The cap is void where no other link could take the peers that are past it. */
bool weft_share_has_room(const struct weft_link_set *set);
/* Since its traffic was last noted. */
bool weft_share_is_idle(struct weft_channel *channel);
/* Starts a move, if a busy channel wants a queue pair and one is free or idle. */
void weft_share_review(struct weft_link_set *set);
/* A move has succeeded, so the next need not wait. */
void weft_share_moved(struct weft_link_set *set);
