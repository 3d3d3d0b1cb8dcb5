/* RMA, which also carries atomics between the two sides. */
#pragma once

#include "proto/core/worker.h"

extern const struct weft_protocol weft_rma_protocol;
