/*
 * Finding paths for a connection's subflows: one from each interface that is fast enough, and no two
 * to the same address. Each side calls for those on which it sends.
 */
#pragma once

#include "state.h"

/* The channel has much to send. */
void weft_subflows_ask(struct weft_ip *ip, struct weft_channel *channel);
/* Takes over a client whose first message is WEFT_CM_SUBFLOW. */
void weft_subflows_accept(struct weft_ip *ip, struct weft_incoming *client);
/* The channel has a new connection, and with it no subflow. */
void weft_subflows_restart(struct weft_ip *ip, struct weft_channel *channel);
void weft_subflows_forget(struct weft_ip *ip, struct weft_channel *channel);
void weft_subflows_run_timers(struct weft_ip *ip);
