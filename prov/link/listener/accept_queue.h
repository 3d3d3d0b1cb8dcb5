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
	struct weft_cm_io io;
};

/* The host's addresses, for a listener on all of them. Two more go with them as its aliases. */
struct weft_wildcard {
	int family; /* 0 if it has no aliases */
	int count;
	struct weft_name addresses[WEFT_ALIASES_MAX - 2];
};

/* Each context has a queue. These three take the listener's lock, which is a leaf. */
int weft_accept_queue_attach(struct weft_listener *listener, unsigned int ctx_index,
			     struct weft_link_set *set);
/* Its waiting clients, and later ones, are turned away. */
void weft_accept_queue_detach(struct weft_listener *listener, unsigned int ctx_index);
struct weft_incoming *weft_accept_queue_pop(struct weft_listener *listener, unsigned int ctx_index);

/* Closes the socket, and frees the client. */
void weft_incoming_close(struct weft_incoming *client);
/* Frees the request. */
struct weft_incoming *weft_conn_request_unwrap(struct weft_conn_request *request);

unsigned int weft_listener_ctx_count(const struct weft_listener *listener);
uint64_t weft_listener_incarnation(const struct weft_listener *listener);
const struct weft_wildcard *weft_listener_wildcard(const struct weft_listener *listener);
