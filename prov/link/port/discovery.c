#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include <weft/base/log.h>
#include "link/host/netif.h"
#include "link/host/route.h"
#include "link/host/sysfs.h"
#include "link/verbs/port_trial.h"
#include "describe.h"
#include "numa.h"
#include "order.h"

enum purpose {
	TO_USE,
	TO_PEEK,
	TO_SURVEY,
};

/* A port that cannot be used is no error: there may be others, and there is always TCP. */
struct resource_list {
	const struct weft_settings *settings;
	enum purpose purpose;
	unsigned int own_node;
	struct weft_resource *resources;
	size_t count, usable; /* once they are in order, the usable ones come first */
};

static int append(struct resource_list *list, const struct weft_resource *resource)
{
	struct weft_resource *resources =
		weft_reallocarray(list->resources, list->count + 1, sizeof(*resources));

	if (!resources)
		return -FI_ENOMEM;
	resources[list->count++] = *resource;
	list->resources = resources;
	return 0;
}

static int leave_out(struct resource_list *list, struct weft_resource *resource, const char *reason,
		     const char *remedy)
{
	resource->obstacle = (struct weft_obstacle){ reason, remedy, WEFT_TELL_LOG };
	return append(list, resource);
}

/* As the kernel's table has it, where a node is 10 from itself. Negative if unknown. */
static long numa_distance(long node, unsigned int from)
{
	if (node < 0)
		return -1;
	return weft_sysfs_number((size_t)node, "/sys/devices/system/node/node%u/distance", from);
}

static int add_port(struct resource_list *list, struct ibv_context *context,
		    const struct ibv_device_attr *attr, struct weft_resource *resource)
{
	struct weft_nic_port port;
	int err = weft_port_query(context, resource->port, list->settings, &port);

	if (err && !port.obstacle.reason)
		return err;
	if (attr->phys_port_cnt > 1)
		snprintf(resource->name, sizeof(resource->name), "%s:%u",
			 ibv_get_device_name(context->device), resource->port);
	resource->obstacle = port.obstacle;
	resource->info = (struct weft_port_info){ 0 };
	if (!err)
		weft_port_describe(context->device, attr, &port, &resource->info);
	return append(list, resource);
}

static int add_device(struct resource_list *list, struct ibv_device *device)
{
	struct weft_resource resource = { .numa_node = weft_numa_node(device) };
	struct ibv_device_attr attr;
	struct ibv_context *context;
	int err = 0;

	snprintf(resource.device, sizeof(resource.device), "%s", ibv_get_device_name(device));
	snprintf(resource.name, sizeof(resource.name), "%s", ibv_get_device_name(device));
	resource.numa_distance = numa_distance(resource.numa_node, list->own_node);
	if (device->transport_type != IBV_TRANSPORT_IB &&
	    device->transport_type != IBV_TRANSPORT_IWARP)
		return leave_out(list, &resource, "it is not InfiniBand, RoCE or iWARP",
				 "take libfabric's own provider for it; weft uses TCP otherwise");
	context = ibv_open_device(device);
	if (!context) {
		weft_warn(CORE, "cannot open %s: %s", resource.name, fi_strerror(errno));
		return leave_out(
			list, &resource, "it cannot be opened",
			"let this user, and the container if any, read and write /dev/infiniband/uverbs*");
	}
	if (ibv_query_device(context, &attr)) {
		attr.phys_port_cnt = 0;
		err = leave_out(list, &resource, "it cannot be queried",
				"look for its driver's errors in `dmesg`");
	}
	for (unsigned int number = 1; number <= attr.phys_port_cnt && !err; number++) {
		resource.port = (uint8_t)number;
		err = add_port(list, context, &attr, &resource);
	}
	ibv_close_device(context);
	return err;
}

static int add_devices(struct resource_list *list)
{
	int count, err = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!devices) {
		weft_info(CORE, "no verbs devices: %s", fi_strerror(errno));
		return 0;
	}
	getcpu(NULL, &list->own_node);
	for (int i = 0; i < count && !err; i++)
		err = add_device(list, devices[i]);
	ibv_free_device_list(devices);
	return err;
}

