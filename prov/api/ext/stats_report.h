/*
 * FI_WEFT_STATS. A domain has one line there, which is final after weft_stats_report() or at exit.
 * Until then a thread keeps it current, so that it outlasts any signal.
 */
#pragma once

#include "api/core/state.h"

/* Fails only for want of memory. */
int weft_stats_report_register(struct weft_domain *domain);
void weft_stats_report(struct weft_domain *domain);
/* For each domain that this process has left open. */
void weft_stats_report_at_exit(void);
