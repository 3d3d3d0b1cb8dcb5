/*
 * The connection manager, which makes, reconnects, migrates and ends the channels of a link set.
 *
 * Ownership: its link set's, and closed with it.
 * Locking: the worker's lock, which callers hold unless a function says otherwise.
 */
#pragma once

#include <weft/link/batch.h>
#include <weft/link/channel.h>
#include <weft/link/conn_request.h>
#include <weft/link/progress.h>

/* Makes the link set serve that context of the listener's endpoint. Takes the lock. */
int weft_cm_start(struct weft_link_set *set, struct weft_listener *listener,
		  unsigned int ctx_index);
/* An event queue's poll of a link set that has automatic progress. Takes the lock. */
void weft_cm_progress(struct weft_link_set *set, enum weft_cm_poll mode);

/* The listed channel to a context of an endpoint. A new one connects in the background. */
struct weft_channel *weft_cm_connect(struct weft_link_set *set, const struct weft_name *name,
				     unsigned int ctx_index);
/*
 * A lane for a channel that is up, on a pair of rails that is not among the taken ones. It connects in
 * the background, and is lost if no pair works. NULL if the cap on queue pairs has none to spare.
 */
struct weft_channel *weft_cm_connect_lane(struct weft_channel *stream, uint64_t taken);
/* Whether the cap has denied a peer its queue pair since the last call. */
bool weft_cm_take_qp_shortage(struct weft_link_set *set);
/* Makes a channel only to learn whether the endpoint is there, and stays there. */
void weft_cm_probe(struct weft_link_set *set, const struct weft_name *name);
/* Makes the peer's service thread read what waits for it, even when the link has no room. */
void weft_channel_wake_peer(struct weft_channel *channel);

/* Ends a channel once its data and a FIN have arrived, or soon after the deadline. */
void weft_channel_disconnect(struct weft_channel *channel, const char *cause, uint64_t deadline);
/* Ends the channels whose disconnect is over, as each tick does. */
void weft_cm_check_disconnects(struct weft_link_set *set);

/*
 * These are for a link set that is by_request. A new channel raises no event before it is passed to
 * one of the other two, and those end in opened or lost.
 */
struct weft_channel *weft_cm_new_channel(struct weft_link_set *set, const struct weft_name *name);
void weft_channel_request(struct weft_channel *channel, struct weft_connect_params *params);
/* Frees the request. */
void weft_channel_accept(struct weft_channel *channel, struct weft_conn_request *request,
			 struct weft_connect_params *params);

/* Only before the start. */
static inline void weft_cm_use_conn_requests(struct weft_link_set *set)
{
	set->config.by_request = true;
}

static inline const struct weft_secret *weft_cm_secret(const struct weft_link_set *set)
{
	return weft_listener_secret(set->listener);
}
