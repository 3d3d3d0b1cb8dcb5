/* What the tests of neighbours share. They run on the shm link, whatever WEFT_TEST_LINK says. */
#pragma once

#include <stdlib.h>
#include "api/op.h"

#define WITH_MESSAGES .ep.caps = (FI_MSG | FI_RMA | FI_ATOMIC | FI_FENCE)

/* Polls until a word of the board has reached a value. */
void await_word(const _Atomic uint64_t *word, uint64_t value);
/* Has the region described, and checks whether this endpoint has mapped it as its first. */
void expect_mapped(struct rig_ep *ep, const struct rig_remote *to, bool mapped);

/* Each calls the function from a fault in the middle of weft's work. It must not return. */
void stall_inside_window(struct rig_ep *ep, const struct rig_remote *mapped, void (*stalled)(void));
void stall_holding_host_lock(struct rig *rig, void (*stalled)(void));
