/* The hub's task on the service thread. */
#pragma once

#include "internal.h"

int weft_progress_start(struct weft_hub *hub);
