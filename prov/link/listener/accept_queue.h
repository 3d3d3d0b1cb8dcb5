/* What the connection manager sees of a listener: its identity, and its authenticated clients. */
#pragma once

#include "link/core/link_impl.h"
#include "cm_io.h"

/*
 * A client that the listener has accepted. Once it is authenticated, its first message is in io.msg.
 *
 * Ownership: the listener's, and then whoever pops it or unwraps its request. It is from malloc.
 */
struct weft_incoming {
	struct weft_list node;
	struct weft_watch watch;
	struct weft_listener *listener;
	uint64_t deadline;
	bool needs_token; /* it has not called at the name's socket */
	struct weft_cm_io io;
};

/* What an endpoint tells its peers of itself, besides its name. */
struct weft_identity {
	uint64_t incarnation;
	unsigned int ctx_count;
	/* The host's addresses, if it listens on all of a family's. A handshake adds two more. */
	int alias_family, alias_count;
	struct weft_name aliases[WEFT_ALIASES_MAX - 2];
	/* Both are empty if it is confined. The second is the first as peers are told it. */
	struct weft_netifs netifs;
	struct weft_cm_netifs ways;
};

const struct weft_identity *weft_listener_identity(const struct weft_listener *listener);

/* Each context has a queue. These three take the listener's lock, which is a leaf. */
int weft_accept_queue_attach(struct weft_listener *listener, unsigned int ctx_index,
			     struct weft_link_set *set);
/* Its waiting clients, and later ones, are turned away. */
void weft_accept_queue_detach(struct weft_listener *listener, unsigned int ctx_index);
struct weft_incoming *weft_accept_queue_pop(struct weft_listener *listener, unsigned int ctx_index);

/* Closes the socket, and frees the client. */
void weft_incoming_close(struct weft_incoming *client);
/* The same, after the answer GONE. */
void weft_incoming_turn_away(struct weft_incoming *client);
/* Frees the request. */
struct weft_incoming *weft_conn_request_unwrap(struct weft_conn_request *request);
