#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "link/host/netif.h"
#include "link/host/sysfs.h"
#include "numa.h"
#include "port.h"

struct resource_list {
	const struct weft_settings *settings;
	bool with_left_out;
	unsigned int own_node;
	struct weft_resource *resources;
	int count, usable;
};

static int append(struct resource_list *list, const struct weft_resource *resource)
{
	struct weft_resource *resources =
		weft_reallocarray(list->resources, (size_t)list->count + 1, sizeof(*resources));

	if (!resources)
		return -FI_ENOMEM;
	resources[list->count++] = *resource;
	list->resources = resources;
	return 0;
}

static int offer(struct resource_list *list, struct weft_resource *resource, uint32_t own_ifindex)
{
	int err = weft_netif_choose(list->settings, own_ifindex, resource);

	if (err)
		return err;
	if (!resource->device[0])
		snprintf(resource->name, sizeof(resource->name), "%s", resource->iface);
	list->usable++;
	return append(list, resource);
}

/* A port that cannot be used is no error: there may be others, and there is always TCP. */
static int leave_out(struct resource_list *list, struct weft_resource *resource, const char *reason,
		     const char *remedy)
{
	resource->obstacle = (struct weft_obstacle){ reason, remedy };
	return list->with_left_out ? append(list, resource) : 0;
}

/* As the kernel's table has it, where a node is 10 from itself. Negative if unknown. */
static long numa_distance(long node, unsigned int from)
{
	if (node < 0)
		return -1;
	return weft_sysfs_number((size_t)node, "/sys/devices/system/node/node%u/distance", from);
}

static struct weft_resource resource_of(const struct resource_list *list, struct ibv_device *device)
{
	struct weft_resource resource = { .numa_node = -1, .numa_distance = -1 };

	snprintf(resource.device, sizeof(resource.device), "%s", ibv_get_device_name(device));
	snprintf(resource.name, sizeof(resource.name), "%s", ibv_get_device_name(device));
	if (list->with_left_out) {
		resource.numa_node = weft_numa_node(device);
		resource.numa_distance = numa_distance(resource.numa_node, list->own_node);
	}
	return resource;
}

static int add_port(struct resource_list *list, struct ibv_context *context, uint8_t number,
		    bool only_port)
{
	struct weft_resource resource = resource_of(list, context->device);
	struct weft_nic_port port;
	int err = weft_port_query(context, number, list->settings, &port);

	if (err == -FI_ENOMEM)
		return err;
	resource.port = number;
	if (!only_port)
		snprintf(resource.name, sizeof(resource.name), "%s:%u",
			 ibv_get_device_name(context->device), number);
	if (err)
		return leave_out(list, &resource, port.obstacle.reason, port.obstacle.remedy);
	return offer(list, &resource, port.ifindex);
}

static int add_device(struct resource_list *list, struct ibv_device *device)
{
	struct weft_resource resource = resource_of(list, device);
	struct ibv_device_attr attr;
	struct ibv_context *context;
	int err = 0;

	/* iWARP connects only through rdma_cm. */
	if (device->transport_type != IBV_TRANSPORT_IB) {
		weft_info(CORE, "skipping %s: it is neither InfiniBand nor RoCE", resource.name);
		return leave_out(list, &resource, "it is neither InfiniBand nor RoCE",
				 "switch it to RoCE if it can do that; weft uses TCP otherwise");
	}
	context = ibv_open_device(device);
	if (!context) {
		weft_warn(CORE, "cannot open %s: %s", resource.name, fi_strerror(errno));
		return leave_out(
			list, &resource, "it cannot be opened",
			"let this user, and the container if any, read and write /dev/infiniband/uverbs*");
	}
	if (ibv_query_device(context, &attr)) {
		weft_warn(CORE, "cannot query %s", resource.name);
		attr.phys_port_cnt = 0;
		err = leave_out(list, &resource, "it cannot be queried",
				"look for its driver's errors in `dmesg`");
	}
	for (unsigned int number = 1; number <= attr.phys_port_cnt && !err; number++)
		err = add_port(list, context, (uint8_t)number, attr.phys_port_cnt == 1);
	ibv_close_device(context);
	return err;
}

/* What is unknown is farthest. */
static unsigned long remoteness(const struct ibv_device *device, unsigned int from)
{
	long node = weft_numa_node(device);

	return node == (long)from ? 0 : (unsigned long)numa_distance(node, from);
}

static int nearest_first(const void *left, const void *right, void *own_node)
{
	struct ibv_device *a = *(struct ibv_device *const *)left;
	struct ibv_device *b = *(struct ibv_device *const *)right;
	unsigned long to_a = remoteness(a, *(unsigned int *)own_node);
	unsigned long to_b = remoteness(b, *(unsigned int *)own_node);

	if (to_a != to_b)
		return to_a < to_b ? -1 : 1;
	return strverscmp(ibv_get_device_name(a), ibv_get_device_name(b));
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
	qsort_r(devices, (size_t)count, sizeof(struct ibv_device *), nearest_first,
		&list->own_node);
	for (int i = 0; i < count && !err; i++)
		err = add_device(list, devices[i]);
	ibv_free_device_list(devices);
	return err;
}

static int list_resources(const struct weft_settings *settings, bool with_left_out,
			  struct weft_resource **resources)
{
	struct resource_list list = { .settings = settings, .with_left_out = with_left_out };
	struct weft_resource plain = { .numa_node = -1, .numa_distance = -1 };
	int err = 0;

	if (settings->links & WEFT_VERBS_LINKS)
		err = add_devices(&list);
	if (!err && !list.usable)
		err = offer(&list, &plain, 0);
	if (err) {
		free(list.resources);
		return err;
	}
	*resources = list.resources;
	return list.count;
}

int weft_resources_list(const struct weft_settings *settings, struct weft_resource **resources)
{
	return list_resources(settings, false, resources);
}

int weft_resources_survey(const struct weft_settings *settings, struct weft_resource **resources)
{
	return list_resources(settings, true, resources);
}
