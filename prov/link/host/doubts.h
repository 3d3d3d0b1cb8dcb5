/* How likely it is that other hosts reach an interface. */
#pragma once

#include <ifaddrs.h>
#include <weft/base/name.h>

/* What speaks against other hosts reaching an address, the least first. */
enum weft_doubt {
	WEFT_DOUBT_NOT_IPV4 = 1 << 0,
	WEFT_DOUBT_INWARD = 1 << 1,
	WEFT_DOUBT_SELF_ASSIGNED = 1 << 2,
	WEFT_DOUBT_TUNNEL = 1 << 3,
	WEFT_DOUBT_NO_CARRIER = 1 << 4,
	WEFT_DOUBT_LOOPBACK = 1 << 5,
};

/* The descriptor is any socket. */
unsigned int weft_doubts_of(int fd, const struct ifaddrs *all, const struct ifaddrs *entry,
			    const struct weft_name *address);
bool weft_is_tunnel(const struct ifaddrs *all, const char *iface);
