/* Completion counters. Any thread may read, change or wait on one. */
#pragma once

#include "api/core/domain.h"

struct weft_cntr {
	struct fid_cntr fid;
	struct weft_counter counter;
	_Atomic uint64_t errors_known; /* to the application */
	struct weft_domain *domain;
	atomic_size_t users;
	struct weft_list node; /* in the domain's domain_counters, under its lock */
};

int weft_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		   void *context);
/* NULL for any other object. */
struct weft_cntr *weft_cntr_of(struct fid *fid);

/*
 * For a counter that regions or deferred work count on, whichever endpoint they pass through: from
 * here on it progresses all of the domain's. The caller holds the domain's lock.
 */
int weft_cntr_progress_all(struct weft_cntr *cntr);
