#include <weft/base/alloc.h>
#include "hosts.h"

static uint64_t key_of(const struct in6_addr *ip)
{
	struct weft_name address = weft_name_from_ipv6(ip, 0);

	return weft_name_id(&address);
}

static uint16_t port_in(const struct weft_name *name)
{
	return name->other_port ?: name->port;
}

static bool can_be_called(const struct in6_addr *ip)
{
	struct weft_name address = weft_name_from_ipv6(ip, 0);

	return weft_name_is_valid(&address) && !weft_name_is_wildcard(&address) &&
	       !weft_name_is_loopback(&address);
}

static bool is_valid(const struct weft_cm_netifs *told)
{
	if (!told->token || !told->port || !told->count || told->count > WEFT_NETIFS_MAX)
		return false;
	for (unsigned int i = 0; i < told->count; i++) {
		if (!can_be_called(&told->all[i].ip))
			return false;
	}
	return true;
}

static bool is_same(const struct weft_host *host, const struct weft_cm_netifs *told)
{
	return host && host->token == told->token && host->port == told->port &&
	       host->count == told->count &&
	       !memcmp(host->all, told->all, host->count * sizeof(*host->all));
}

static uint32_t free_number(struct weft_ip *ip)
{
	while (!++ip->last_host || weft_map_get(&ip->hosts_by_number, ip->last_host))
		;
	return ip->last_host;
}

static struct weft_host *create(struct weft_ip *ip, const struct weft_cm_netifs *told)
{
	struct weft_host *host = weft_malloc(sizeof(*host) + told->count * sizeof(*host->all));
	uint32_t number = free_number(ip);

	if (!host || weft_map_put_dense(&ip->hosts_by_number, number, host)) {
		free(host);
		return NULL;
	}
	*host = (struct weft_host){ .token = told->token,
				    .port = told->port,
				    .count = (uint8_t)told->count,
				    .number = number,
				    .is_local = true };
	for (unsigned int i = 0; i < told->count; i++) {
		host->all[i] = told->all[i];
		host->is_local &= weft_netifs_find(ip->netifs, &told->all[i].ip) >= 0;
		/* Where this fails, later peers only get a record of their own. */
		if (!host->token)
			weft_map_put_dense(&ip->hosts, key_of(&told->all[i].ip), host);
	}
	return host;
}

void weft_host_forget(struct weft_ip *ip, struct weft_channel *channel)
{
	struct weft_host *host = weft_host_get(ip, channel);

	channel->host = 0;
	if (!host || --host->users)
		return;
	for (unsigned int i = 0; i < host->count; i++) {
		if (weft_map_get(&ip->hosts, key_of(&host->all[i].ip)) == host)
			weft_map_remove(&ip->hosts, key_of(&host->all[i].ip));
	}
	weft_map_remove(&ip->hosts_by_number, host->number);
	free(host);
}

/* An endpoint's interfaces never change, and paths under way refer to their places. */
void weft_host_learn(struct weft_ip *ip, struct weft_channel *channel,
		     const struct weft_cm_netifs *told)
{
	struct weft_cm_netifs rest;
	struct weft_host *host;

	if (!ip->netifs->count || (channel->host && channel->opened) || !is_valid(told))
		return;
	weft_host_forget(ip, channel);
	rest = *told;
	if (rest.token == channel->name.token && rest.port == port_in(&channel->name)) {
		rest.token = 0;
		rest.port = 0;
	}
	host = weft_map_get(&ip->hosts, key_of(&rest.all->ip));
	if (!is_same(host, &rest))
		host = create(ip, &rest);
	if (!host)
		return;
	host->users++;
	channel->host = host->number;
}

const struct weft_host *weft_host_of(const struct weft_ip *ip, const struct weft_channel *channel)
{
	struct in6_addr named = weft_name_to_ipv6(&channel->name);
	const struct weft_channel *listed;

	if (channel->host || channel->opened)
		return weft_host_get(ip, channel);
	listed = weft_channel_find(ip->set, channel->name_id, channel->ctx_index);
	if (listed && listed->host)
		return weft_host_get(ip, listed);
	return channel->name.other_port ? weft_map_get(&ip->hosts, key_of(&named)) : NULL;
}

bool weft_host_has_ways(const struct weft_ip *ip, const struct weft_channel *channel)
{
	const struct weft_host *host = ip->netifs->count ? weft_host_of(ip, channel) : NULL;

	if (host)
		return host->count > 1 || ip->netifs->count > 1;
	return ip->netifs->count && channel->name.other_port;
}

static void add_way(struct weft_cm_netifs *ways, const struct weft_name *address)
{
	struct in6_addr ip = weft_name_to_ipv6(address);

	if (can_be_called(&ip))
		ways->all[ways->count++] = (struct weft_cm_netif){ ip, UINT32_MAX };
}

void weft_host_ways(const struct weft_ip *ip, const struct weft_channel *channel,
		    struct weft_cm_netifs *ways)
{
	const struct weft_host *host = weft_host_of(ip, channel);
	struct weft_name name = channel->name;

	*ways = (struct weft_cm_netifs){ .token = host && host->token ? host->token : name.token,
					 .port = host && host->port ? host->port : port_in(&name) };
	if (host) {
		ways->count = host->count;
		memcpy(ways->all, host->all, host->count * sizeof(*host->all));
		return;
	}
	add_way(ways, &name);
	for (size_t i = 0; i < WEFT_NAME_OTHERS && name.family == AF_INET; i++) {
		name.ipv4 = name.others[i];
		add_way(ways, &name);
	}
}

int weft_host_find(const struct weft_cm_netif *all, unsigned int count,
		   const struct weft_name *address)
{
	struct in6_addr ip = weft_name_to_ipv6(address);

	for (unsigned int i = 0; i < count; i++) {
		if (IN6_ARE_ADDR_EQUAL(&all[i].ip, &ip))
			return (int)i;
	}
	return -1;
}

int weft_ip_local_end(const struct weft_ip *ip, int fd)
{
	struct weft_name name;
	struct in6_addr address;

	if (weft_socket_name(fd, WEFT_LOCAL_END, &name))
		return -1;
	address = weft_name_to_ipv6(&name);
	return weft_netifs_find(ip->netifs, &address);
}

void weft_host_note_path(const struct weft_ip *ip, struct weft_channel *channel,
			 const struct weft_cm_io *io)
{
	struct weft_host *host = weft_host_get(ip, channel);
	struct weft_name to;
	int local, remote;

	host->has_detour = false;
	if (!io->with_proof || weft_socket_name(io->fd, WEFT_REMOTE_END, &to))
		return;
	local = weft_ip_local_end(ip, io->fd);
	remote = weft_host_find(host->all, host->count, &to);
	host->has_detour = local >= 0 && remote >= 0 &&
			   !(host->count > 1 && weft_name_has_address(&to, &channel->name));
	host->detour = (struct weft_ip_path){ (uint8_t)local, (uint8_t)remote };
}
