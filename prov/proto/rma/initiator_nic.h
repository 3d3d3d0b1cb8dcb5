/* What the general path and the express one share in handing an access to the NIC. */
#pragma once

#include "rkey_export.h"

static inline uint64_t weft_iova_of(const struct weft_remote_mr *mr, const struct weft_range *range)
{
	return mr->iova + (range->address - mr->origin);
}

/* For the last offload of a write or plain atomic. A counter promises delivery, whatever the flags say. */
static inline unsigned int weft_modify_flags(const struct weft_ep_state *ep, uint64_t flags,
					     bool counted)
{
	if (counted || flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE))
		return WEFT_SIGNALED | WEFT_REMOTE_FLUSH;
	return weft_cq_wants(&ep->cqs[WEFT_TX], flags) ? WEFT_SIGNALED : 0;
}
