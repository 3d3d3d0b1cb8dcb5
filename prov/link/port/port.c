#include <dirent.h>
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include <weft/base/log.h>
#include <weft/base/limits.h>
#include "link/host/sysfs.h"
#include "gid_select.h"
#include "port.h"

static int unusable(struct ibv_context *context, struct weft_nic_port *port, const char *reason,
		    const char *remedy)
{
	port->obstacle = (struct weft_obstacle){ reason, remedy };
	weft_warn(DOMAIN, "cannot use %s port %u: %s", ibv_get_device_name(context->device),
		  port->number, reason);
	return -FI_ENODEV;
}

/* Said aloud, once: a mistyped setting would otherwise move the job to TCP unnoticed. */
static int ruled_out(struct ibv_context *context, struct weft_nic_port *port, const char *reason,
		     const char *remedy)
{
	static atomic_bool told;

	if (weft_log_once(&told))
		weft_print_stderr("leaving out %s port %u: %s",
				  ibv_get_device_name(context->device), port->number, reason);
	return unusable(context, port, reason, remedy);
}

static int inactive(struct ibv_context *context, struct weft_nic_port *port,
		    enum ibv_port_state state)
{
	if (state == IBV_PORT_INIT || state == IBV_PORT_ARMED)
		return unusable(context, port, "it has a link, but is not active",
				"start a subnet manager, such as opensm, on the fabric");
	return unusable(
		context, port, "it is down",
		"check the cable and the switch port, and bring its interface up; `rdma link` names that");
}

/* ibv_query_gid_table fails unless there is room for the entries of every port. */
static size_t gid_capacity(struct ibv_context *context)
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

static int select_gid(struct ibv_context *context, const struct weft_settings *settings,
		      struct weft_nic_port *port)
{
	struct weft_gid_hints hints = { port->number, settings->gid_index,
					settings->iface[0] ? if_nametoindex(settings->iface) : 0 };
	size_t capacity = gid_capacity(context);
	struct ibv_gid_entry *table = weft_calloc(capacity + 1, sizeof(*table));
	const struct ibv_gid_entry *entry;
	ssize_t count;
	int err = 0;

	if (!table)
		return -FI_ENOMEM;
	count = ibv_query_gid_table(context, table, capacity, 0);
	entry = weft_gid_select(table, count < 0 ? 0 : (size_t)count, &hints);
	if (entry) {
		port->gid_index = (uint8_t)entry->gid_index;
		port->gid = entry->gid;
		port->ifindex = entry->ndev_ifindex;
		port->gid_kind = weft_gid_kind(entry);
		port->gid_reason = weft_gid_reason(entry, &hints);
	} else if (count > 0 && hints.index != WEFT_UNSET) {
		err = ruled_out(
			context, port, "it has no GID at FI_WEFT_GID_INDEX",
			"unset FI_WEFT_GID_INDEX, or take an index that `ibv_devinfo -v` lists");
	} else {
		err = unusable(context, port, "it has no GID", "give its interface an IP address");
	}
	free(table);
	return err;
}

static int select_pkey(struct ibv_context *context, size_t count, int wanted,
		       struct weft_nic_port *port)
{
	uint16_t *table = weft_calloc(count + 1, sizeof(*table));
	int index;

	if (!table)
		return -FI_ENOMEM;
	for (size_t i = 0; i < count; i++) {
		__be16 key;

		if (!ibv_query_pkey(context, port->number, (int)i, &key))
			table[i] = be16toh(key);
	}
	index = weft_pkey_select(table, count, wanted);
	if (index >= 0) {
		port->pkey_index = (uint16_t)index;
		port->pkey = table[index];
	}
	free(table);
	if (index >= 0)
		return 0;
	if (wanted != WEFT_UNSET)
		return ruled_out(
			context, port, "it is not in the partition of FI_WEFT_PKEY",
			"unset FI_WEFT_PKEY, or have the subnet manager add the port to that partition");
	return unusable(context, port, "it is in no partition",
			"have the subnet manager add the port to one");
}

/* An InfiniBand GID names no interface, but sysfs lists IPoIB's beside the device. */
static uint32_t ipoib_ifindex(const struct ibv_device *device, uint8_t number)
{
	char path[PATH_MAX];
	struct dirent *entry;
	uint32_t first = 0;
	DIR *directory;

	snprintf(path, sizeof(path), "%s/device/net", device->ibdev_path);
	directory = opendir(path);
	if (!directory) {
		weft_limit_check_errno();
		return 0;
	}
	while ((entry = readdir(directory))) {
		uint32_t ifindex;

		if (weft_sysfs_number(0, "%s/%s/dev_port", path, entry->d_name) != number - 1)
			continue;
		/* The interfaces of further partitions are made after their parent. */
		ifindex = if_nametoindex(entry->d_name);
		if (ifindex && (!first || ifindex < first))
			first = ifindex;
	}
	closedir(directory);
	return first;
}

int weft_port_query(struct ibv_context *context, uint8_t number,
		    const struct weft_settings *settings, struct weft_nic_port *port)
{
	struct ibv_port_attr attr;
	int err;

	*port = (struct weft_nic_port){ .number = number,
					.service_level = (uint8_t)settings->service_level,
					.traffic_class = (uint8_t)settings->traffic_class };
	if (ibv_query_port(context, number, &attr))
		return unusable(context, port, "it cannot be queried",
				"look for its driver's errors in `dmesg`");
	if (attr.state != IBV_PORT_ACTIVE)
		return inactive(context, port, attr.state);

	port->ethernet = attr.link_layer == IBV_LINK_LAYER_ETHERNET;
	port->needs_grh = port->ethernet || (attr.flags & IBV_QPF_GRH_REQUIRED);
	port->lid = attr.lid;
	port->mtu = attr.active_mtu;
	port->max_message = attr.max_msg_sz;

	err = select_gid(context, settings, port);
	if (err)
		return err;
	if (!port->ethernet)
		port->ifindex = ipoib_ifindex(context->device, number);
	return select_pkey(context, attr.pkey_tbl_len, settings->pkey, port);
}
