/* What a flow that is about to stop leaves to its channel. */
#pragma once

#include "flow.h"

void weft_ud_hand_back(const struct ud_flow *flow, struct weft_channel *channel);
