/* Which latch guards a region's shared pages. */
#pragma once

#include "proto/mem/region.h"

/* For an access to that range of it. Slow the first time, and always for a sparse region. */
WEFT_COLD uint32_t weft_region_latch(struct weft_region *region, const struct iovec *range);
