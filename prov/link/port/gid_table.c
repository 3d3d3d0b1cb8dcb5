#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/limits.h>
#include <weft/base/name.h>
#include "gid_table.h"

static const struct sockaddr_ll *ethernet_link(const struct ifaddrs *entry)
{
	const struct sockaddr_ll *link = (const void *)entry->ifa_addr;

	return link && link->sll_family == AF_PACKET && link->sll_halen == WEFT_MAC_SIZE ? link :
											   NULL;
}

static const struct ifaddrs *find_link(const struct weft_gid_table *table, uint32_t ifindex)
{
	const struct ifaddrs *entry = table->interfaces;

	while (entry &&
	       !(ethernet_link(entry) && (uint32_t)ethernet_link(entry)->sll_ifindex == ifindex))
		entry = entry->ifa_next;
	return entry;
}

const uint8_t *weft_gid_table_mac(const struct weft_gid_table *table, uint32_t ifindex)
{
	const struct ifaddrs *link = find_link(table, ifindex);

	return link ? ethernet_link(link)->sll_addr : NULL;
}

/* An IPv4 address may have a label, such as eth0:1. */
static bool is_address_of(const struct ifaddrs *entry, const struct ifaddrs *link,
			  struct weft_name *address)
{
	size_t length = strcspn(entry->ifa_name, ":");

	return length == strlen(link->ifa_name) &&
	       !strncmp(entry->ifa_name, link->ifa_name, length) && entry->ifa_addr &&
	       !weft_name_from_sockaddr(address, entry->ifa_addr);
}

/* The kernel makes this one from the MAC address, whether or not the interface has it. */
static bool is_default_gid(const union ibv_gid *gid, const uint8_t *mac)
{
	const uint8_t made[sizeof(*gid)] = {
		0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5],
	};

	return !memcmp(gid->raw, made, sizeof(made));
}

/* The kernel lists every namespace's entries, each with the number that its interface has there. */
static bool is_own(const struct weft_gid_table *table, const struct ibv_gid_entry *gid)
{
	const struct ifaddrs *link = find_link(table, gid->ndev_ifindex);

	if (!link)
		return false;
	for (const struct ifaddrs *entry = table->interfaces; entry; entry = entry->ifa_next) {
		struct weft_name address;
		struct in6_addr ip;

		if (!is_address_of(entry, link, &address))
			continue;
		ip = weft_name_to_ipv6(&address);
		if (!memcmp(&ip, gid->gid.raw, sizeof(ip)))
			return true;
	}
	return is_default_gid(&gid->gid, ethernet_link(link)->sll_addr);
}

/* ibv_query_gid_table fails unless there is room for the entries of every port. */
static size_t capacity_of(struct ibv_context *context)
{
	struct ibv_device_attr device;
	struct ibv_port_attr attr;
	size_t capacity = 0;

	if (ibv_query_device(context, &device))
		return 0;
	for (unsigned int number = 1; number <= device.phys_port_cnt; number++) {
		if (!ibv_query_port(context, (uint8_t)number, &attr))
			capacity += (size_t)attr.gid_tbl_len;
	}
	return capacity;
}

static int read_gids(struct ibv_context *context, uint8_t port, struct weft_gid_table *table)
{
	size_t capacity = capacity_of(context);
	ssize_t count;

	table->entries = weft_calloc(capacity + 1, sizeof(*table->entries));
	if (!table->entries)
		return -FI_ENOMEM;
	count = ibv_query_gid_table(context, table->entries, capacity, 0);
	for (ssize_t i = 0; i < count; i++) {
		struct ibv_gid_entry entry = table->entries[i];

		if (entry.port_num != port)
			continue;
		if (!is_own(table, &entry))
			entry.ndev_ifindex = 0;
		table->entries[table->count++] = entry;
	}
	return count < 0 ? -FI_EIO : 0;
}

static int add_addresses(struct weft_gid_table *table, uint8_t port, const struct ifaddrs *link)
{
	for (const struct ifaddrs *entry = table->interfaces; entry; entry = entry->ifa_next) {
		struct ibv_gid_entry *entries;
		struct weft_name address;
		struct in6_addr ip;

		if (!is_address_of(entry, link, &address) || !weft_name_is_valid(&address))
			continue;
		entries = weft_reallocarray(table->entries, table->count + 1, sizeof(*entries));
		if (!entries)
			return -FI_ENOMEM;
		table->entries = entries;
		entries[table->count] = (struct ibv_gid_entry){
			.port_num = port,
			.gid_type = IBV_GID_TYPE_ROCE_V2,
			.ndev_ifindex = (uint32_t)ethernet_link(link)->sll_ifindex,
		};
		ip = weft_name_to_ipv6(&address);
		memcpy(entries[table->count++].gid.raw, &ip, sizeof(ip));
	}
	return 0;
}

/* Its one GID starts with its MAC address, which its VLANs share. rdma_cm goes by that too. */
static int read_iwarp(struct ibv_context *context, uint8_t port, struct weft_gid_table *table)
{
	union ibv_gid gid;
	int err = ibv_query_gid(context, port, 0, &gid) ? -FI_EIO : 0;

	for (const struct ifaddrs *link = table->interfaces; link && !err; link = link->ifa_next) {
		if (ethernet_link(link) && link->ifa_flags & IFF_UP &&
		    !memcmp(ethernet_link(link)->sll_addr, gid.raw, WEFT_MAC_SIZE))
			err = add_addresses(table, port, link);
	}
	return err;
}

int weft_gid_table_read(struct ibv_context *context, uint8_t port, struct weft_gid_table *table)
{
	*table = (struct weft_gid_table){ 0 };
	if (getifaddrs(&table->interfaces))
		return weft_errno();
	if (context->device->transport_type == IBV_TRANSPORT_IWARP)
		return read_iwarp(context, port, table);
	return read_gids(context, port, table);
}

void weft_gid_table_free(struct weft_gid_table *table)
{
	if (table->interfaces)
		freeifaddrs(table->interfaces);
	free(table->entries);
}
