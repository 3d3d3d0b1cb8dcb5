/* A domain's counters, as docs/counters.md gives them out. */
#pragma once

#include "api/core/state.h"

int weft_stats_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context);
