#include <dirent.h>
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/limits.h>
#include "link/host/sysfs.h"
#include "gid_select.h"
#include "traffic_class.h"

#define DEFAULT_PKEY 0xffff

static int unusable(struct weft_nic_port *port, const char *reason, const char *remedy)
{
	port->obstacle = (struct weft_obstacle){ reason, remedy, WEFT_TELL_LOG };
	return -FI_ENODEV;
}

/* A mistyped setting would otherwise move the job to TCP unnoticed. */
static int ruled_out(struct weft_nic_port *port, const char *reason, const char *remedy)
{
	port->obstacle = (struct weft_obstacle){ reason, remedy, WEFT_TELL_ALOUD };
	return -FI_ENODEV;
}

static int unanswered(struct weft_nic_port *port)
{
	return unusable(port, "it cannot be queried", "look for its driver's errors in `dmesg`");
}

static int inactive(struct weft_nic_port *port, enum ibv_port_state state)
{
	if (state == IBV_PORT_INIT || state == IBV_PORT_ARMED)
		return unusable(port, "it has a link, but is not active",
				"start a subnet manager, such as opensm, on the fabric");
	return unusable(
		port, "it is down",
		"check the cable and the switch port, and bring its interface up; `rdma link` names that");
}

static int without_gid(struct weft_nic_port *port, const struct weft_gid_table *table,
		       const struct weft_gid_hints *hints)
{
	if (!table->count)
		return unusable(port,
				port->iwarp ? "it has no IP address in this network namespace" :
					      "it has no GID",
				"give its interface an IP address");
	if (hints->index != WEFT_UNSET)
		return ruled_out(
			port, "it has no GID at FI_WEFT_GID_INDEX",
			"unset FI_WEFT_GID_INDEX, or take an index that `ibv_devinfo -v` lists");
	port->obstacle = (struct weft_obstacle){
		"all of its GIDs belong to other network namespaces",
		"give the container an interface on the port, such as a macvlan, or set FI_WEFT_GID_INDEX to borrow a GID",
		WEFT_TELL_IF_LAST,
	};
	return -FI_ENODEV;
}

static void adopt_gid(struct weft_nic_port *port, const struct ibv_gid_entry *entry)
{
	port->gid_index = (uint8_t)entry->gid_index;
	port->gid = entry->gid;
	if (port->ethernet)
		port->ifindex = entry->ndev_ifindex;
}

static int select_gid(const struct weft_gid_table *table, const struct weft_settings *settings,
		      struct weft_nic_port *port)
{
	struct weft_gid_hints hints = { port->number,
					port->iwarp ? WEFT_UNSET : settings->gid_index,
					settings->iface[0] ? if_nametoindex(settings->iface) : 0 };
	const struct ibv_gid_entry *entry = weft_gid_select(table->entries, table->count, &hints);
	const uint8_t *mac;

	if (!entry)
		return without_gid(port, table, &hints);
	adopt_gid(port, entry);
	port->gid_type = entry->gid_type;
	port->on_named_iface = hints.ifindex && entry->ndev_ifindex == hints.ifindex;
	port->gid_kind = port->iwarp ? "iWARP" : weft_gid_kind(entry);
	port->gid_reason = port->iwarp ? "it is the best address of the port's interfaces" :
					 weft_gid_reason(entry, &hints);
	mac = weft_gid_table_mac(table, port->ifindex);
	if (mac)
		memcpy(port->mac, mac, sizeof(port->mac));
	return 0;
}

/* -FI_ENOENT if the port is not in that partition, or in none. */
static int find_pkey(struct ibv_context *context, size_t count, int wanted,
		     struct weft_nic_port *port)
{
	uint16_t *table = weft_calloc(count + 1, sizeof(*table));
	int index, missing = -FI_ENOENT;

	if (!table)
		return -FI_ENOMEM;
	for (size_t i = 0; i < count; i++) {
		__be16 key;

		if (ibv_query_pkey(context, port->number, (int)i, &key))
			missing = -FI_EIO;
		else
			table[i] = be16toh(key);
	}
	index = weft_pkey_select(table, count, wanted);
	if (index >= 0) {
		port->pkey_index = (uint16_t)index;
		port->pkey = table[index];
	}
	free(table);
	return index < 0 ? missing : 0;
}

static int select_pkey(struct ibv_context *context, size_t count, int wanted,
		       struct weft_nic_port *port)
{
	int err = find_pkey(context, count, wanted, port);

	if (err != -FI_ENOENT)
		return err;
	if (wanted != WEFT_UNSET)
		return ruled_out(
			port, "it is not in the partition of FI_WEFT_PKEY",
			"unset FI_WEFT_PKEY, or have the subnet manager add the port to that partition");
	return unusable(port, "it is in no partition",
			"have the subnet manager add the port to one");
}

