/* The host's interfaces by which other hosts may reach an endpoint. */
#pragma once

#include <net/if.h>
#include <weft/base/name.h>

/* Eight rails, a management network, and some to spare. */
#define WEFT_NETIFS_MAX 12

struct weft_netif {
	struct weft_name address; /* one of its own, with port 0 */
	char name[IF_NAMESIZE];
	uint32_t index;
	uint32_t speed; /* in Mbit/s. With 0 it serves only to survive. */
	uint8_t prefix; /* of the address in its IPv6 form */
	uint8_t doubts;
};

/* The likeliest and fastest first, so that the order is the same for all endpoints of a host. */
struct weft_netifs {
	unsigned int count;
	unsigned int own; /* the one with the endpoint's address */
	struct weft_netif all[WEFT_NETIFS_MAX];
};

/* Leaves out tunnels and loopback. The list is empty if no other interface has that address. */
int weft_netifs_list(const struct weft_name *own, struct weft_netifs *netifs);
/* The place of the one that has the address, or -1. */
int weft_netifs_find(const struct weft_netifs *netifs, const struct in6_addr *ip);
/* A bit for each that has lost its carrier or its address. None if that cannot be told. */
unsigned int weft_netifs_down(const struct weft_netifs *netifs);

bool weft_netif_is_on_link(const struct weft_netif *netif, const struct in6_addr *ip);
/*
 * Makes a socket use that interface whatever the routes say, which is needed where several share a
 * subnet. Before Linux 5.7 it takes CAP_NET_RAW.
 */
bool weft_netif_bind(const struct weft_netif *netif, int fd);
