#include <ifaddrs.h>
#include <net/route.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/file.h>
#include <weft/base/log.h>
#include <weft/base/limits.h>
#include "doubts.h"
#include "netif.h"

enum {
	ROUTE_COLUMNS = 10,
	DISCARD_PORT = 9
};

/* Where a routing table in /proc keeps each field. A default route's prefix is all zeroes. */
struct route_table {
	const char *path;
	int iface, prefix, flags, metric;
	int metric_base;
};

static const struct route_table route_tables[] = {
	{ "/proc/net/route", .iface = 0, .prefix = 7, .flags = 3, .metric = 6, .metric_base = 10 },
	{ "/proc/net/ipv6_route", .iface = 9, .prefix = 1, .flags = 8, .metric = 5,
	  .metric_base = 16 },
};

static bool usable_address(const struct ifaddrs *entry, struct weft_name *name)
{
	return entry->ifa_addr && (entry->ifa_flags & IFF_UP) &&
	       !weft_name_from_sockaddr(name, entry->ifa_addr) && weft_name_is_valid(name);
}

static bool address_of(const struct ifaddrs *entry, const char *iface, struct weft_name *name)
{
	return !strcmp(entry->ifa_name, iface) && usable_address(entry, name);
}

/* Leaves the resource alone unless the interface is up and has an address. */
static bool adopt(const struct ifaddrs *all, const char *iface, const char *reason,
		  struct weft_resource *resource)
{
	bool found = false;

	for (; all; all = all->ifa_next) {
		struct weft_name name, *slot;

		if (!address_of(all, iface, &name))
			continue;
		slot = name.family == AF_INET ? &resource->ipv4 : &resource->ipv6;
		if (!slot->family)
			*slot = name;
		found = true;
	}
	if (!found)
		return false;
	snprintf(resource->iface, sizeof(resource->iface), "%s", iface);
	resource->iface_reason = reason;
	return true;
}

static bool split_route(char *line, char *columns[ROUTE_COLUMNS])
{
	char *rest;

	for (int i = 0; i < ROUTE_COLUMNS; i++) {
		columns[i] = strtok_r(i ? NULL : line, " \t\n", &rest);
		if (!columns[i])
			return false;
	}
	return true;
}

/* -FI_ENOENT if there is none. */
static int default_route(const struct route_table *table, char iface[IF_NAMESIZE])
{
	FILE *file = weft_fopen(table->path);
	char line[256], *columns[ROUTE_COLUMNS];
	uint64_t lowest = UINT64_MAX;

	if (!file)
		return errno == ENOMEM || errno == EMFILE || errno == ENFILE ? -errno : -FI_ENOENT;
	while (fgets(line, sizeof(line), file)) {
		uint64_t flags, metric;
		const char *prefix;

		if (!split_route(line, columns))
			continue;
		prefix = columns[table->prefix];
		flags = strtoull(columns[table->flags], NULL, 16);
		metric = strtoull(columns[table->metric], NULL, table->metric_base);
		if (prefix[strspn(prefix, "0")] || (flags & (RTF_UP | RTF_REJECT)) != RTF_UP ||
		    metric >= lowest)
			continue;
		lowest = metric;
		snprintf(iface, IF_NAMESIZE, "%s", columns[table->iface]);
	}
	fclose(file);
	return lowest != UINT64_MAX ? 0 : -FI_ENOENT;
}

/* An IPv6 address cannot be bound until its link has shown it to be unique. */
static bool is_tentative(const struct weft_name *address)
{
	union weft_sockaddr own;
	socklen_t length = weft_name_to_sockaddr(address, &own);
	int fd = address->family == AF_INET6 ? socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
	bool tentative = fd >= 0 && bind(fd, &own.any, length) && errno == EADDRNOTAVAIL;

	if (fd >= 0)
		close(fd);
	return tentative;
}

static int adopt_likeliest(const struct ifaddrs *all, struct weft_resource *resource)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const struct ifaddrs *best = NULL;
	unsigned int least = UINT_MAX;

	if (fd < 0)
		return weft_errno();
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		struct weft_name address;
		unsigned int doubts = usable_address(entry, &address) ?
					      weft_doubts_of(fd, all, entry, &address) :
					      UINT_MAX;

		if (doubts < least && !is_tentative(&address)) {
			least = doubts;
			best = entry;
		}
	}
	close(fd);
	if (!best) {
		weft_warn(CORE, "no interface is up and has an address, not even loopback");
		return -FI_ENODATA;
	}
	adopt(all, best->ifa_name,
	      least == WEFT_DOUBT_LOOPBACK ?
		      "there is no default route, and no other interface has an address" :
		      "it is the likeliest, and no default route says otherwise",
	      resource);
	return 0;
}

