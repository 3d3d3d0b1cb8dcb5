/* fi_ep_bind and fi_enable: what comes between opening a context and posting to it. */
#pragma once

#include "endpoint.h"

int weft_context_bind(struct fid *fid, struct fid *other, uint64_t flags);
/* The caller holds the domain's lock. Harmless on one that is enabled. */
int weft_context_enable(struct weft_context *context);
