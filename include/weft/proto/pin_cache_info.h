/* What the host report tells of the registration cache. */
#pragma once

#include <weft/base/settings.h>

struct weft_pin_cache_info {
	size_t limit;	      /* in bytes */
	const char *obstacle; /* why nothing can be cached, or NULL; a constant */
	bool sources;	      /* the buffers of sends and writes are cached too */
};

void weft_pin_cache_query(const struct weft_settings *settings, struct weft_pin_cache_info *info);
