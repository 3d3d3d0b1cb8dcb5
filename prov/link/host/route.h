/* The kernel's routing tables, and its news of interfaces. Nothing is sent to the network. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

/*
 * Whether a route leads out of that interface, from one of its addresses to another. IPv4 addresses
 * come mapped. False also if the kernel cannot be asked.
 */
bool weft_route_exists(uint32_t ifindex, const struct in6_addr *from, const struct in6_addr *to);

/* A socket that is readable once an interface or an address has changed. Else an error. */
int weft_netif_events_open(void);
void weft_netif_events_drain(int fd);
