/*
 * Pinning a region on a further rail, which is put off until a transfer wants it there. A large region
 * takes seconds, so a thread does it, and nobody but the region's close waits for that.
 *
 * Locking: the memory domain's leaf lock.
 */
#pragma once

#include "region.h"

/* Asks for the pin unless that has been done. Returns whether it is still to come. */
bool weft_region_want_pin(struct weft_region *region, unsigned int rail);
/* For a region that no worker uses any more. On return it gets no further pin. */
void weft_late_pins_cancel(struct weft_region *region);
/* Every region has been closed. */
void weft_late_pins_close(struct weft_mem_domain *md);
