/* What the long way and the express one share in handing an access to the NIC. */
#pragma once

#include "describe.h"

static inline uint64_t weft_iova_of(const struct weft_known_region *known,
				    const struct weft_range *range)
{
	return known->iova + (range->address - known->origin);
}

/* For the last offload of a write or plain atomic. A counter promises delivery, whatever the flags say. */
static inline unsigned int weft_modify_flags(const struct weft_port *port, uint64_t flags,
					     bool counted)
{
	if (counted || flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE))
		return WEFT_AWAITED | WEFT_VISIBLE;
	return weft_sink_wants(&port->sinks[WEFT_TX], flags) ? WEFT_AWAITED : 0;
}
