/* The hub's locate and landed events. */
#pragma once

#include "core.h"

bool weft_landing_locate(struct weft_channel *channel, void *head, size_t length,
			 struct weft_landing *landing);
void weft_landing_advance(struct weft_channel *channel, void *head, size_t length);
