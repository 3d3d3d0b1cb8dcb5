/* Reporting a receive to its CQ and counter. */
#pragma once

#include "proto/core/error.h"
#include "rxq.h"

/* A receive that has ended, on its way into the queue and the counter. */
struct weft_recv_end {
	struct weft_ep_state *ep;
	const struct weft_peer *peer; /* or NULL */
	const struct weft_name *name;
	uint64_t source;
	uint64_t flags; /* the request's */
	uint64_t counter;
	struct weft_recv *multi;
	struct weft_error error;
	struct weft_completion completion;
};

/* Uses up the entry that was reserved, and a second one for a part of a multi-receive buffer. */
void weft_recv_report(struct weft_recv_end *end);
/* The entry of a peek, which was reserved. */
void weft_recv_report_peek(const struct weft_arrival *arrival, void *context);
/* For a request that has met no message. The peer may be NULL. -FI_ENOCQ or -FI_ENOMEM. */
int weft_recv_report_error(struct weft_rxq *rxq, const struct weft_recv_request *request,
			   const struct weft_peer *peer, struct weft_error error, bool cancellable);
/* Ends a posted receive that has no gets in the same way. False if memory has run out. */
bool weft_recv_fail(struct weft_recv *receive, const struct weft_peer *peer,
		    struct weft_error error, bool cancellable);
/* For an entry that concerns no message: the first endpoint with a CQ, else any, else NULL. */
struct weft_ep_state *weft_rxq_reporter(struct weft_rxq *rxq);

/* The entry of a message of which that many bytes are in the buffers, if there are any. */
WEFT_INLINE struct weft_completion weft_recv_entry(const struct weft_eager *eager, void *context,
						   const struct weft_buffers *buffers,
						   size_t length)
{
	bool tagged = eager->hdr.flags & WEFT_IS_TAGGED;

	/* With every field named, the compiler does not clear it first. */
	return (struct weft_completion){
		.context = context,
		.flags = FI_RECV | (tagged ? FI_TAGGED : FI_MSG) |
			 (eager->hdr.flags & WEFT_HAS_DATA ? FI_REMOTE_CQ_DATA : 0),
		.length = length,
		.buffer = buffers && buffers->count ? buffers->iov->iov_base : NULL,
		.data = eager->data,
		.tag = tagged ? eager->tag : 0,
		.source = FI_ADDR_NOTAVAIL,
		.error = 0,
		.cancellable = false,
		.lost = 0,
		.detail = NULL,
	};
}
