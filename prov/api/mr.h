/* Memory regions. A region's descriptor is its struct weft_region. */
#pragma once

#include "api/core/compat.h"

extern struct fi_ops_mr weft_mr_ops;

/* A raw key is the key's own eight bytes. */
int weft_mr_map_raw(struct fi_mr_map_raw *map);
