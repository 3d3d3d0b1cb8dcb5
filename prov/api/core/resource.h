/* Which verbs port or interface an info names, and where an endpoint listens on it. */
#pragma once

#include <weft/link/discovery.h>
#include "auth_key.h"

/* The index of the one that the info names, or of the first if it names none. Else -FI_ENODEV. */
int weft_domain_resource(const struct fi_info *info, const struct weft_resource *resources,
			 int count);
/* Its address in that family, or else in the other. */
const struct weft_name *weft_resource_address(const struct weft_resource *resource, int family);
/* The info's source address, or else the resource's. -FI_EINVAL for one that cannot be read. */
int weft_source_of(const struct weft_resource *resource, const struct fi_info *info,
		   struct weft_name *source);
/* Whether the user has left the network to weft. The source is the info's, or with none fi_setname's. */
bool weft_source_is_unconfined(const struct weft_settings *settings, const struct fi_info *info,
			       const struct weft_name *source);
/* The format of that name. A consumer that chose none gets socket addresses by giving one with a port. */
uint32_t weft_format_named(uint32_t format, const struct weft_name *name);
/* The result points to the key, and has no contexts yet. */
struct weft_listener_attr weft_listener_attr_for(const struct weft_resource *resource,
						 uint32_t format, const struct weft_name *source,
						 const struct weft_secret *key);
