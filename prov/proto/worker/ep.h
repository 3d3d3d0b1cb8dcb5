/* The life of an endpoint's state. */
#pragma once

#include "proto/msg/rxq.h"

void weft_ep_state_init(struct weft_ep_state *ep, struct weft_worker *worker,
			const struct weft_ep_state_attr *attr);
/*
 * From here on it drops the messages that came through it, and completes nothing but the receives of
 * a shared receive queue that it is filling. The caller unbinds that CQ when they have ended.
 */
void weft_ep_begin_close(struct weft_ep_state *ep, const struct weft_rxq *own_rxq);
