/*
 * An endpoint's place on a worker: its attributes, its receive queue, and the queues and counters that
 * hear of its operations. Every peer belongs to one.
 *
 * Locking: these take the worker's owner lock.
 */
#pragma once

#include <weft/base/compiler.h>
#include <weft/proto/request.h>

struct weft_counter;
struct weft_rxq;
struct weft_ep_state;
struct weft_cq_ring;
struct weft_triggers;

struct weft_ep_state_attr {
	uint64_t caps;	/* the endpoint's; those of its receiving side matter */
	uint64_t order; /* tx_attr->msg_order */
	size_t tx_size;
	struct weft_triggers *triggers; /* they know the counters that deferred work names */
};

enum weft_side {
	WEFT_TX,
	WEFT_RX,
	WEFT_SIDES,
};

enum weft_event {
	WEFT_EVENT_SEND,
	WEFT_EVENT_RECV,
	WEFT_EVENT_READ,
	WEFT_EVENT_WRITE,
	WEFT_EVENT_REMOTE_READ,
	WEFT_EVENT_REMOTE_WRITE,
	WEFT_EVENTS,
};

/*
 * Before or after the start. Binding NULL unbinds: the old one is not touched again. The caller
 * attaches the worker to the queue's or counter's wait.
 */
void weft_ep_bind_cq(struct weft_ep_state *ep, enum weft_side side, struct weft_cq_ring *ring,
		     bool selective);
void weft_ep_bind_counter(struct weft_ep_state *ep, enum weft_event event,
			  struct weft_counter *counter);
/* After a counter is bound for remote accesses. -FI_EBUSY if it might miss a peer's. */
int weft_ep_await_counting(struct weft_ep_state *ep);
void weft_ep_set_caps(struct weft_ep_state *ep, uint64_t caps);
/* Its own, or the shared one; usable before the start. */
struct weft_rxq *weft_ep_rxq(struct weft_ep_state *ep);

/*
 * 0, -FI_EAGAIN, -FI_ENOMEM, -FI_EINVAL for an address that is not in the AV table, -FI_ENOSPC past
 * WEFT_RNDV_SENDS_MAX, or -FI_ENOTCONN for a connected endpoint without its peer.
 */
int weft_ep_post(struct weft_ep_state *ep, const struct weft_request *request);
/* The same from any thread, for a trigger that fires. */
int weft_ep_post_triggered(struct weft_ep_state *ep, const struct weft_request *request);

/*
 * Comes before the end of one side, or of the whole: has neighbours leave its buffers, or all of its
 * memory, for good. -FI_EBUSY if one is still inside after the timeout. It works on either way.
 */
int weft_ep_quiesce(struct weft_ep_state *ep, bool whole);

/* The operation with that context ends with FI_ECANCELED, unless it has gone too far. May give -FI_ENOMEM. */
int weft_ep_cancel(struct weft_ep_state *ep, void *context);
/* Keeps room for one report, which may be needed when memory has run out. A report uses it up. */
int weft_ep_reserve_entry(struct weft_ep_state *ep, enum weft_side side);
void weft_ep_unreserve_entry(struct weft_ep_state *ep, enum weft_side side);
/*
 * An error entry, with a positive error, for a triggered operation that was cancelled or could not
 * be posted. It counts nothing: the caller does.
 */
void weft_ep_report_error(struct weft_ep_state *ep, enum weft_side side, void *context,
			  uint64_t flags, int error);

static inline enum weft_event weft_opcode_event(enum weft_opcode opcode)
{
	static const uint8_t events[WEFT_OPCODES] = {
		[WEFT_OP_WRITE] = WEFT_EVENT_WRITE,  [WEFT_OP_READ] = WEFT_EVENT_READ,
		[WEFT_OP_ATOMIC] = WEFT_EVENT_WRITE, [WEFT_OP_FETCH] = WEFT_EVENT_READ,
		[WEFT_OP_COMPARE] = WEFT_EVENT_READ, [WEFT_OP_SEND] = WEFT_EVENT_SEND,
		[WEFT_OP_TSEND] = WEFT_EVENT_SEND,
	};

	return events[opcode];
}
