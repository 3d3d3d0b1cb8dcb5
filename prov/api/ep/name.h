/* Where an endpoint of any kind listens or calls from. */
#pragma once

#include <weft/link/listener.h>
#include "api/core/domain.h"

/* The site's address in that family, or else in the other. */
const struct weft_name *weft_resource_address(const struct weft_resource *resource, int family);
/* The info's source address, or else the site's. -FI_EINVAL for one that cannot be read. */
int weft_source_of(const struct weft_resource *resource, const struct fi_info *info,
		   struct weft_name *source);
/* A consumer that named no format asks for socket addresses by giving one with a port. */
uint32_t weft_format_named(uint32_t format, const struct weft_name *name);
/* With no lanes. It points to the key. */
struct weft_listener_attr weft_listener_attr_for(const struct weft_resource *resource,
						 uint32_t format, const struct weft_name *source,
						 const struct weft_secret *key);
