/* How hubs take their calls from a listener. These take the listener's leaf lock. */
#pragma once

#include "handshake.h"

int weft_lane_attach(struct weft_listener *listener, unsigned int lane, struct weft_hub *hub);
/* Its waiting callers, and later ones, are turned away. */
void weft_lane_detach(struct weft_listener *listener, unsigned int lane);
/* An authenticated caller whose offer is in talk.step, or NULL. */
struct weft_handshake *weft_lane_take(struct weft_listener *listener, unsigned int lane);

/* The local one, in network order. */
int weft_socket_port(int fd, uint16_t *port);

unsigned int weft_listener_lanes(const struct weft_listener *listener);
uint64_t weft_listener_incarnation(const struct weft_listener *listener);
