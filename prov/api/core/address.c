#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include <weft/base/limits.h>
#include <weft/base/map.h>
#include "address.h"
#include "compat.h"

#define URI_SCHEME "fi_sockaddr"

size_t weft_address_size(uint32_t format)
{
	switch (format) {
	case FI_FORMAT_UNSPEC:
		return sizeof(struct weft_name);
	case FI_SOCKADDR:
	case FI_SOCKADDR_IP:
	case FI_SOCKADDR_IN:
		return sizeof(struct sockaddr_in);
	case FI_SOCKADDR_IN6:
		return sizeof(struct sockaddr_in6);
	default:
		return 0;
	}
}

/* 0 if the format does not take an address that starts so. */
static size_t size_by_family(uint32_t format, uint16_t family)
{
	if (family == WEFT_NAME_MAGIC)
		return sizeof(struct weft_name);
	if (family == AF_INET && format != FI_SOCKADDR_IN6)
		return sizeof(struct sockaddr_in);
	if (family == AF_INET6 && format != FI_SOCKADDR_IN)
		return sizeof(struct sockaddr_in6);
	return 0;
}

/* Each form has two bytes that mean nothing in an address with no token. */
static size_t mark_offset(const void *address)
{
	uint16_t family;

	memcpy(&family, address, sizeof(family));
	if (family == WEFT_NAME_MAGIC)
		return offsetof(struct weft_name, other_port);
	return family == AF_INET ? offsetof(struct sockaddr_in, sin_zero) :
				   offsetof(struct sockaddr_in6, sin6_flowinfo);
}

/* It depends on the IP address, so that it does not survive a program's change of that. */
static uint16_t mark_for(const struct weft_name *name)
{
	struct weft_name ip = *name;

	ip.port = 0;
	return (uint16_t)weft_hash(weft_name_id(&ip)) | 0x8000;
}

void weft_address_mark(void *address, const struct weft_name *name)
{
	memcpy((char *)address + mark_offset(address), &(uint16_t){ mark_for(name) },
	       sizeof(uint16_t));
}

bool weft_address_is_marked(const void *address, const struct weft_name *name)
{
	return !weft_name_is_opaque(name) &&
	       !memcmp((const char *)address + mark_offset(address), &(uint16_t){ mark_for(name) },
		       sizeof(uint16_t));
}

int weft_address_import(uint32_t format, const void *address, size_t length, struct weft_name *name)
{
	uint16_t family;
	size_t size;

	if (!address || !weft_address_size(format) || (length && length < sizeof(family)))
		return -FI_EINVAL;
	memcpy(&family, address, sizeof(family));
	size = size_by_family(format, family);
	if (!size || (length && length < size))
		return -FI_EINVAL;

	if (family == WEFT_NAME_MAGIC)
		memcpy(name, address, size);
	else if (weft_name_from_sockaddr(name, address))
		return -FI_EINVAL;
	if (weft_address_is_marked(address, name))
		name->other_port = 0;
	return weft_name_is_valid(name) ? (int)size : -FI_EINVAL;
}

static socklen_t to_sockaddr(uint32_t format, const struct weft_name *name,
			     union weft_sockaddr *sockaddr)
{
	if (format != FI_SOCKADDR_IN6 || name->family != AF_INET)
		return weft_name_to_sockaddr(name, sockaddr);

	sockaddr->in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					       .sin6_port = name->port,
					       .sin6_addr = weft_name_to_ipv6(name) };
	return sizeof(sockaddr->in6);
}

size_t weft_address_export(uint32_t format, const struct weft_name *name, void *buffer, size_t size)
{
	union weft_sockaddr sockaddr;
	const void *bytes = name;
	size_t length = sizeof(*name);

	if (format != FI_FORMAT_UNSPEC && !weft_name_is_opaque(name)) {
		length = to_sockaddr(format, name, &sockaddr);
		bytes = &sockaddr;
	}
	if (buffer)
		memcpy(buffer, bytes, weft_min(size, length));
	return length;
}

int weft_address_get(uint32_t format, const struct weft_name *name, void *buffer, size_t *size)
{
	size_t room;

	if (!size)
		return -FI_EINVAL;
	room = buffer ? *size : 0;
	*size = weft_address_export(format, name, buffer, room);
	return *size > room ? -FI_ETOOSMALL : 0;
}

