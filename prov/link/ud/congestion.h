/* What acknowledgements tell a sender: round trips, losses, and the congestion window. */
#pragma once

#include "flow.h"

/* Returns whether the header acknowledges anything new. */
bool weft_ud_handle_ack(struct ud_engine *engine, struct ud_flow *flow,
			const struct ud_header *header);
void weft_ud_find_losses(struct ud_engine *engine, struct ud_flow *flow);
