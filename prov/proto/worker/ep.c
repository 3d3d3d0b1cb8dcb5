#include <stdio.h>
#include <weft/base/alloc.h>
#include <weft/base/clock.h>
#include "proto/core/error.h"
#include "proto/core/order.h"
#include "proto/rma/rkey_export.h"
#include "ep.h"

void weft_ep_state_init(struct weft_ep_state *ep, struct weft_worker *worker,
			const struct weft_ep_state_attr *attr)
{
	*ep = (struct weft_ep_state){ .worker = worker, .attr = *attr };
	for (enum weft_side side = 0; side < WEFT_SIDES; side++)
		weft_cq_producer_init(&ep->cqs[side], &worker->trimmer);
	weft_order_init(ep);
}

void weft_ep_begin_close(struct weft_ep_state *ep, const struct weft_rxq *own_rxq)
{
	ep->closing = true;
	weft_rxq_leave(ep);
	weft_cq_producer_unbind(&ep->cqs[WEFT_TX]);
	/* A shared context stays open, and its owner has to learn when a buffer is free again. */
	if (ep->rxq == own_rxq)
		weft_cq_producer_unbind(&ep->cqs[WEFT_RX]);
}

struct weft_rxq *weft_ep_rxq(struct weft_ep_state *ep)
{
	return ep->rxq;
}

void weft_ep_bind_cq(struct weft_ep_state *ep, enum weft_side side, struct weft_cq_ring *ring,
		     bool selective)
{
	weft_owner_enter(ep->worker->links.lock);
	weft_cq_producer_bind(&ep->cqs[side], ring, selective, &ep->worker->links.lock);
	weft_owner_exit(ep->worker->links.lock);
}

void weft_ep_bind_counter(struct weft_ep_state *ep, enum weft_event event,
			  struct weft_counter *counter)
{
	weft_owner_enter(ep->worker->links.lock);
	ep->counters[event] = counter;
	if (counter && (event == WEFT_EVENT_REMOTE_READ || event == WEFT_EVENT_REMOTE_WRITE))
		weft_rkey_revoke_all(ep, WEFT_NOW_COUNTED);
	weft_owner_exit(ep->worker->links.lock);
}

static bool has_told_peers(struct weft_ep_state *ep)
{
	bool told;

	weft_owner_enter(ep->worker->links.lock);
	told = weft_revoke_all_is_known(ep);
	if (!told)
		weft_progress_poll_locked(&ep->worker->links);
	weft_owner_exit(ep->worker->links.lock);
	return told;
}

int weft_ep_await_counting(struct weft_ep_state *ep)
{
	uint64_t deadline = weft_revoke_deadline(ep->worker->md);
	unsigned int rounds = 0;

	while (!has_told_peers(ep)) {
		if (weft_now() >= deadline)
			return -FI_EBUSY;
		weft_back_off(&rounds);
	}
	return 0;
}

void weft_ep_set_caps(struct weft_ep_state *ep, uint64_t caps)
{
	weft_owner_enter(ep->worker->links.lock);
	/* Rkeys that allow too little would keep their holders on messages. */
	if ((ep->attr.caps ^ caps) & (FI_RMA | FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_WRITE))
		weft_rkey_revoke_all(ep, 0);
	ep->attr.caps = caps;
	weft_owner_exit(ep->worker->links.lock);
}

int weft_ep_reserve_entry(struct weft_ep_state *ep, enum weft_side side)
{
	bool reserved;

	weft_outsider_enter(ep->worker->links.lock);
	reserved = weft_cq_reserve(&ep->cqs[side]);
	weft_outsider_exit(ep->worker->links.lock);
	return reserved ? 0 : -FI_ENOMEM;
}

void weft_ep_unreserve_entry(struct weft_ep_state *ep, enum weft_side side)
{
	weft_outsider_enter(ep->worker->links.lock);
	weft_cq_unreserve(&ep->cqs[side]);
	weft_outsider_exit(ep->worker->links.lock);
}

static const char *why_not_started(enum weft_side side, int error)
{
	return side == WEFT_TX && error == FI_EINVAL ? "its address is not in the address vector" :
						       fi_strerror(error);
}

/* No peer has had a part in it yet. */
static char *explain(enum weft_side side, int error)
{
	char *detail = !error || error == FI_ECANCELED ? NULL : weft_malloc(WEFT_DETAIL_MAX);

	if (detail)
		snprintf(detail, WEFT_DETAIL_MAX, "the triggered operation could not start: %s",
			 why_not_started(side, error));
	return detail;
}

void weft_ep_report_error(struct weft_ep_state *ep, enum weft_side side, void *context,
			  uint64_t flags, int error)
{
	struct weft_completion completion = {
		.context = context,
		.flags = flags,
		.source = FI_ADDR_NOTAVAIL,
		.error = error,
		.detail = explain(side, error),
	};

	weft_outsider_enter(ep->worker->links.lock);
	if (!ep->closing && !weft_error_is_carried(&ep->cqs[side], context))
		weft_error_say("a triggered operation", NULL,
			       (struct weft_error){ error, why_not_started(side, error) });
	weft_cq_push(&ep->cqs[side], &completion);
	weft_outsider_exit(ep->worker->links.lock);
}
