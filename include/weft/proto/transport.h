/*
 * One lane of an endpoint: its connections, and the operations that go out and come in on them.
 *
 * Ownership: the endpoint's. What is bound to it stays open until it has closed.
 * Locking: one owner lock, which all of these take. Open, start and close race with no other call
 * on the same transport.
 */
#pragma once

#include <weft/link/listener.h>
#include <weft/proto/request.h>

struct weft_counter;
struct weft_directory;
struct weft_queue;
struct weft_space;
struct weft_transport;

struct weft_transport_attr {
	uint64_t caps;	/* the endpoint's; FI_RMA_EVENT, FI_SOURCE and FI_SOURCE_ERR matter */
	uint64_t order; /* tx_attr->msg_order */
	size_t tx_size;
	bool background; /* FI_PROGRESS_AUTO */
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

int weft_transport_open(struct weft_space *space, const struct weft_transport_attr *attr,
			struct weft_transport **opened);
/* For peers that it meets from now on. */
void weft_transport_permit_shared_memory(struct weft_transport *transport, bool permitted);
/* From here on it posts, and peers reach it. */
int weft_transport_start(struct weft_transport *transport, struct weft_listener *listener,
			 unsigned int lane, struct weft_directory *directory);
/*
 * Detach it from every wait first. Nothing completes any more; it lingers, for a bounded time,
 * until what it accepted has left.
 */
void weft_transport_close(struct weft_transport *transport);

/*
 * For a lane whose other side stays open, once this side's queue and counters are unbound: on return
 * none of its buffers is touched again. What is under way gets a bounded time to finish, and then
 * costs its connection.
 */
void weft_transport_end_side(struct weft_transport *transport, enum weft_side side);

/*
 * Before or after the start. Binding NULL unbinds: the old one is not touched again. The caller
 * attaches the transport to the queue's or counter's wait.
 */
void weft_transport_bind_queue(struct weft_transport *transport, enum weft_side side,
			       struct weft_queue *queue, bool selective);
void weft_transport_bind_counter(struct weft_transport *transport, enum weft_event event,
				 struct weft_counter *counter);

/* 0, -FI_EAGAIN, -FI_ENOMEM, or -FI_EINVAL for an address that is not in the directory. */
int weft_transport_post(struct weft_transport *transport, const struct weft_request *request);
size_t weft_transport_room(struct weft_transport *transport);
/* Keeps room for one report, which may be needed when memory has run out. A report uses it up. */
int weft_transport_claim(struct weft_transport *transport, enum weft_side side);
void weft_transport_unclaim(struct weft_transport *transport, enum weft_side side);
/*
 * An error entry, with a positive error, for a triggered operation that was cancelled or could not
 * be posted. It counts nothing: the caller does.
 */
void weft_transport_report(struct weft_transport *transport, enum weft_side side, void *context,
			   uint64_t flags, int error);

/* Moves what can be moved, unless another thread is at it. */
void weft_transport_progress(struct weft_transport *transport);
/* After an arm that gave 0, the descriptor is readable when there is work. Else -FI_EAGAIN. */
int weft_transport_arm(struct weft_transport *transport);
int weft_transport_fd(const struct weft_transport *transport);
