#include "paths.h"

/* A path that is this many times slower than the usual one serves only to survive. */
#define SLOW 3

void weft_ip_paths_get(const struct weft_ip *ip, const struct weft_channel *channel,
		       struct weft_ip_paths *paths)
{
	const struct weft_host *host = weft_host_of(ip, channel);
	struct in6_addr named = weft_name_to_ipv6(&channel->name);
	int place;

	paths->ip = ip;
	paths->is_local = host ? host->is_local : weft_netifs_find(ip->netifs, &named) >= 0;
	weft_host_ways(ip, channel, &paths->ways);
	place = weft_host_find(paths->ways.all, paths->ways.count, &channel->name);
	paths->usual_speed = ip->netifs->all[ip->netifs->own].speed;
	if (place >= 0 && paths->ways.all[place].speed < paths->usual_speed)
		paths->usual_speed = paths->ways.all[place].speed;
}

/* A bit for each interface in whose subnet the address is. */
static unsigned int links_to(const struct weft_netifs *netifs, const struct in6_addr *address)
{
	unsigned int links = 0;

	for (unsigned int i = 0; i < netifs->count; i++)
		links |= (unsigned int)weft_netif_is_on_link(&netifs->all[i], address) << i;
	return links;
}

bool weft_ip_path_is_on_link(const struct weft_ip_paths *paths, struct weft_ip_path path)
{
	return weft_netif_is_on_link(&paths->ip->netifs->all[path.local],
				     &paths->ways.all[path.remote].ip);
}

static bool is_worth_a_call(const struct weft_ip_paths *paths, struct weft_ip_path path)
{
	const struct weft_netifs *netifs = paths->ip->netifs;
	const struct in6_addr *to = &paths->ways.all[path.remote].ip;
	int here = weft_netifs_find(netifs, to);

	/* From another host, an address that this one has too, such as docker0's, leads back here. */
	if (paths->is_local || here >= 0)
		return paths->is_local && here == path.local;
	if ((netifs->all[path.local].address.family == AF_INET) != !!IN6_IS_ADDR_V4MAPPED(to))
		return false;
	return weft_ip_path_is_on_link(paths, path) || !(links_to(netifs, to) & ~paths->ip->down);
}

/* Each interface starts at another address, which pairs up the ports of hosts that are alike. */
unsigned int weft_ip_paths_from(const struct weft_ip_paths *paths, unsigned int local,
				struct weft_ip_path found[WEFT_NETIFS_MAX])
{
	unsigned int count = 0, addresses = paths->ways.count;

	if (!addresses || paths->ip->down & 1U << local)
		return 0;
	for (unsigned int i = 0; i < 2 * addresses; i++) {
		struct weft_ip_path path = { local, (local + i) % addresses };

		if (weft_ip_path_is_on_link(paths, path) == (i < addresses) &&
		    is_worth_a_call(paths, path))
			found[count++] = path;
	}
	return count;
}

bool weft_ip_path_is_fast(const struct weft_ip_paths *paths, struct weft_ip_path path)
{
	return SLOW * weft_min(paths->ip->netifs->all[path.local].speed,
			       paths->ways.all[path.remote].speed) >
	       paths->usual_speed;
}

bool weft_ip_is_cut_off(const struct weft_ip *ip, const struct weft_name *name)
{
	struct in6_addr named = weft_name_to_ipv6(name);
	unsigned int links = ip->down ? links_to(ip->netifs, &named) : 0;

	return links && !(links & ~ip->down) && weft_netifs_find(ip->netifs, &named) < 0;
}
