/* The calls that endpoints and contexts of every kind share: close, control, alias and cancel. */
#pragma once

#include "endpoint.h"

void weft_context_init(struct weft_context *context, struct weft_domain *domain, size_t fclass,
		       void *user_context);
void weft_ep_set_op_flags(struct weft_ep *ep, enum weft_side side, uint64_t flags);
