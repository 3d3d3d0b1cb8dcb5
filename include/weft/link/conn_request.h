/*
 * Connections that one application asks for, and another accepts or refuses. The request is the
 * handshake's first offer, made to a passive listener, which belongs to no hub.
 */
#pragma once

#include <weft/link/listener.h>
#include <weft/link/busy_poll.h>

#define WEFT_PRIVATE_DATA_MAX 256

struct weft_channel;
struct weft_handshake;
struct weft_link_set;

/* The application's data with a request or its answer. This is also the form on the wire. */
struct weft_private_data {
	uint32_t credit; /* the protocols': it spares a first message the wait for one */
	uint32_t length;
	uint8_t bytes[WEFT_PRIVATE_DATA_MAX];
};

/*
 * One side's part in making a channel.
 *
 * Ownership: the hub's owner's, which keeps it until the channel is opened or lost.
 */
struct weft_connect_params {
	struct weft_private_data sent, received;
	/* The caller's: where it calls from. The hub fills in a port of 0, unless it is fixed. */
	struct weft_name source;
	bool fixed;
};

/*
 * An authenticated request that has no answer yet.
 *
 * Ownership: the porter's, until it is refused or accepted.
 */
struct weft_conn_request {
	struct weft_name local, remote; /* the ends of its socket */
	const struct weft_private_data *private_data;
	struct weft_secret secret; /* it may outlive its listener */
	struct weft_handshake *handshake;
};

/* Who takes a passive listener's calls. */
struct weft_conn_handler {
	/* From the service thread or a poll, one at a time. */
	void (*on_request)(struct weft_conn_handler *conn_handler, struct weft_conn_request *call);
	atomic_uint held; /* calls that count among the listener's callers */
};

/* It has its address and name at once, and refuses callers until it listens. */
int weft_listener_open_passive(const struct weft_listener_attr *attr,
			       struct weft_conn_handler *conn_handler,
			       struct weft_listener **opened);
/* The links are those that the greeting offers. */
int weft_listener_listen(struct weft_listener *listener, unsigned int links);
/* For an event queue. */
void weft_listener_progress(struct weft_listener *listener, enum weft_cm_poll visit);
/* Gives a socket that keeps the address for a caller, and fills in a port of 0. Else an error. */
int weft_address_reserve(struct weft_name *address);

enum weft_reject_reason {
	WEFT_REJECTED,
	WEFT_UNANSWERED, /* its endpoint was closed */
	WEFT_BACKLOG_FULL,
	WEFT_NO_ROOM,
	WEFT_ALIASES_FULL,
};

/* Frees the call. The parcel may be NULL. */
void weft_conn_request_reject(struct weft_conn_request *call, enum weft_reject_reason refusal,
			      const struct weft_private_data *private_data);

/*
 * Under the lock of a hub that is by_request. A new channel, to the passive listener or to the call's
 * sender, raises no event before one of the other two. Both end in opened or lost.
 */
struct weft_channel *weft_cm_new_channel(struct weft_link_set *set, const struct weft_name *name);
void weft_channel_request(struct weft_channel *channel, struct weft_connect_params *params);
/* Frees the call. */
void weft_channel_accept(struct weft_channel *channel, struct weft_conn_request *call,
			 struct weft_connect_params *params);
