#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "api/core/address.h"
#include "api/core/handle.h"
#include "api/core/resource.h"
#include "api/core/state.h"
#include "fill.h"
#include "getinfo.h"
#include "nic_attr.h"

/* libfabric's private flag on the calls of a utility provider that looks for one to run over. */
#define CORE_PROVIDERS_ONLY (1ULL << 59)

struct query {
	const struct fi_info *hints;
	struct weft_settings settings;
	uint32_t format;		      /* in the hints */
	bool plain_source, plain_destination; /* given as a socket address or its parts */
	bool gives_source;		      /* the program has chosen an IP address */
	struct weft_name source, destination; /* the family is 0 where there is none */
};

static bool open_objects_are_ours(const struct fi_info *hints)
{
	const struct fid_fabric *fabric = hints->fabric_attr ? hints->fabric_attr->fabric : NULL;
	const struct fid_domain *domain = hints->domain_attr ? hints->domain_attr->domain : NULL;

	if ((!fabric || weft_fid_as(fabric, FI_CLASS_FABRIC)) &&
	    (!domain || weft_fid_as(domain, FI_CLASS_DOMAIN)))
		return true;
	weft_info(CORE, "the hints name an open fabric or domain of another provider");
	return false;
}

static int import_hint(uint32_t format, const char *field, const void *address, size_t length,
		       struct weft_name *name)
{
	if (!address || (length && weft_address_import(format, address, length, name) > 0))
		return 0;
	weft_info(CORE, "%s, of %zu bytes, is no address of the format in the hints", field,
		  length);
	return -FI_ENODATA;
}

static bool is_sockaddr(const void *address)
{
	uint16_t family = WEFT_NAME_MAGIC;

	if (address)
		memcpy(&family, address, sizeof(family));
	return family != WEFT_NAME_MAGIC;
}

static uint32_t socket_format(const struct query *query)
{
	uint16_t source = query->source.family, destination = query->destination.family;

	if (source && destination && source != destination)
		return FI_SOCKADDR;
	return source == AF_INET6 || destination == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
}

/*
 * A socket address has no token, so a consumer that names no format gets one only by asking for a port
 * to be reached at. Nobody connects to the active end of a connection.
 */
static uint32_t format_for(const struct query *query, enum fi_ep_type type)
{
	if (query->format != FI_FORMAT_UNSPEC)
		return query->format;
	if ((query->plain_source && query->source.port) ||
	    (query->plain_destination && query->destination.port && type == FI_EP_MSG))
		return socket_format(query);
	return FI_FORMAT_UNSPEC;
}

/* A node or service takes the place of one of the hints' addresses. */
static int read_addresses(struct query *query, const char *node, const char *service,
			  uint64_t flags)
{
	struct fi_info given = { 0 };
	bool named = node || service;
	int err;

	if (query->hints) {
		given.addr_format = query->hints->addr_format;
		given.src_addr = named && (flags & FI_SOURCE) ? NULL : query->hints->src_addr;
		given.src_addrlen = query->hints->src_addrlen;
		given.dest_addr = named && !(flags & FI_SOURCE) ? NULL : query->hints->dest_addr;
		given.dest_addrlen = query->hints->dest_addrlen;
	}
	query->format = given.addr_format;
	err = import_hint(query->format, "src_addr", given.src_addr, given.src_addrlen,
			  &query->source);
	if (!err)
		err = import_hint(query->format, "dest_addr", given.dest_addr, given.dest_addrlen,
				  &query->destination);
	if (!err && named)
		err = weft_address_resolve(query->format, node, service, flags,
					   flags & FI_SOURCE ? &query->source :
							       &query->destination);
	query->gives_source =
		query->source.family && !weft_name_is_wildcard(&query->source) &&
		!(given.src_addr && weft_address_is_marked(given.src_addr, &query->source));
	query->plain_source = (named && flags & FI_SOURCE) || is_sockaddr(given.src_addr);
	query->plain_destination = (named && !(flags & FI_SOURCE)) || is_sockaddr(given.dest_addr);
	return err;
}

static int follow_route(struct query *query)
{
	char text[WEFT_NAME_TEXT_MAX];
	int err;

	if (query->source.family || !query->destination.family || query->settings.iface[0])
		return 0;
	err = weft_route_source(&query->destination, &query->source);
	if (err)
		weft_info(CORE, "no route to %s: %s", weft_name_text(&query->destination, text),
			  fi_strerror(-err));
	return err ? -FI_ENODATA : 0;
}

/* The resource's address in the family that suits the query. Its own family is 0 if there is none. */
static const struct weft_name *resource_address(const struct query *query,
						const struct weft_resource *resource)
{
	uint16_t family = query->source.family ? query->source.family : query->destination.family;

	if (query->format == FI_SOCKADDR_IN)
		return &resource->ipv4;
	if (query->format == FI_SOCKADDR_IN6)
		return &resource->ipv6;
	return weft_resource_address(resource, family);
}

static bool choose_source(const struct query *query, const struct weft_resource *resource,
			  struct weft_name *source)
{
	const struct weft_name *own = resource_address(query, resource);

