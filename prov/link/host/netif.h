/* The network interface on which a resource's endpoints listen. */
#pragma once

#include <weft/link/discovery.h>

/*
 * Fills in the resource's interface and addresses by the rules of docs/settings.md. own_ifindex is
 * the verbs port's interface, or 0. Fails with -FI_ENODATA, having said why, when none will do.
 */
int weft_netif_choose(const struct weft_settings *settings, uint32_t own_ifindex,
		      struct weft_resource *resource);
/* The first addresses that a wildcard of the family stands for. Returns their number, or an error. */
int weft_host_addresses(int family, struct weft_name *addresses, int most);

/* Whether the name's IP address is one of this network namespace's. True if that cannot be told. */
bool weft_address_is_local(const struct weft_name *name);
