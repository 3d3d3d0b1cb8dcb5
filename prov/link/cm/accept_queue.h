/* How hubs take their calls from a listener. These take the listener's leaf lock. */
#pragma once

#include "handshake.h"

int weft_accept_queue_attach(struct weft_listener *listener, unsigned int ctx_index,
			     struct weft_link_set *set);
/* Its waiting callers, and later ones, are turned away. */
void weft_accept_queue_detach(struct weft_listener *listener, unsigned int ctx_index);
/* An authenticated caller whose offer is in talk.step, or NULL. */
struct weft_handshake *weft_accept_queue_pop(struct weft_listener *listener,
					     unsigned int ctx_index);

/* The local one, in network order. */
int weft_socket_port(int fd, uint16_t *port);

unsigned int weft_listener_ctx_count(const struct weft_listener *listener);
uint64_t weft_listener_incarnation(const struct weft_listener *listener);
