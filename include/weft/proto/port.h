/*
 * An endpoint's place on a transport: its attributes, its inbox, and the queues and counters that
 * hear of its operations. Every peer belongs to one.
 *
 * Locking: these take the transport's owner lock.
 */
#pragma once

#include <weft/base/compiler.h>
#include <weft/proto/request.h>

struct weft_counter;
struct weft_inbox;
struct weft_port;
struct weft_queue;
struct weft_triggers;

struct weft_port_attr {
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
 * attaches the transport to the queue's or counter's wait.
 */
void weft_port_bind_queue(struct weft_port *port, enum weft_side side, struct weft_queue *queue,
			  bool selective);
void weft_port_bind_counter(struct weft_port *port, enum weft_event event,
			    struct weft_counter *counter);
/* After a counter is bound for remote accesses. -FI_EBUSY if it might miss a peer's. */
int weft_port_await_counting(struct weft_port *port);
void weft_port_set_caps(struct weft_port *port, uint64_t caps);
/* Its own, or the shared one; usable before the start. */
struct weft_inbox *weft_port_inbox(struct weft_port *port);

/*
 * 0, -FI_EAGAIN, -FI_ENOMEM, -FI_EINVAL for an address that is not in the directory, -FI_ENOSPC past
 * WEFT_OFFERS_MAX, or -FI_ENOTCONN for a connected endpoint's port without its peer.
 */
int weft_port_post(struct weft_port *port, const struct weft_request *request);

/*
 * Comes before the end of one side, or of the whole: has neighbours leave its buffers, or all of its
 * memory, for good. -FI_EBUSY if one is still inside after the timeout. It works on either way.
 */
int weft_port_vacate(struct weft_port *port, bool whole);

/* The operation with that context ends with FI_ECANCELED, unless it has gone too far. */
void weft_port_cancel(struct weft_port *port, void *context);
size_t weft_port_room(struct weft_port *port);
/* Keeps room for one report, which may be needed when memory has run out. A report uses it up. */
int weft_port_claim(struct weft_port *port, enum weft_side side);
void weft_port_unclaim(struct weft_port *port, enum weft_side side);
/*
 * An error entry, with a positive error, for a triggered operation that was cancelled or could not
 * be posted. It counts nothing: the caller does.
 */
void weft_port_report(struct weft_port *port, enum weft_side side, void *context, uint64_t flags,
		      int error);

static inline enum weft_event weft_verb_event(enum weft_verb verb)
{
	static const uint8_t events[WEFT_VERBS] = {
		[WEFT_WRITE] = WEFT_EVENT_WRITE,	 [WEFT_READ] = WEFT_EVENT_READ,
		[WEFT_ATOMIC] = WEFT_EVENT_WRITE,	 [WEFT_FETCH_ATOMIC] = WEFT_EVENT_READ,
		[WEFT_COMPARE_ATOMIC] = WEFT_EVENT_READ, [WEFT_SEND] = WEFT_EVENT_SEND,
		[WEFT_SEND_TAGGED] = WEFT_EVENT_SEND,
	};

	return events[verb];
}
