/* Completion counters. Any thread may read, change or wait on one. */
#pragma once

#include "api/core/state.h"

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

/*
 * From here on, reading the counter progresses all of the domain's endpoints. Regions and deferred
 * work need that, since they count through any of them. The caller holds the domain's lock.
 */
int weft_cntr_progress_all(struct weft_cntr *cntr);

static inline struct weft_cntr *weft_cntr_of(struct fid *fid)
{
	return weft_fid_as(fid, FI_CLASS_CNTR);
}
