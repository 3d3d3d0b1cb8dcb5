/* Completion queues. Any thread may read one. */
#pragma once

#include <weft/proto/cq_ring.h>
#include "api/core/state.h"

struct weft_cq {
	struct fid_cq fid;
	size_t entry_size;
	atomic_uint reads_served;      /* without progress; only roughly counted */
	_Atomic uint64_t signals_seen; /* by a blocking read */
	struct weft_cq_ring ring;

	struct weft_domain *domain;
	atomic_size_t users;
	char err_data[WEFT_DETAIL_MAX]; /* for a caller that brings no buffer */
};

int weft_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
		 void *context);

static inline struct weft_cq *weft_cq_of(struct fid *fid)
{
	return weft_fid_as(fid, FI_CLASS_CQ);
}
