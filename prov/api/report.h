/* A domain's counters, as docs/counters.md gives them out. */
#pragma once

#include "api/domain.h"

/* From here on the domain is reported once: by the next call, or at exit. */
void weft_report_enroll(struct weft_domain *domain);
void weft_report_now(struct weft_domain *domain);
/* Writes the FI_WEFT_STATS line of each domain that this process has left open. */
void weft_report_at_exit(void);

int weft_report_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			 void *context);
