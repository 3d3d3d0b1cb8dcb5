/* A domain's counters, as docs/counters.md gives them out. */
#pragma once

#include "api/core/state.h"

/* A registered domain gets one FI_WEFT_STATS line: from weft_stats_report(), or else at exit. */
void weft_stats_report_register(struct weft_domain *domain);
void weft_stats_report(struct weft_domain *domain);
/* Writes the FI_WEFT_STATS line of each domain that this process has left open. */
void weft_stats_report_at_exit(void);

int weft_stats_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context);
