/* fi_trigger(3): operations with FI_TRIGGER, and deferred work. Both are checked and copied at once. */
#pragma once

#include "context.h"

/* The threshold is that of ep->work, or else in the request's context. */
WEFT_COLD int weft_defer_request(const struct weft_ep *ep, const struct weft_request *request);
WEFT_COLD int weft_defer_receive(const struct weft_ep *ep, const struct weft_recv_request *request);

/* True if one had not fired yet; it gives an FI_ECANCELED entry. */
bool weft_deferred_cancel(struct weft_context *context, void *user_context);
/* Forgets all that wait to be posted to a context. */
void weft_deferred_drop(struct weft_context *context);

int weft_work_queue(struct weft_domain *domain, const struct fi_deferred_work *work);
/* -FI_ENOENT if it has fired. */
int weft_work_cancel(struct weft_domain *domain, const struct fi_deferred_work *work);
/* Cancels all work, or what waits for the same counter as the work given. */
int weft_work_flush(struct weft_domain *domain, const struct fi_deferred_work *work);
