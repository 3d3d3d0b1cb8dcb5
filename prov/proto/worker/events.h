/* What a worker does at its links' events. */
#pragma once

#include <weft/link/link_set.h>

extern const struct weft_link_events weft_worker_events;
