/* The hub's task on the service thread. */
#pragma once

#include "link_impl.h"

int weft_progress_start(struct weft_link_set *set);
/* For the service thread, without the lock: sends what is held. Returns when to look again. */
uint64_t weft_batch_look(struct weft_link_set *set, uint64_t now);
