#include <net/if.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <weft/base/limits.h>
#include "doubts.h"
#include "netif.h"
#include "netif_list.h"

/* Virtual NICs, and ports without a carrier, tell no speed. */
#define GUESSED_SPEED 1000

static uint32_t speed_of(int fd, struct ifreq *request)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	uint32_t speed;

	request->ifr_data = (void *)&settings;
	if (ioctl(fd, SIOCETHTOOL, request))
		return GUESSED_SPEED;
	speed = (uint32_t)settings.speed_hi << 16 | settings.speed;
	return speed && speed != (uint32_t)SPEED_UNKNOWN ? speed : GUESSED_SPEED;
}

static uint8_t prefix_of(const struct ifaddrs *entry)
{
	struct weft_name mask;
	unsigned int bits = entry->ifa_addr->sa_family == AF_INET ? 96 : 0;

	if (!entry->ifa_netmask || weft_name_from_sockaddr(&mask, entry->ifa_netmask))
		return 128;
	for (size_t i = 0; i < sizeof(mask.ip); i++)
		bits += (unsigned int)__builtin_popcount(mask.ip[i]);
	return (uint8_t)bits;
}

/* An IPv4 address may have a label, such as eth0:1, in place of its interface's name. */
static bool identify(const struct ifaddrs *entry, struct weft_netif *netif)
{
	*netif = (struct weft_netif){ 0 };
	snprintf(netif->name, sizeof(netif->name), "%.*s", (int)strcspn(entry->ifa_name, ":"),
		 entry->ifa_name);
	return entry->ifa_addr && !(entry->ifa_flags & IFF_LOOPBACK) &&
	       !weft_name_from_sockaddr(&netif->address, entry->ifa_addr) &&
	       weft_name_is_valid(&netif->address);
}

static bool describe(int fd, const struct ifaddrs *all, const struct ifaddrs *entry,
		     struct weft_netif *netif)
{
	struct ifreq request = { 0 };

	memcpy(request.ifr_name, netif->name, sizeof(request.ifr_name));
	if (ioctl(fd, SIOCGIFINDEX, &request))
		return false;
	netif->index = (uint32_t)request.ifr_ifindex;
	netif->speed = speed_of(fd, &request);
	netif->prefix = prefix_of(entry);
	netif->doubts = weft_doubts_of(fd, all, entry, &netif->address) & ~WEFT_DOUBT_NOT_IPV4;
	return true;
}

static bool goes_before(const struct weft_netif *one, const struct weft_netif *other)
{
	if (one->doubts != other->doubts)
		return one->doubts < other->doubts;
	return one->speed != other->speed ? one->speed > other->speed : one->index < other->index;
}

/* Returns its place. If the list has that many already, the worst one drops out. */
static unsigned int insert(struct weft_netifs *netifs, const struct weft_netif *netif,
			   unsigned int most)
{
	unsigned int place = netifs->count;

	for (; place && goes_before(netif, &netifs->all[place - 1]); place--)
		netifs->all[place] = netifs->all[place - 1];
	netifs->all[place] = *netif;
	netifs->count += netifs->count < most;
	return place;
}

static bool is_listed(const struct weft_netifs *netifs, const char *name)
{
	for (unsigned int i = 0; i < netifs->count; i++) {
		if (!strcmp(netifs->all[i].name, name))
			return true;
	}
	return false;
}

static void add_others(int fd, const struct ifaddrs *all, const struct weft_netif *own, int family,
		       struct weft_netifs *netifs)
{
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		struct weft_netif netif;

		if (!identify(entry, &netif) || netif.address.family != family ||
		    !strcmp(netif.name, own->name) || is_listed(netifs, netif.name) ||
		    !describe(fd, all, entry, &netif) || netif.doubts & WEFT_DOUBT_TUNNEL)
			continue;
		if (netif.doubts & WEFT_DOUBT_INWARD)
			netif.speed = 0;
		insert(netifs, &netif, WEFT_NETIFS_MAX - 1);
	}
}

static void list(int fd, const struct ifaddrs *all, const struct weft_name *address,
		 struct weft_netifs *netifs)
{
	const struct ifaddrs *entry = all;
	struct weft_netif own;

	while (entry && !(identify(entry, &own) && weft_name_has_ip(&own.address, address)))
		entry = entry->ifa_next;
	if (!entry || !describe(fd, all, entry, &own))
		return;
	add_others(fd, all, &own, address->family, netifs);
	add_others(fd, all, &own, address->family == AF_INET ? AF_INET6 : AF_INET, netifs);
	netifs->own = insert(netifs, &own, WEFT_NETIFS_MAX);
}

int weft_netifs_list(const struct weft_name *own, struct weft_netifs *netifs)
{
	struct ifaddrs *all;
	int fd, err;

	netifs->count = 0;
	if (getifaddrs(&all))
		return weft_errno();
	fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	err = fd < 0 ? weft_errno() : 0;
	if (!err) {
		list(fd, all, own, netifs);
		close(fd);
	}
	freeifaddrs(all);
	return err;
}

int weft_netifs_find(const struct weft_netifs *netifs, const struct in6_addr *ip)
{
	struct weft_name address = weft_name_from_ipv6(ip, 0);

	for (unsigned int i = 0; i < netifs->count; i++) {
		if (weft_name_has_ip(&netifs->all[i].address, &address))
			return (int)i;
	}
	return -1;
}

static bool is_down(int fd, const struct weft_netif *netif)
{
	struct ifreq request = { 0 };

	memcpy(request.ifr_name, netif->name, sizeof(request.ifr_name));
	if (ioctl(fd, SIOCGIFFLAGS, &request))
		return errno == ENODEV;
	return !(request.ifr_flags & IFF_RUNNING) || !weft_address_is_local(&netif->address);
}

unsigned int weft_netifs_down(const struct weft_netifs *netifs)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	unsigned int down = 0;

	if (fd < 0) {
		weft_limit_check_errno();
		return 0;
	}
	for (unsigned int i = 0; i < netifs->count; i++)
		down |= (unsigned int)is_down(fd, &netifs->all[i]) << i;
	close(fd);
	return down;
}

bool weft_netif_is_on_link(const struct weft_netif *netif, const struct in6_addr *ip)
{
	struct in6_addr own = weft_name_to_ipv6(&netif->address);
	unsigned int bytes = netif->prefix / 8, bits = netif->prefix % 8;

	return !memcmp(&own, ip, bytes) &&
	       (!bits || !((own.s6_addr[bytes] ^ ip->s6_addr[bytes]) >> (8 - bits)));
}

bool weft_netif_bind(const struct weft_netif *netif, int fd)
{
	return !setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, netif->name, sizeof(netif->name));
}
