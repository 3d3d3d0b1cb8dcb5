/* The connection manager, which makes, reconnects, migrates and ends the channels of a link set. */
#pragma once

#include <weft/link/link_set.h>

static inline void weft_cm_use_conn_requests(struct weft_link_set *set)
{
	set->config.by_request = true;
}

static inline const struct weft_secret *weft_cm_secret(const struct weft_link_set *set)
{
	return weft_listener_secret(set->listener);
}
