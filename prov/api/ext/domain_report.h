/* One domain in the host report: what weft does on it, and why. */
#pragma once

#include <stdio.h>
#include <weft/link/discovery.h>

/* Opens its port for a moment. If that fails, the resource gets an obstacle. */
void weft_report_domain(FILE *out, bool first, struct weft_resource *resources, size_t count,
			size_t index, const struct weft_settings *settings);
