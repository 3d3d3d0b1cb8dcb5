/* RMA and atomics on this worker's own memory, inside the call. */
#pragma once

#include "target.h"

/* Does and reports it. False if it has to go as a message, which can wait for a latch. */
bool weft_self_access(struct weft_peer *peer, const struct weft_request *request);
/*
 * Does a whole atomic request on a target, or without one on a neighbour's memory that is mapped
 * here.
 */
enum weft_status weft_update_request(const struct weft_target *target, char *map,
				     const struct weft_request *request);
