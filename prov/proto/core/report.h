/*
 * Reporting a transmit operation to its CQ and counter. Each call uses up the entry that was
 * reserved.
 */
#pragma once

#include "error.h"
#include "peer.h"

void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_error error);
/* What a message to the user calls it. */
const char *weft_request_text(const struct weft_request *request);
/* The detail becomes the CQ's. */
void weft_request_fail(struct weft_ep_state *ep, const struct weft_request *request, int error,
		       char *detail, bool cancellable);
/* weft_report_success() for a request that gives an entry. */
void weft_report_entry(struct weft_ep_state *ep, enum weft_opcode opcode, void *context,
		       size_t length, uint64_t counter);

WEFT_INLINE struct weft_completion weft_success_of(enum weft_opcode opcode, void *context,
						   size_t length)
{
	return (struct weft_completion){
		.context = context,
		.flags = weft_opcode_flags(opcode),
		.length = length,
		.source = FI_ADDR_NOTAVAIL,
	};
}

/* Each branch ends in its only call, so the common one saves no registers. */
WEFT_INLINE void weft_report_success(struct weft_ep_state *ep, enum weft_opcode opcode,
				     uint64_t flags, void *context, size_t length, uint64_t counter)
{
	struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];
	enum weft_event event = weft_opcode_event(opcode);

	if (!weft_cq_wants(cq, flags)) {
		weft_cq_unreserve(cq);
		weft_count_event(ep, event, counter, false);
	} else if (likely(!counter && !ep->counters[event] && weft_cq_is_direct(cq))) {
		struct weft_completion completion = weft_success_of(opcode, context, length);

		weft_cq_push_directly(cq, &completion);
	} else {
		weft_report_entry(ep, opcode, context, length, counter);
	}
}
