/*
 * A listener's parts: its socket and name (listener.c), callers until they are authenticated
 * (strangers.c), and where they go then (lanes.c, or call.c for a passive one).
 */
#pragma once

#include "accept_queue.h"

struct weft_accept_queue {
	struct weft_link_set *set;
	bool closed;
	struct weft_list callers;
	unsigned int counted; /* of those, in the listener's queued */
};

struct weft_listener {
	struct weft_name name;
	uint64_t incarnation;
	struct weft_secret secret;
	int wildcard; /* the family whose addresses are its aliases, or 0 */
	struct weft_private_data aliases;

	struct weft_conn_handler *conn_handler; /* of a passive one, which has no lanes */
	atomic_bool listening;

	struct weft_busy_poll spin;

	struct weft_lock duty; /* guards these; only a change of name waits for it */
	int fd;
	struct weft_watch watch;
	struct weft_poller poller;
	struct weft_task task;
	struct weft_list strangers,
		knockers;	     /* oldest first; a stranger that knocks changes lists */
	unsigned int stranger_count; /* of both */
	bool full;		     /* the socket is not watched */

	struct weft_lock lock; /* guards the lanes */
	atomic_uint links;
	atomic_uint queued; /* callers of lanes that have started */
	unsigned int ctx_count;
	struct weft_accept_queue queues[];
};

/* listener_aliases.c */
int weft_aliases_list(struct weft_listener *listener, int family);

/* strangers.c */
int weft_strangers_start(struct weft_listener *listener);
void weft_strangers_stop(struct weft_listener *listener);
/* For a caller that no hub has adopted. Both free it. */
void weft_caller_hang_up(struct weft_handshake *call);
void weft_caller_turn_away(struct weft_handshake *call);

/* These take over an authenticated caller. */
void weft_accept_queue_push(struct weft_listener *listener, struct weft_handshake *call);
void weft_call_announce(struct weft_listener *listener, struct weft_handshake *handshake);
