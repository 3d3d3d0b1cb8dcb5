/* Driving the protocol: arrivals, timers, and the service thread's part in them. */
#pragma once

#include "ud.h"

extern const struct ud_events weft_ud_events;
unsigned int weft_ud_progress(struct weft_link *base);
/* Also ends every call that may have given the engine something to send, or a timer. */
unsigned int weft_ud_flush(struct weft_link *base);
void weft_ud_arm(struct weft_link *base, bool urgent_only);
void weft_ud_tick(struct weft_link *base);
/* Resets a queue pair that has failed, if that is due. Returns whether it works now. */
bool weft_ud_recover(struct ud_link *link);
