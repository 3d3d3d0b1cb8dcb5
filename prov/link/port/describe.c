#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include "link/host/sysfs.h"
#include "describe.h"
#include "gid_select.h"

#define GIGABIT UINT64_C(1000000000)

/* Such as "2.5 Gb/sec (1X SDR)". The kernel knows speeds that are newer than libibverbs. */
static uint64_t speed_of(const struct ibv_device *device, uint8_t number)
{
	char line[64], *end;
	uint64_t speed;

	if (!weft_sysfs_line(line, sizeof(line), "%s/ports/%u/rate", device->ibdev_path, number))
		return 0;
	speed = strtoull(line, &end, 10) * GIGABIT;
	return end[0] == '.' && end[1] == '5' ? speed + GIGABIT / 2 : speed;
}

/* Such as 0000:3b:00.1. libfabric has no room for a longer domain. */
static bool parse_pci(const char *text, struct fi_pci_attr *pci)
{
	if (strlen(text) != strlen("0000:00:00.0") || text[4] != ':' || text[7] != ':' ||
	    text[10] != '.')
		return false;
	*pci = (struct fi_pci_attr){ .domain_id = (uint16_t)strtoul(text, NULL, 16),
				     .bus_id = (uint8_t)strtoul(text + 5, NULL, 16),
				     .device_id = (uint8_t)strtoul(text + 8, NULL, 16),
				     .function_id = (uint8_t)strtoul(text + 11, NULL, 16) };
	return true;
}

static bool follow(const struct ibv_device *device, const char *link, char target[PATH_MAX])
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", device->ibdev_path, link);
	return realpath(path, target);
}

/* A sub-function or a virtio device sits below its PCI function. */
static void find_bus(const struct ibv_device *device, struct fi_bus_attr *bus)
{
	char path[PATH_MAX], *last;

	if (!follow(device, "device", path))
		return;
	while ((last = strrchr(path, '/'))) {
		if (parse_pci(last + 1, &bus->attr.pci)) {
			bus->bus_type = FI_BUS_PCI;
			return;
		}
		*last = '\0';
	}
}

void weft_port_describe(const struct ibv_device *device, const struct ibv_device_attr *attr,
			const struct weft_nic_port *port, struct weft_port_info *info)
{
	const uint8_t *mac = port->mac;
	char path[PATH_MAX];

	*info = (struct weft_port_info){
		.network = weft_port_network(port),
		.speed = speed_of(device, port->number),
		.mtu = 128U << port->mtu,
		.vendor_id = attr->vendor_id,
		.device_id = attr->vendor_part_id,
		.version = attr->hw_ver,
		.ifindex = port->ifindex,
		.sm_lid = port->sm_lid,
		.link_local = port->ethernet && weft_gid_scope(&port->gid) == WEFT_GID_LINK_LOCAL,
		.on_named_iface = port->on_named_iface,
	};
	memcpy(&info->gid, port->gid.raw, sizeof(info->gid));
	if (port->ethernet && port->ifindex)
		snprintf(info->address, sizeof(info->address), "%02x:%02x:%02x:%02x:%02x:%02x",
			 mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]);
	else
		inet_ntop(AF_INET6, &info->gid, info->address, sizeof(info->address));
	snprintf(info->firmware, sizeof(info->firmware), "%.*s", (int)sizeof(attr->fw_ver) - 1,
		 attr->fw_ver);
	if (follow(device, "device/driver", path))
		snprintf(info->driver, sizeof(info->driver), "%.*s", (int)sizeof(info->driver) - 1,
			 strrchr(path, '/') + 1);
	find_bus(device, &info->bus);
}