/* An InfiniBand GID names no interface, but sysfs lists IPoIB's beside the device. */
static void find_ipoib(const struct ibv_device *device, const char *named_iface,
		       struct weft_nic_port *port)
{
	char path[PATH_MAX];
	struct dirent *entry;
	DIR *directory;

	snprintf(path, sizeof(path), "%s/device/net", device->ibdev_path);
	directory = opendir(path);
	if (!directory) {
		weft_limit_check_errno();
		return;
	}
	while ((entry = readdir(directory))) {
		uint32_t ifindex;

		if (weft_sysfs_number(0, "%s/%s/dev_port", path, entry->d_name) != port->number - 1)
			continue;
		port->on_named_iface |= !strcmp(entry->d_name, named_iface);
		/* The interfaces of further partitions are made after their parent. */
		ifindex = if_nametoindex(entry->d_name);
		if (ifindex && (!port->ifindex || ifindex < port->ifindex))
			port->ifindex = ifindex;
	}
	closedir(directory);
}

int weft_port_query(struct ibv_context *context, uint8_t number,
		    const struct weft_settings *settings, struct weft_nic_port *port)
{
	struct weft_gid_table table;
	struct ibv_port_attr attr;
	int err;

	*port = (struct weft_nic_port){
		.number = number,
		.iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP,
		.pkey = DEFAULT_PKEY,
		.service_level = (uint8_t)settings->service_level,
	};
	if (ibv_query_port(context, number, &attr))
		return unanswered(port);
	if (attr.state != IBV_PORT_ACTIVE)
		return inactive(port, attr.state);

	port->ethernet = port->iwarp || attr.link_layer == IBV_LINK_LAYER_ETHERNET;
	port->needs_grh = port->ethernet || (attr.flags & IBV_QPF_GRH_REQUIRED);
	port->lid = attr.lid;
	port->sm_lid = attr.sm_lid;
	port->mtu = attr.active_mtu;
	port->max_message = attr.max_msg_sz;

	err = weft_gid_table_read(context, number, &table) ?: select_gid(&table, settings, port);
	weft_gid_table_free(&table);
	if (!err && !port->iwarp)
		err = select_pkey(context, attr.pkey_tbl_len, settings->pkey, port);
	if (err)
		return err == -FI_EIO ? unanswered(port) : err;
	if (!port->ethernet)
		find_ipoib(context->device, settings->iface, port);
	weft_port_choose_class(context->device, settings, port);
	return 0;
}

static int find_gid_again(struct ibv_context *context, const struct weft_nic_port *first,
			  struct weft_nic_port *port)
{
	const struct ibv_gid_entry former = { .gid = first->gid,
					      .gid_index = first->gid_index,
					      .port_num = first->number,
					      .gid_type = first->gid_type,
					      .ndev_ifindex = first->ethernet ? port->ifindex : 0 };
	struct weft_gid_table table;
	int err = weft_gid_table_read(context, first->number, &table);
	const struct ibv_gid_entry *entry =
		weft_gid_find_again(table.entries, table.count, &former);

	if (entry) {
		adopt_gid(port, entry);
		port->makeshift = port->ethernet &&
				  weft_gid_scope(&entry->gid) != weft_gid_scope(&first->gid);
	}
	weft_gid_table_free(&table);
	return err ?: entry ? 0 : -FI_ENOENT;
}

static bool has_moved(const struct weft_nic_port *port, const struct weft_nic_port *before)
{
	return port->lost != before->lost || port->lid != before->lid ||
	       port->gid_index != before->gid_index || port->pkey_index != before->pkey_index ||
	       memcmp(port->gid.raw, before->gid.raw, sizeof(port->gid.raw)) != 0;
}

int weft_port_refresh(struct ibv_context *context, const struct weft_nic_port *first,
		      struct weft_nic_port *port)
{
	struct weft_nic_port found = *port;
	struct ibv_port_attr attr;
	int err;

	if (ibv_query_port(context, first->number, &attr))
		return -FI_EIO;
	found.down = attr.state != IBV_PORT_ACTIVE;
	if (found.down) {
		*port = found;
		return 0;
	}
	found.lid = attr.lid;
	err = find_gid_again(context, first, &found);
	if (!err && !first->ethernet)
		err = find_pkey(context, attr.pkey_tbl_len, first->pkey, &found);
	if (err && err != -FI_ENOENT)
		return err;
	found.lost = err;
	found.generation += has_moved(&found, port);
	*port = found;
	return 0;
}