bool weft_address_duplicate(uint32_t format, const struct weft_name *name, void **address,
			    size_t *length)
{
	if (!name->family)
		return true;
	*length = weft_address_export(format, name, NULL, 0);
	*address = weft_malloc(*length);
	return *address && weft_address_export(format, name, *address, *length);
}

static int unresolved(const char *node, const char *service, const char *reason)
{
	char node_text[NI_MAXHOST], service_text[NI_MAXSERV];

	weft_warn(CORE, "cannot use node '%s', service '%s': %s",
		  weft_printable(node_text, sizeof(node_text), node ? node : ""),
		  weft_printable(service_text, sizeof(service_text), service ? service : ""),
		  reason);
	return -FI_ENODATA;
}

/* getaddrinfo would take such a number modulo 65536. */
static bool port_overflows(const char *service)
{
	char *end;
	unsigned long number = strtoul(service, &end, 10);

	return !*end && number > UINT16_MAX;
}

static int look_up(uint32_t format, const char *node, const char *service, uint64_t flags,
		   struct weft_name *name)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *results, *best;
	int err;

	if (service && port_overflows(service))
		return unresolved(node, service, "ports end at 65535");
	if (format == FI_SOCKADDR_IN)
		hints.ai_family = AF_INET;
	if (format == FI_SOCKADDR_IN6)
		hints.ai_family = AF_INET6;
	if (flags & FI_SOURCE)
		hints.ai_flags |= AI_PASSIVE;
	if (flags & FI_NUMERICHOST)
		hints.ai_flags |= AI_NUMERICHOST;

	err = getaddrinfo(node, service ? service : "0", &hints, &results);
	if (err == EAI_MEMORY)
		weft_limit_hit(WEFT_LIMIT_MEMORY);
	else if (err == EAI_SYSTEM)
		weft_limit_check_errno();
	if (err)
		return unresolved(node, service, gai_strerror(err));
	best = results;
	while (best->ai_family != AF_INET && best->ai_next)
		best = best->ai_next;
	err = weft_name_from_sockaddr(name, (best->ai_family == AF_INET ? best : results)->ai_addr);
	freeaddrinfo(results);
	if (err || !weft_name_is_valid(name))
		return unresolved(node, service, "it takes IPv4, or IPv6 that is not link-local");
	return 0;
}

/* Takes "host", "host:port", "[host]" and "[host]:port". Further fields and a query mean nothing here. */
static int look_up_uri(uint32_t format, const char *uri, uint64_t flags, struct weft_name *name)
{
	size_t length = strcspn(uri, "/?");
	char text[NI_MAXHOST + NI_MAXSERV], *host = text, *rest;

	if (length >= sizeof(text))
		return unresolved(uri, NULL, "malformed address");
	memcpy(text, uri, length);
	text[length] = '\0';
	rest = host + strcspn(host, *host == '[' ? "]" : ":");
	if (*host == '[') {
		if (!*rest || (rest[1] && rest[1] != ':'))
			return unresolved(uri, NULL, "malformed address");
		host++;
		*rest++ = '\0';
	}
	if (*rest)
		*rest++ = '\0';
	return look_up(format, *host ? host : NULL, *rest ? rest : NULL, flags, name);
}

int weft_address_resolve(uint32_t format, const char *node, const char *service, uint64_t flags,
			 struct weft_name *name)
{
	const char *separator = node ? strstr(node, "://") : NULL;

	if (!separator)
		return look_up(format, node, service, flags, name);
	if (service || strncmp(node, URI_SCHEME, strlen(URI_SCHEME)) != 0)
		return unresolved(node, service, "a URI must be a socket address, with no service");
	return look_up_uri(format, separator + strlen("://"), flags, name);
}

size_t weft_address_text(uint32_t format, const struct weft_name *name, char *buffer, size_t size)
{
	char text[WEFT_NAME_TEXT_MAX];
	int length;

	if (!buffer)
		size = 0;
	weft_name_text(name, text);
	if (weft_name_is_opaque(name))
		length =
			snprintf(buffer, size, "fi_weft://%s/%016" PRIx64, text, name->incarnation);
	else
		length = snprintf(buffer, size, URI_SCHEME "_in%s://%s",
				  name->family == AF_INET6 ? "6" : "", text);
	return (size_t)length + 1;
}
