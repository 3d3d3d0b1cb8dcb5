#include <weft/base/log.h>
#include "auth_key.h"
#include "compat.h"

int weft_secret_set(struct weft_secret *key, const void *bytes, size_t length)
{
	if (!length)
		return 0;
	if (!bytes || length > sizeof(key->bytes)) {
		weft_warn(DOMAIN, "an auth_key holds 1 to %d bytes", WEFT_KEY_MAX);
		return -FI_EINVAL;
	}
	memcpy(key->bytes, bytes, length);
	key->length = length;
	return 0;
}

int weft_domain_key(const struct fi_info *info, const struct weft_settings *settings,
		    struct weft_secret *key)
{
	const struct fi_domain_attr *attr = info->domain_attr;

	if (attr && attr->auth_key_size)
		return weft_secret_set(key, attr->auth_key, attr->auth_key_size);
	return weft_secret_set(key, settings->key, strlen(settings->key));
}

int weft_endpoint_key(const struct fi_info *info, struct weft_secret *key)
{
	const struct fi_ep_attr *attr = info->ep_attr;

	return attr ? weft_secret_set(key, attr->auth_key, attr->auth_key_size) : 0;
}
