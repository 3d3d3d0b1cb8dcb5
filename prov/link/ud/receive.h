/* Checking packets from the network, putting them in order, and finding the messages in them. */
#pragma once

#include "flow.h"

/*
 * Takes any bytes, aligned to 8. Returns the flow if they show that its path works both ways,
 * and otherwise NULL.
 */
struct ud_flow *weft_ud_input(struct ud_engine *engine, const void *packet, size_t length);
void weft_ud_drop_rx(struct ud_engine *engine, struct ud_rx *rx);
