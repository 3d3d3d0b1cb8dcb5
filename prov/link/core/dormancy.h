/*
 * Leaving the further rails' links out of passes while they carry nothing, so that small messages do not
 * pay for their empty queues. A dormant link asks for an event at its next completion, which brings a tick.
 */
#pragma once

#include <weft/link/link_set.h>

/* For a link that has just been opened. */
void weft_dormancy_add(struct weft_link_set *set, struct weft_link *link);
/* Has the next pass look at the dormant links. It follows whatever may have taken their events. */
void weft_dormancy_look(struct weft_link_set *set);