static int adopt_unaided(const struct ifaddrs *all, uint32_t own_ifindex,
			 struct weft_resource *resource)
{
	char iface[IF_NAMESIZE];

	resource->iface_is_own = own_ifindex && if_indextoname(own_ifindex, iface) &&
				 adopt(all, iface, "it is the port's own", resource);
	if (resource->iface_is_own)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(route_tables); i++) {
		int err = default_route(&route_tables[i], iface);

		if (!err && !weft_is_tunnel(all, iface) &&
		    adopt(all, iface, "it has the default route", resource))
			return 0;
		/* A guess might give a name that no other host can reach. */
		if (err && err != -FI_ENOENT)
			return err;
	}
	return adopt_likeliest(all, resource);
}

static bool adopt_named(const struct ifaddrs *all, const char *iface,
			struct weft_resource *resource)
{
	static atomic_bool told;
	char text[4 * IF_NAMESIZE + 1];

	if (adopt(all, iface, "FI_WEFT_IFACE names it", resource))
		return true;
	if (weft_log_once(&told))
		weft_print_stderr(
			"FI_WEFT_IFACE='%s' is not valid: it takes an interface that is up and has an address",
			weft_printable(text, sizeof(text), iface));
	return false;
}

int weft_netif_choose(const struct weft_settings *settings, uint32_t own_ifindex,
		      struct weft_resource *resource)
{
	struct ifaddrs *all;
	int err;

	if (getifaddrs(&all)) {
		err = weft_errno();
		weft_warn(CORE, "cannot list the interfaces: %s", fi_strerror(-err));
		return err;
	}
	if (settings->iface[0])
		err = adopt_named(all, settings->iface, resource) ? 0 : -FI_ENODATA;
	else
		err = adopt_unaided(all, own_ifindex, resource);
	freeifaddrs(all);
	return err;
}

bool weft_resource_has_address(const struct weft_resource *resource, const struct weft_name *name)
{
	struct weft_name own;
	struct ifaddrs *all;
	bool found = false;

	if (getifaddrs(&all)) {
		weft_limit_check_errno();
		return false;
	}
	for (const struct ifaddrs *entry = all; entry && !found; entry = entry->ifa_next)
		found = address_of(entry, resource->iface, &own) && weft_name_has_ip(&own, name);
	freeifaddrs(all);
	return found;
}

int weft_host_addresses(int family, struct weft_name *addresses, int most)
{
	struct ifaddrs *all;
	int count = 0;

	if (getifaddrs(&all))
		return weft_errno();
	for (const struct ifaddrs *entry = all; entry && count < most; entry = entry->ifa_next)
		count += usable_address(entry, &addresses[count]) &&
			 (family == AF_INET6 || addresses[count].family == AF_INET);
	freeifaddrs(all);
	return count;
}

int weft_route_source(const struct weft_name *destination, struct weft_name *source)
{
	struct weft_name target = *destination;
	union weft_sockaddr address;
	socklen_t length;
	int fd, err;

	/* Connecting a datagram socket only looks up the route. */
	if (!target.port)
		target.port = htons(DISCARD_PORT);
	length = weft_name_to_sockaddr(&target, &address);
	fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return weft_errno();
	if (connect(fd, &address.any, length) || getsockname(fd, &address.any, &length))
		err = weft_errno();
	else
		err = weft_name_from_sockaddr(source, &address);
	close(fd);
	source->port = 0;
	return !err && !weft_name_is_valid(source) ? -FI_EADDRNOTAVAIL : err;
}

bool weft_address_is_local(const struct weft_name *name)
{
	struct weft_name any_port = *name;
	union weft_sockaddr address;
	int fd = socket(name->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool local;

	if (fd < 0) {
		weft_limit_check_errno();
		return true;
	}
	any_port.port = 0;
	local = !bind(fd, &address.any, weft_name_to_sockaddr(&any_port, &address)) ||
		errno != EADDRNOTAVAIL;
	close(fd);
	return local;
}
