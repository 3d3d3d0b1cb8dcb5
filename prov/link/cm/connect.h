/*
 * The client's side of a handshake, up to the server's hello. Only the TCP connect has a deadline.
 * After it the peer's host is known to be there, and a busy or stopped process is waited for.
 */
#pragma once

#include "handshake.h"

/* Failure ends the channel. */
void weft_connect(struct weft_channel *channel);
/* Failure leaves the channel as it was. */
void weft_connect_to_migrate(struct weft_channel *channel, enum weft_link_kind kind);
/* The same, but it moves only if that pair of rails passes a trial. */
void weft_connect_to_try(struct weft_channel *channel, enum weft_link_kind kind,
			 struct weft_pair pair);
/* For a channel whose port is down: fails over, if the port is still down when the peer answers. */
void weft_connect_to_leave(struct weft_channel *channel);
/* Starts as many queued connects as there are free slots. */
void weft_connect_start_queued(struct weft_link_set *set);
/* These two connect again, until that has been tried too often. */
void weft_connect_failed(struct weft_handshake *handshake, int err);
void weft_connect_crossed(struct weft_handshake *handshake);
/* Ends the handshake and its channel. */
void weft_connect_give_up(struct weft_handshake *handshake, int err, const char *cause);