	*source = query->source;
	if (source->family && !weft_name_is_wildcard(source))
		return true;
	if (!own->family) {
		weft_info(CORE, "%s has no address of the format in the hints", resource->iface);
		return false;
	}
	/* A wildcard stays one, unless the user has confined weft to an interface. */
	if (source->family != own->family || query->settings.iface[0]) {
		*source = *own;
		source->port = query->source.port;
	}
	return true;
}

static bool has_source(const struct query *query, const struct weft_resource *resource)
{
	return resource->iface_is_own && query->source.family &&
	       weft_resource_has_address(resource, &query->source);
}

static bool resource_is_wanted(const struct query *query, const struct weft_resource *resource)
{
	const struct fi_domain_attr *attr = query->hints ? query->hints->domain_attr : NULL;
	struct fid_domain *domain = attr ? attr->domain : NULL;
	const char *name = attr ? attr->name : NULL;

	if ((name && strcmp(name, resource->name) != 0) ||
	    (domain && strcmp(weft_domain(domain)->resource.name, resource->name) != 0)) {
		weft_info(CORE, "the hints ask for another domain than %s", resource->name);
		return false;
	}
	if (!resource->on_request || name || domain || weft_info_only_lists(query->hints) ||
	    has_source(query, resource))
		return true;
	weft_info(CORE, "%s is offered only on request, because %s", resource->name,
		  resource->order_reason);
	return false;
}

static bool is_open_pep(const struct fid *handle)
{
	bool found;

	weft_handles_lock();
	found = weft_handle_find(handle, FI_CLASS_PEP);
	weft_handles_unlock();
	return found;
}

/* Leaves *entry alone if the resource does not suit. On failure, the caller still frees it. */
static int describe_resource(const struct query *query, const struct weft_resource *resource,
			     enum fi_ep_type type, struct fi_info **entry)
{
	uint32_t format = format_for(query, type);
	struct weft_name source;
	struct fi_info *info;

	if (!resource_is_wanted(query, resource) || !choose_source(query, resource, &source))
		return 0;
	info = weft_info_fill(query->hints, type, &query->settings);
	if (!info)
		return -FI_ENOMEM;
	*entry = info;
	info->addr_format = format;
	if (type == FI_EP_MSG && query->hints && is_open_pep(query->hints->handle))
		info->handle = query->hints->handle;
	info->domain_attr->name = weft_allocated(strdup(resource->name));
	if (!info->domain_attr->name || !weft_info_set_nic(info, resource) ||
	    !weft_address_duplicate(format, &source, &info->src_addr, &info->src_addrlen) ||
	    !weft_address_duplicate(query->plain_destination ? format ?: FI_SOCKADDR : format,
				    &query->destination, &info->dest_addr, &info->dest_addrlen))
		return -FI_ENOMEM;
	if (!query->gives_source && !query->settings.iface[0] && !weft_name_is_wildcard(&source) &&
	    !weft_name_is_loopback(&source) && !weft_name_is_opaque(&source))
		weft_address_mark(info->src_addr, &source);
	return 0;
}

/* Moves the resources whose own interface has the source to the front, keeping the order otherwise. */
static void promote_owners(const struct query *query, struct weft_resource *resources, int count)
{
	for (int i = 0, owners = 0; i < count; i++) {
		struct weft_resource resource = resources[i];

		if (!has_source(query, &resource))
			continue;
		memmove(&resources[owners + 1], &resources[owners],
			(size_t)(i - owners) * sizeof(resource));
		resources[owners++] = resource;
	}
}

static int describe_resources(const struct query *query, struct fi_info **info)
{
	/* A consumer that asks for no type takes the first. */
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG };
	struct fi_info *head = NULL, **tail = &head;
	struct weft_resource *resources;
	bool unasked = weft_info_only_lists(query->hints) && weft_log_is_muted();
	int err = 0, count = (unasked ? weft_resources_peek : weft_resources_list)(&query->settings,
										   &resources);

	if (count < 0)
		return count;
	promote_owners(query, resources, count);
	for (size_t t = 0; t < ARRAY_SIZE(types); t++) {
		if (!weft_info_suits_type(query->hints, types[t]))
			continue;
		for (int i = 0; i < count && !err; i++) {
			err = describe_resource(query, &resources[i], types[t], tail);
			if (*tail)
				tail = &(*tail)->next;
		}
	}
	free(resources);
	if (err) {
		fi_freeinfo(head);
		return err;
	}
	*info = head;
	return head ? 0 : -FI_ENODATA;
}

int weft_getinfo(uint32_t api_version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info)
{
	struct query query = { .hints = hints };

	/* Any answer would list weft under ofi_rxm and ofi_rxd, ahead of weft itself. */
	if (flags & CORE_PROVIDERS_ONLY)
		return -FI_ENODATA;
	if (weft_info_check(api_version, hints) || (hints && !open_objects_are_ours(hints)))
		return -FI_ENODATA;
	if (weft_settings_read(&query.settings) || read_addresses(&query, node, service, flags) ||
	    follow_route(&query))
		return -FI_ENODATA;
	return describe_resources(&query, info);
}
