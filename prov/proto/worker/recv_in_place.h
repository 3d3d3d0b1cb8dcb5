/* The hub's locate and landed events. */
#pragma once

#include "proto/core/worker.h"

bool weft_landing_locate(struct weft_channel *channel, void *hdr, size_t length,
			 struct weft_recv_iov *landing);
void weft_landing_advance(struct weft_channel *channel, void *hdr, size_t length);
