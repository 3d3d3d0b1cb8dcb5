/*
 * A lane is a channel that carries pieces of large transfers. A peer's own channel is its first, and it
 * gets one more for each further pair of rails. Those are peers like any other, with their own rkeys and
 * operations, so they mend, fail over and revoke in the usual way. No address leads to them.
 *
 * Ownership: a lane is its peer's active state's. Further lanes are lost before the first.
 */
#pragma once

#include "proto/core/op.h"
#include "share.h"

enum weft_direction {
	WEFT_OUTWARD,
	WEFT_INWARD,
	WEFT_DIRECTIONS,
};

struct weft_lane {
	struct weft_list node;
	struct weft_lanes *lanes;
	struct weft_peer *peer;
	struct weft_meter meters[WEFT_DIRECTIONS];
	struct weft_pair home; /* on which it opened, and to which it returns after a fail-over */
	uint64_t asked_at;     /* for an rkey */
	bool retiring;	       /* it takes no new pieces */
	bool must_say;	       /* so, once its pieces have ended */
	bool said, heard;      /* that neither side has any left */
};

/* All of one peer's. */
struct weft_lanes {
	struct weft_lane first;
	struct weft_list all, node;
	unsigned int count;
	size_t transfers;	      /* that are striped, and have not ended */
	uint64_t demand;	      /* bytes in large transfers */
	uint64_t used_at;	      /* by one of this side's */
	struct weft_lane *connecting; /* at this side's request; or NULL */
	uint64_t retry_at, pause;     /* after a connect that has failed */
	uint32_t fences;	      /* the endpoint's, when a first piece last went ahead */
};

#define weft_for_each_lane(lane, lanes) weft_list_for_each(lane, &(lanes)->all, node)

extern const struct weft_protocol weft_stripe_protocol;

/* For a peer with an operation. NULL without memory. */
struct weft_lanes *weft_lanes_get(struct weft_peer *peer);
/* Starts to connect a further lane, if the demand is worth it and there may be a pair of rails for it. */
void weft_lanes_grow(struct weft_lanes *lanes, uint64_t now);
/* Those that can take a piece now, the first lane first. Returns their number. */
size_t weft_lanes_usable(struct weft_lanes *lanes, struct weft_lane *usable[WEFT_RAILS_MAX]);
/* Counts an operation that is striped, or a send whose receiver may ask for pieces. */
void weft_lanes_hold(struct weft_lanes *lanes);
void weft_lanes_release(struct weft_lanes *lanes);
/* One of its pieces has ended. */
void weft_lane_rest(struct weft_lane *lane);

/* The links' events. */
bool weft_lane_offered(struct weft_channel *channel, struct weft_channel *stream);
bool weft_lanes_in_use(struct weft_link_set *links);
void weft_lane_opened(struct weft_peer *peer);
/* For a peer that is ending: ends its further lanes, and returns whether any is left. */
bool weft_lanes_end(struct weft_peer *peer);
void weft_retire_arrived(struct weft_peer *peer, const void *message, size_t length);

static inline struct weft_lane *weft_lane_of(const struct weft_peer *peer)
{
	return peer->active->stripe.lane;
}

/* The peer whose lane it is, which may be itself. */
static inline struct weft_peer *weft_lane_owner(struct weft_peer *peer)
{
	return weft_lane_of(peer) ? weft_lane_of(peer)->lanes->first.peer : peer;
}

/* NULL unless it has further lanes. */
static inline struct weft_lanes *weft_lanes_of(const struct weft_peer *peer)
{
	struct weft_lane *lane = weft_lane_of(peer);

	return lane && lane == &lane->lanes->first && lane->lanes->count > 1 ? lane->lanes : NULL;
}
