/*
 * One lane of an endpoint: its connections, and the operations that go out and come in on them.
 *
 * Ownership: the endpoint's. What is bound to it stays open until it has closed.
 * Locking: one owner lock, which all of these take. Open, start and close race with no other call
 * on the same transport.
 */
#pragma once

#include <weft/link/listener.h>
#include <weft/proto/port.h>

struct weft_directory;
struct weft_space;
struct weft_transport;

struct weft_transport_attr {
	struct weft_port_attr port;
	bool background; /* FI_PROGRESS_AUTO */
};

int weft_transport_open(struct weft_space *space, const struct weft_transport_attr *attr,
			struct weft_transport **opened);
/* The one that all its peers share. */
struct weft_port *weft_transport_port(struct weft_transport *transport);
/* For peers that it meets from now on. */
void weft_transport_permit_shared_memory(struct weft_transport *transport, bool permitted);
/* From here on it posts, and peers reach it. A shared one has no directory. */
int weft_transport_start(struct weft_transport *transport, struct weft_listener *listener,
			 unsigned int lane, struct weft_directory *directory);
/*
 * Detach it from every wait first. Nothing completes any more; it waits for what has completed to
 * leave while the peer lives, and a bounded time for the rest.
 */
void weft_transport_close(struct weft_transport *transport);

/*
 * For a lane whose other side stays open, once this side's queue and counters are unbound: on return
 * none of its buffers is touched again. Offers are asked back. What else is under way gets a bounded
 * time to finish, and then costs its connection.
 */
void weft_transport_end_side(struct weft_transport *transport, enum weft_side side);

/* The same wait as a close's, for all of the process's. Nothing can be posted afterwards. */
void weft_transports_at_exit(void);
/* The name has left that directory: closes the connections to it, once they are at rest. */
void weft_space_forget_name(struct weft_space *space, const struct weft_directory *directory,
			    const struct weft_name *name);

/* Moves what can be moved, unless another thread is at it. */
void weft_transport_progress(struct weft_transport *transport);
/* After an arm that gave 0, the descriptor is readable when there is work. Else -FI_EAGAIN. */
int weft_transport_arm(struct weft_transport *transport);
int weft_transport_fd(const struct weft_transport *transport);
