/* An endpoint's name: where it listens and, in the opaque form, who it is. */
#pragma once

#include <netinet/in.h>
#include <string.h>
#include <weft/base/compiler.h>

/* Sits where a socket address has its family, and is no family. */
#define WEFT_NAME_MAGIC 0xf7e7
#define WEFT_NAME_TEXT_MAX 96
#define WEFT_NAME_OTHERS 3

/* Unused bytes are zero, so names compare with memcmp. This is also the form on the wire. */
struct weft_name {
	uint16_t magic;
	uint16_t family;     /* AF_INET or AF_INET6 */
	uint16_t port;	     /* in network order */
	uint16_t other_port; /* of an opaque name: where it listens on each interface, or 0 */
	union {
		uint8_t ip[16];
		/* With that port, what IPv4 leaves free has more of the host's addresses, or zeroes. */
		struct {
			struct in_addr ipv4, others[WEFT_NAME_OTHERS];
		};
	};
	uint64_t incarnation; /* never 0 in an opaque name, always 0 in a socket address */
	uint64_t token;	      /* likewise; a peer must prove that it knows this */
};

_Static_assert(sizeof(struct weft_name) == 40, "names are on the wire");

union weft_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

static inline bool weft_name_is_opaque(const struct weft_name *name)
{
	return name->incarnation != 0;
}

static inline bool weft_name_has_ip(const struct weft_name *name, const struct weft_name *other)
{
	return name->family == other->family &&
	       !memcmp(name->ip, other->ip,
		       name->family == AF_INET ? sizeof(name->ipv4) : sizeof(name->ip));
}

static inline bool weft_name_is_ipv4_loopback(const struct weft_name *name)
{
	return name->family == AF_INET && name->ip[0] == IN_LOOPBACKNET;
}

/* The port too. */
static inline bool weft_name_has_address(const struct weft_name *name,
					 const struct weft_name *other)
{
	return weft_name_has_ip(name, other) && name->port == other->port;
}

/* Whether bytes from a user or a peer are a well-formed name. */
bool weft_name_is_valid(const struct weft_name *name);
bool weft_name_is_wildcard(const struct weft_name *name);
bool weft_name_is_loopback(const struct weft_name *name);
/* -FI_EINVAL for another family. An IPv4-mapped address becomes IPv4. */
int weft_name_from_sockaddr(struct weft_name *name, const void *sockaddr);
socklen_t weft_name_to_sockaddr(const struct weft_name *name, union weft_sockaddr *sockaddr);
/* Only its IP address and port. */
struct weft_name weft_name_address(const struct weft_name *name);
/* In these two, an IPv4 address is mapped. */
struct in6_addr weft_name_to_ipv6(const struct weft_name *name);
struct weft_name weft_name_from_ipv6(const struct in6_addr *ip, uint16_t port);
/* Stands for the name in tables: never 0, and distinct for any two IPv4 socket addresses. */
uint64_t weft_name_id(const struct weft_name *name);
/* "IP:port" or "[IP]:port", for messages; never the token. Returns text. */
const char *weft_name_text(const struct weft_name *name, char text[WEFT_NAME_TEXT_MAX]);
