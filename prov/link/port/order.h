/* Which of a host's ports to offer, and in what order. Nothing here touches a device. */
#pragma once

#include <weft/link/discovery.h>

/*
 * Gives each port its place in FI_WEFT_DEVICES, and leaves out those that have none. Returns false,
 * with the refusal, if a name there matches nothing.
 */
bool weft_ports_select(const char *devices, struct weft_resource *ports, size_t count,
		       char refusal[WEFT_REFUSAL_MAX]);
/* Whether traffic can pass between two ports. */
typedef bool weft_ports_joined(const struct weft_resource *a, const struct weft_resource *b,
			       const void *argument);
/* Sorts them, with those that are left out last, and says which are offered only on request. */
void weft_ports_order(struct weft_resource *ports, size_t count, weft_ports_joined *joined,
		      const void *argument);
