/* For tests of neighbours: holding a process in the middle of an access to shared memory. */
#pragma once

#include "rig.h"

#define WITH_MESSAGES .ep.caps = (FI_MSG | FI_RMA | FI_ATOMIC | FI_FENCE)

#define SOME_USER 60001

/* Polls for a while, in which nothing may complete. */
void expect_no_entry(struct rig_ep *ep);
/* Fetches the region's rkey, and checks whether this endpoint has mapped it as its first. */
void expect_mapped(struct rig_ep *ep, const struct rig_remote *to, bool mapped);

/* The first access that the protection forbids calls the function, and then goes on. */
void set_trap(void *page, int protection, void (*stalled)(void));
/* Each calls the function from a fault in the middle of weft's work. If it returns, that goes on. */
void stall_inside_window(struct rig_ep *ep, const struct rig_remote *mapped, void (*stalled)(void));
void stall_holding_latch(struct rig *rig, void (*stalled)(void));
/* The byte of a flag that is up in this network namespace, or 0. */
off_t held_latch(void);
