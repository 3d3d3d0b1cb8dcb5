/*
 * Connections that one application requests, and another accepts or rejects. The request is the
 * handshake's first offer. It goes to a passive listener, which belongs to no link set.
 */
#pragma once

#include <weft/link/busy_poll.h>
#include <weft/link/listener.h>

#define WEFT_PRIVATE_DATA_MAX 256

/* The application's data with a request or its answer. This is also the form on the wire. */
struct weft_private_data {
	uint32_t credit; /* for eager messages, so that the first need not wait for any */
	uint32_t length;
	uint8_t bytes[WEFT_PRIVATE_DATA_MAX];
};

/*
 * What one side gives to a connection request, and gets from it.
 *
 * Ownership: the worker's, which keeps it until the channel is opened or lost.
 */
struct weft_connect_params {
	struct weft_private_data sent, received;
	/* The client's address. A port of 0 is filled in, unless the address is fixed. */
	struct weft_name source;
	bool fixed;
};

/*
 * An authenticated request that has no answer yet.
 *
 * Ownership: the handler's, until it is rejected or accepted.
 */
struct weft_conn_request {
	struct weft_name local, remote; /* the ends of its socket */
	bool unconfined;		/* as its listener is */
	const struct weft_private_data *private_data;
	struct weft_secret secret; /* it may outlive its listener */
	struct weft_incoming *incoming;
};

/* Who takes a passive listener's requests. */
struct weft_conn_handler {
	/* From the service thread or a poll, one at a time. */
	void (*on_request)(struct weft_conn_handler *conn_handler,
			   struct weft_conn_request *request);
	atomic_uint held; /* unanswered requests, which count towards the limit on clients */
};

/* It has its address and name at once, and refuses clients until it listens. */
int weft_listener_open_passive(const struct weft_listener_attr *attr,
			       struct weft_conn_handler *conn_handler,
			       struct weft_listener **opened);
/* The links are those that its hello offers. */
int weft_listener_listen(struct weft_listener *listener, unsigned int links);
/* For an event queue. */
void weft_listener_progress(struct weft_listener *listener, enum weft_cm_poll mode);
/* Returns a socket that keeps the address for a client, and fills in a port of 0. Else an error. */
int weft_address_reserve(struct weft_name *address);

enum weft_reject_reason {
	WEFT_REJECTED,
	WEFT_UNANSWERED, /* its endpoint was closed */
	WEFT_BACKLOG_FULL,
	WEFT_NO_ROOM,
	WEFT_ALIASES_FULL,
};

/* Frees the request. The private data may be NULL. */
void weft_conn_request_reject(struct weft_conn_request *request, enum weft_reject_reason reason,
			      const struct weft_private_data *private_data);
