/*
 * A listener's parts: its socket and name (listener.c), its sockets on each interface
 * (netif_sockets.c), clients until they are authenticated (auth.c), and where they go then
 * (accept_queue.c, or conn_request.c for a passive listener).
 */
#pragma once

#include "accept_queue.h"

struct weft_accept_queue {
	struct weft_link_set *set; /* NULL until the context has started */
	bool closed;
	atomic_bool has_clients; /* spares each tick the lock, which all contexts share */
	struct weft_list clients;
	unsigned int counted; /* how many of them are in the listener's queued */
};

struct weft_listen_socket {
	int fd;
	struct weft_watch watch;
	struct weft_listener *listener;
	bool full; /* it is not watched */
};

struct weft_listener {
	struct weft_name name;
	struct weft_secret secret;
	struct weft_identity id;

	struct weft_conn_handler *conn_handler; /* of a passive listener, which has no queues */
	atomic_bool listening;
	bool unconfined;

	struct weft_busy_poll busy_poll;

	struct weft_lock socket_lock; /* guards this group; only a change of name waits for it */
	struct weft_listen_socket sockets[1 + WEFT_NETIFS_MAX]; /* the name's is the first */
	unsigned int socket_count;
	struct weft_poller poller;
	struct weft_task task;
	/* Clients not yet authenticated, oldest first. A right key hint moves one to the second list. */
	struct weft_list unproven, hinted;
	unsigned int unproven_count; /* of both */
	bool full;		     /* one of the sockets is */

	struct weft_lock lock; /* guards the queues */
	atomic_uint links;
	atomic_uint queued; /* clients of contexts that have started */
	struct weft_accept_queue queues[];
};

/* Once the listener has its name: listens on the host's interfaces, and adds to the name and identity. */
int weft_netif_sockets_open(struct weft_listener *listener, const struct weft_listener_attr *attr);
void weft_netif_sockets_close(struct weft_listener *listener);

int weft_auth_start(struct weft_listener *listener);
void weft_auth_stop(struct weft_listener *listener);

/* These two take over an authenticated client. */
void weft_accept_queue_push(struct weft_listener *listener, struct weft_incoming *client);
void weft_conn_request_raise(struct weft_listener *listener, struct weft_incoming *incoming);
