/* Authenticated callers, on their way from the listener to a hub. */
#include "listening.h"

int weft_lane_attach(struct weft_listener *listener, unsigned int lane, struct weft_hub *hub)
{
	int err = -FI_EINVAL;

	weft_lock(&listener->lock);
	if (lane < listener->lane_count && !listener->lanes[lane].hub) {
		listener->lanes[lane].hub = hub;
		listener->lanes[lane].closed = false;
		atomic_store(&hub->called, true);
		atomic_fetch_or(&listener->links, hub->usable);
		err = 0;
	}
	weft_unlock(&listener->lock);
	return err;
}

struct weft_handshake *weft_lane_take(struct weft_listener *listener, unsigned int lane)
{
	struct weft_handshake *call;

	weft_lock(&listener->lock);
	call = weft_list_pop(&listener->lanes[lane].callers, struct weft_handshake, node);
	if (call && listener->lanes[lane].counted) {
		listener->lanes[lane].counted--;
		atomic_fetch_sub(&listener->queued, 1);
	}
	weft_unlock(&listener->lock);
	return call;
}

void weft_lane_detach(struct weft_listener *listener, unsigned int lane)
{
	struct weft_handshake *call;

	weft_lock(&listener->lock);
	listener->lanes[lane].hub = NULL;
	listener->lanes[lane].closed = true;
	weft_unlock(&listener->lock);
	while ((call = weft_lane_take(listener, lane)))
		weft_caller_turn_away(call);
}

/* A lane that has not started yet finds its callers waiting when it does. */
void weft_lane_hand_over(struct weft_listener *listener, struct weft_handshake *call)
{
	unsigned int index = call->talk.step.to_lane;
	struct weft_lane_queue *lane =
		index < listener->lane_count ? &listener->lanes[index] : NULL;
	bool taken;

	weft_lock(&listener->lock);
	taken = lane && !lane->closed;
	if (taken) {
		weft_list_add_tail(&lane->callers, &call->node);
		if (lane->hub) {
			lane->counted++;
			atomic_fetch_add(&listener->queued, 1);
			atomic_store(&lane->hub->called, true);
			weft_hub_alert(lane->hub);
		}
	}
	weft_unlock(&listener->lock);
	if (!taken)
		weft_caller_turn_away(call);
}
