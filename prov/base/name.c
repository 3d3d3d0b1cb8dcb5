#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <rdma/fi_errno.h>
#include <weft/base/map.h>
#include <weft/base/name.h>

enum {
	IPV4_SIZE = 4,
	IPV6_SIZE = 16
};

static bool zero_from(const struct weft_name *name, size_t start)
{
	static const uint8_t zeroes[IPV6_SIZE];

	return !memcmp(name->ip + start, zeroes, IPV6_SIZE - start);
}

bool weft_name_is_valid(const struct weft_name *name)
{
	struct in6_addr ip;

	if (name->magic != WEFT_NAME_MAGIC || !name->incarnation != !name->token ||
	    (name->other_port && !weft_name_is_opaque(name)))
		return false;
	if (name->family == AF_INET)
		return name->other_port || zero_from(name, IPV4_SIZE);
	/* A link-local address means nothing without a scope, and a mapped one has its IPv4 form. */
	memcpy(&ip, name->ip, sizeof(ip));
	return name->family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&ip) &&
	       !IN6_IS_ADDR_V4MAPPED(&ip);
}

bool weft_name_is_wildcard(const struct weft_name *name)
{
	return name->family == AF_INET ? !name->ipv4.s_addr : zero_from(name, 0);
}

bool weft_name_is_loopback(const struct weft_name *name)
{
	struct in6_addr ip = weft_name_to_ipv6(name);

	return weft_name_is_ipv4_loopback(name) || IN6_IS_ADDR_LOOPBACK(&ip);
}

int weft_name_from_sockaddr(struct weft_name *name, const void *sockaddr)
{
	union weft_sockaddr copy; /* the caller's may be unaligned */

	*name = (struct weft_name){ .magic = WEFT_NAME_MAGIC, .family = AF_INET };
	memcpy(&copy, sockaddr, sizeof(sa_family_t));
	if (copy.any.sa_family == AF_INET) {
		memcpy(&copy, sockaddr, sizeof(copy.in));
		name->port = copy.in.sin_port;
		memcpy(name->ip, &copy.in.sin_addr, IPV4_SIZE);
		return 0;
	}
	if (copy.any.sa_family != AF_INET6) {
		name->family = 0;
		return -FI_EINVAL;
	}

	memcpy(&copy, sockaddr, sizeof(copy.in6));
	name->port = copy.in6.sin6_port;
	if (IN6_IS_ADDR_V4MAPPED(&copy.in6.sin6_addr)) {
		memcpy(name->ip, copy.in6.sin6_addr.s6_addr + IPV6_SIZE - IPV4_SIZE, IPV4_SIZE);
	} else {
		name->family = AF_INET6;
		memcpy(name->ip, &copy.in6.sin6_addr, IPV6_SIZE);
	}
	return 0;
}

socklen_t weft_name_to_sockaddr(const struct weft_name *name, union weft_sockaddr *sockaddr)
{
	memset(sockaddr, 0, sizeof(*sockaddr));
	if (name->family == AF_INET6) {
		sockaddr->in6.sin6_family = AF_INET6;
		sockaddr->in6.sin6_port = name->port;
		memcpy(&sockaddr->in6.sin6_addr, name->ip, IPV6_SIZE);
		return sizeof(sockaddr->in6);
	}
	sockaddr->in.sin_family = AF_INET;
	sockaddr->in.sin_port = name->port;
	memcpy(&sockaddr->in.sin_addr, name->ip, IPV4_SIZE);
	return sizeof(sockaddr->in);
}

struct in6_addr weft_name_to_ipv6(const struct weft_name *name)
{
	struct in6_addr ip = { .s6_addr[10] = 0xff, .s6_addr[11] = 0xff };
	size_t size = name->family == AF_INET ? IPV4_SIZE : IPV6_SIZE;

	memcpy(ip.s6_addr + IPV6_SIZE - size, name->ip, size);
	return ip;
}

struct weft_name weft_name_from_ipv6(const struct in6_addr *ip, uint16_t port)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6,
					.sin6_port = port,
					.sin6_addr = *ip };
	struct weft_name name;

	weft_name_from_sockaddr(&name, &address);
	return name;
}

struct weft_name weft_name_address(const struct weft_name *name)
{
	struct weft_name address = { .magic = name->magic,
				     .family = name->family,
				     .port = name->port };

	memcpy(address.ip, name->ip, name->family == AF_INET ? IPV4_SIZE : IPV6_SIZE);
	return address;
}

uint64_t weft_name_id(const struct weft_name *name)
{
	const uint64_t top_bit = UINT64_C(1) << 63;
	uint64_t halves[2];
	uint32_t ipv4;

	if (weft_name_is_opaque(name))
		return name->incarnation;
	if (name->family == AF_INET) {
		memcpy(&ipv4, name->ip, sizeof(ipv4));
		return top_bit >> 1 | (uint64_t)ipv4 << 16 | name->port;
	}
	memcpy(halves, name->ip, sizeof(halves));
	return top_bit | weft_hash(weft_hash(weft_hash(halves[0]) ^ halves[1]) ^ name->port);
}

const char *weft_name_text(const struct weft_name *name, char text[WEFT_NAME_TEXT_MAX])
{
	char ip[INET6_ADDRSTRLEN];

	if (!inet_ntop(name->family, name->ip, ip, sizeof(ip)))
		snprintf(ip, sizeof(ip), "?");
	snprintf(text, WEFT_NAME_TEXT_MAX, name->family == AF_INET6 ? "[%s]:%u" : "%s:%u", ip,
		 ntohs(name->port));
	return text;
}
