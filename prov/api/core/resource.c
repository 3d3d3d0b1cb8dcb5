#include <weft/base/log.h>
#include "address.h"
#include "compat.h"
#include "resource.h"

int weft_domain_resource(const struct fi_info *info, const struct weft_resource *resources,
			 int count)
{
	const char *name = info->domain_attr ? info->domain_attr->name : NULL;
	char text[WEFT_RESOURCE_NAME_MAX];

	for (int index = 0; index < count; index++) {
		if (!name || !strcmp(name, resources[index].name))
			return index;
	}
	weft_warn(DOMAIN, "there is no domain '%s'",
		  weft_printable(text, sizeof(text), name ? name : ""));
	return -FI_ENODEV;
}

const struct weft_name *weft_resource_address(const struct weft_resource *resource, int family)
{
	return (family == AF_INET6 && resource->ipv6.family) || !resource->ipv4.family ?
		       &resource->ipv6 :
		       &resource->ipv4;
}

int weft_source_of(const struct weft_resource *resource, const struct fi_info *info,
		   struct weft_name *source)
{
	uint32_t format = info->addr_format;
	int family = format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;

	if (info->src_addr)
		return weft_address_import(format, info->src_addr, info->src_addrlen, source) < 0 ?
			       -FI_EINVAL :
			       0;
	if (weft_address_import(format, info->dest_addr, info->dest_addrlen, source) > 0)
		family = source->family;
	*source = *weft_resource_address(resource, family);
	return 0;
}

bool weft_source_is_unconfined(const struct weft_settings *settings, const struct fi_info *info,
			       const struct weft_name *source)
{
	if (settings->iface[0])
		return false;
	return weft_name_is_wildcard(source) || source->other_port ||
	       (info && (!info->src_addr || weft_address_is_marked(info->src_addr, source)));
}

uint32_t weft_format_named(uint32_t format, const struct weft_name *name)
{
	return format == FI_FORMAT_UNSPEC && name->port && !weft_name_is_opaque(name) ?
		       FI_SOCKADDR :
		       format;
}

struct weft_listener_attr weft_listener_attr_for(const struct weft_resource *resource,
						 uint32_t format, const struct weft_name *source,
						 const struct weft_secret *key)
{
	return (struct weft_listener_attr){
		.bind = weft_name_address(source),
		.advertise = *weft_resource_address(resource, source->family),
		.opaque = weft_format_named(format, source) == FI_FORMAT_UNSPEC,
		.other_port = source->other_port,
		.key = key->bytes,
		.key_length = key->length,
	};
}
