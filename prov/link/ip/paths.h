/* Which of a peer's addresses are worth a call from which interface. Only a call shows what works. */
#pragma once

#include "hosts.h"

/* A peer's addresses, as they look from here. */
struct weft_ip_paths {
	const struct weft_ip *ip;
	struct weft_cm_netifs ways;
	bool is_local;
	uint32_t usual_speed; /* of the domain's interface or the peer's, whichever is slower */
};

/* For a channel of which weft_host_has_ways() is true. */
void weft_ip_paths_get(const struct weft_ip *ip, const struct weft_channel *channel,
		       struct weft_ip_paths *paths);
/* Those from one interface, the likeliest first. Returns their number. */
unsigned int weft_ip_paths_from(const struct weft_ip_paths *paths, unsigned int local,
				struct weft_ip_path found[WEFT_NETIFS_MAX]);
/* Whether it is about as fast as the usual one, by what its two interfaces say. */
bool weft_ip_path_is_fast(const struct weft_ip_paths *paths, struct weft_ip_path path);
bool weft_ip_path_is_on_link(const struct weft_ip_paths *paths, struct weft_ip_path path);
/* Whether the name's address is another host's in a subnet whose interfaces are all down. */
bool weft_ip_is_cut_off(const struct weft_ip *ip, const struct weft_name *name);
