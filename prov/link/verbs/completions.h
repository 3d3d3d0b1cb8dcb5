/*
 * A completion queue that wakes the hub's sleepers and its service thread.
 *
 * Locking: the hub's lock.
 */
#pragma once

#include <weft/link/hub.h>
#include "device.h"

struct weft_completions {
	struct weft_hub *hub;
	struct ibv_cq *cq;
	struct ibv_comp_channel *events;
	bool wakes_control; /* the events' descriptor is in the hub's control set too */
};

/* The object is zeroed. Close it after a failure too. */
int weft_completions_open(struct weft_completions *completions, struct weft_hub *hub,
			  uint32_t size);
void weft_completions_close(struct weft_completions *completions);
/* For a link's arm call, which is also where the descriptor of a lost device is dropped. */
void weft_completions_arm(struct weft_completions *completions, bool urgent_only);