/* Two InfiniBand fabrics often agree in their prefix, and in the LID of their subnet manager. */
static bool are_joined(const struct weft_resource *one, const struct weft_resource *other,
		       const void *argument)
{
	const struct weft_port_info *a = &one->info, *b = &other->info;
	const struct resource_list *list = argument;

	/* Named ports are offered anyway. */
	if (list->purpose == TO_PEEK || (list->purpose == TO_USE && one->place))
		return true;
	if (a->network != b->network)
		return false;
	if (a->network == WEFT_INFINIBAND)
		return a->sm_lid == b->sm_lid && !memcmp(&a->gid, &b->gid, sizeof(a->gid) / 2) &&
		       !weft_ports_fail_trial(one, other, list->settings);
	return a->ifindex == b->ifindex || (weft_route_exists(a->ifindex, &a->gid, &b->gid) &&
					    weft_route_exists(b->ifindex, &b->gid, &a->gid));
}

static void tell_of(const struct weft_resource *port, bool any_left)
{
	const struct weft_obstacle *obstacle = &port->obstacle;
	static atomic_bool told;

	if (obstacle->telling == WEFT_TELL_NOBODY)
		return;
	weft_warn(DOMAIN, "cannot use %s: %s", port->name, obstacle->reason);
	if ((obstacle->telling == WEFT_TELL_ALOUD ||
	     (obstacle->telling == WEFT_TELL_IF_LAST && !any_left)) &&
	    weft_log_once(&told))
		weft_print_stderr("leaving out %s: %s", port->name, obstacle->reason);
}

static int add_ports(struct resource_list *list, char refusal[WEFT_REFUSAL_MAX])
{
	static atomic_bool told;
	int err = add_devices(list);

	if (err)
		return err;
	if (!weft_ports_select(list->settings->devices, list->resources, list->count, refusal)) {
		if (weft_log_once(&told))
			weft_print_stderr("%s", refusal);
		return -FI_ENODATA;
	}
	weft_ports_order(list->resources, list->count, are_joined, list);
	for (size_t i = 0; i < list->count; i++) {
		if (list->resources[i].obstacle.reason)
			tell_of(&list->resources[i], list->usable);
		else
			list->usable++;
	}
	return 0;
}

/* It goes before the ports that are left out. */
static int add_plain(struct resource_list *list)
{
	struct weft_resource plain = { .numa_node = -1, .numa_distance = -1 };
	int err = append(list, &plain);

	if (err)
		return err;
	memmove(list->resources + 1, list->resources, (list->count - 1) * sizeof(plain));
	list->resources[list->usable++] = plain;
	return 0;
}

static int choose_interface(const struct weft_settings *settings, struct weft_resource *resource)
{
	int err = weft_netif_choose(settings, resource->info.ifindex, resource);

	if (!resource->device[0])
		snprintf(resource->name, sizeof(resource->name), "%s", resource->iface);
	return err;
}

static int list_resources(const struct weft_settings *settings, enum purpose purpose,
			  struct weft_resource **resources, char refusal[WEFT_REFUSAL_MAX])
{
	struct resource_list list = { .settings = settings, .purpose = purpose };
	int err = settings->links & WEFT_VERBS_LINKS ? add_ports(&list, refusal) : 0;

	if (!err && !list.usable)
		err = add_plain(&list);
	for (size_t i = 0; i < list.usable && !err; i++)
		err = choose_interface(settings, &list.resources[i]);
	if (err) {
		free(list.resources);
		return err;
	}
	*resources = list.resources;
	return (int)(purpose == TO_SURVEY ? list.count : list.usable);
}

int weft_resources_list(const struct weft_settings *settings, struct weft_resource **resources)
{
	return list_resources(settings, TO_USE, resources, (char[WEFT_REFUSAL_MAX]){ 0 });
}

int weft_resources_peek(const struct weft_settings *settings, struct weft_resource **resources)
{
	return list_resources(settings, TO_PEEK, resources, (char[WEFT_REFUSAL_MAX]){ 0 });
}

int weft_resources_survey(const struct weft_settings *settings, struct weft_resource **resources,
			  char refusal[WEFT_REFUSAL_MAX])
{
	return list_resources(settings, TO_SURVEY, resources, refusal);
}
