/* The hub's task on the service thread. */
#pragma once

#include "internal.h"

int weft_progress_start(struct weft_hub *hub);
/* For the service thread, without the lock: sends what is held. Returns when to look again. */
uint64_t weft_batch_look(struct weft_hub *hub, uint64_t now);
