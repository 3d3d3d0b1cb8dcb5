/*
 * A connected endpoint's share of a transport: a port with one peer, once in its life.
 *
 * Ownership: the endpoint's, and closed before its transport.
 * Locking: these take the transport's owner lock, under which the events come too.
 */
#pragma once

#include <weft/link/call.h>
#include <weft/proto/transport.h>

struct weft_connection;

/* Nothing is under way any more when it ends, and its own inbox has no receives. */
struct weft_connection_events {
	void (*opened)(void *owner, const struct weft_parcel *answer);
	void (*closed)(void *owner);
	/* In place of both. The error is positive. */
	void (*failed)(void *owner, int error, const char *text, const struct weft_parcel *answer);
};

/*
 * A transport for connections alone, always with background progress, since their ends must be noticed
 * while the application waits for events. Its connections use the inbox; without one each has its own.
 */
int weft_transport_open_shared(struct weft_space *space, struct weft_inbox *inbox,
			       struct weft_transport **made);
/* For an event queue. */
void weft_transport_visit(struct weft_transport *transport, enum weft_visit visit);

int weft_connection_open(struct weft_transport *transport, const struct weft_port_attr *attr,
			 const struct weft_connection_events *events, void *owner,
			 struct weft_connection **made);
struct weft_port *weft_connection_port(struct weft_connection *connection);

/* One of these two, once. After 0, events tell the rest. A source's port of 0 is any. */
int weft_connection_request(struct weft_connection *connection, const struct weft_name *source,
			    const struct weft_name *destination, const struct weft_parcel *parcel);
/* Takes the call also when it fails. */
int weft_connection_accept(struct weft_connection *connection, struct weft_call *call,
			   const struct weft_parcel *parcel);
/* Of a request, in network order. */
uint16_t weft_connection_source_port(struct weft_connection *connection);

/*
 * It waits as a transport's close does, and cancels what is left. On return the last
 * event has come, and the peer reaches no memory through it.
 */
void weft_connection_shut_down(struct weft_connection *connection);
/* The same without completions or events. Detach the transport from its waits first. */
void weft_connection_close(struct weft_connection *connection);
