#include <net/if.h>
#include <linux/ethtool.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include "doubts.h"
#include "sysfs.h"

bool weft_is_tunnel(const struct ifaddrs *all, const char *iface)
{
	for (; all; all = all->ifa_next) {
		const struct sockaddr_ll *link = (const void *)all->ifa_addr;

		if (strcmp(all->ifa_name, iface) != 0)
			continue;
		if (all->ifa_flags & IFF_POINTOPOINT)
			return true;
		if (link && link->sll_family == AF_PACKET && link->sll_hatype != ARPHRD_ETHER &&
		    link->sll_hatype != ARPHRD_INFINIBAND)
			return true;
	}
	/* A tap passes for Ethernet. */
	return weft_sysfs_number(0, "/sys/class/net/%s/tun_flags", iface) >= 0;
}

/* A bridge mostly serves this host's containers. /sys may be another network namespace's. */
static bool is_inward(int fd, const char *iface)
{
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	struct ifreq request = { .ifr_data = (void *)&info };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", iface);
	return !ioctl(fd, SIOCETHTOOL, &request) &&
	       (!strcmp(info.driver, "bridge") || !strcmp(info.driver, "dummy"));
}

unsigned int weft_doubts_of(int fd, const struct ifaddrs *all, const struct ifaddrs *entry,
			    const struct weft_name *address)
{
	bool ipv4 = address->family == AF_INET;

	if (entry->ifa_flags & IFF_LOOPBACK)
		return WEFT_DOUBT_LOOPBACK;
	return (ipv4 ? 0 : WEFT_DOUBT_NOT_IPV4) |
	       (is_inward(fd, entry->ifa_name) ? WEFT_DOUBT_INWARD : 0) |
	       (ipv4 && address->ip[0] == 169 && address->ip[1] == 254 ? WEFT_DOUBT_SELF_ASSIGNED :
									 0) |
	       (weft_is_tunnel(all, entry->ifa_name) ? WEFT_DOUBT_TUNNEL : 0) |
	       (entry->ifa_flags & IFF_RUNNING ? 0 : WEFT_DOUBT_NO_CARRIER);
}
