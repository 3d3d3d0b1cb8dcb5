/*
 * A channel on tcp that has not reached its peer by name is on a detour. The side that called keeps
 * trying the name, and a fast path if the detour is slow, and reconnects when one works.
 */
#pragma once

#include "state.h"

/* Without memory the channel stays where it is. */
void weft_detour_begin(struct weft_ip *ip, struct weft_channel *channel, bool slow);
/* The channel has a new connection, of whatever kind. */
void weft_detour_end(struct weft_ip *ip, struct weft_channel *channel);
void weft_detour_forget(struct weft_ip *ip, struct weft_channel *channel);
void weft_detours_run_timers(struct weft_ip *ip);
