/* What becomes of a link set's channels when a verbs port goes down, comes back or changes its address. */
#pragma once

#include "state.h"

/* For each tick. */
void weft_port_events_tick(struct weft_link_set *set);
