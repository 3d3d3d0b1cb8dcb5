/* Completions, and the deferred work that ends a pass. */
#pragma once

#include "rc.h"

unsigned int weft_rc_progress(struct weft_link *base);
unsigned int weft_rc_flush(struct weft_link *base);
void weft_rc_arm(struct weft_link *base, bool urgent_only);
