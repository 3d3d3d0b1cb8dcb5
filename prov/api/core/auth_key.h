/* Which authorization key an object gets. */
#pragma once

#include <rdma/fabric.h>
#include <weft/link/listener.h>

/* Leaves the key as it is if the length is 0. */
int weft_secret_set(struct weft_secret *key, const void *bytes, size_t length);
/* The info's auth_key for a domain, or else FI_WEFT_KEY. */
int weft_domain_key(const struct fi_info *info, const struct weft_settings *settings,
		    struct weft_secret *key);
/* Replaces the domain's key with the info's auth_key for an endpoint, if it has one. */
int weft_endpoint_key(const struct fi_info *info, struct weft_secret *key);
