/* Which handler takes which active message. */
#pragma once

#include <weft/link/link_set.h>

/* The links' receive event. */
void weft_dispatch(struct weft_channel *channel, const void *message, size_t length);
