#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include "link/interface.h"
#include "link/sysfs.h"
#include "link/verbs/numa.h"
#include "link/verbs/port.h"

struct site_list {
	const struct weft_settings *settings;
	bool with_left_out;
	unsigned int own_node;
	struct weft_site *sites;
	int count, usable;
};

static int append(struct site_list *list, const struct weft_site *site)
{
	struct weft_site *sites =
		weft_reallocarray(list->sites, (size_t)list->count + 1, sizeof(*sites));

	if (!sites)
		return -FI_ENOMEM;
	sites[list->count++] = *site;
	list->sites = sites;
	return 0;
}

static int offer(struct site_list *list, struct weft_site *site, uint32_t own_ifindex)
{
	int err = weft_interface_choose(list->settings, own_ifindex, site);

	if (err)
		return err;
	if (!site->device[0])
		snprintf(site->name, sizeof(site->name), "%s", site->iface);
	list->usable++;
	return append(list, site);
}

/* A port that cannot be used is no error: there may be others, and there is always TCP. */
static int leave_out(struct site_list *list, struct weft_site *site, const char *reason,
		     const char *remedy)
{
	site->obstacle = (struct weft_obstacle){ reason, remedy };
	return list->with_left_out ? append(list, site) : 0;
}

/* As the kernel's table has it, where a node is 10 from itself. Negative if unknown. */
static long numa_distance(long node, unsigned int from)
{
	if (node < 0)
		return -1;
	return weft_sysfs_number((size_t)node, "/sys/devices/system/node/node%u/distance", from);
}

static struct weft_site site_of(const struct site_list *list, struct ibv_device *device)
{
	struct weft_site site = { .numa_node = -1, .numa_distance = -1 };

	snprintf(site.device, sizeof(site.device), "%s", ibv_get_device_name(device));
	snprintf(site.name, sizeof(site.name), "%s", ibv_get_device_name(device));
	if (list->with_left_out) {
		site.numa_node = weft_numa_node(device);
		site.numa_distance = numa_distance(site.numa_node, list->own_node);
	}
	return site;
}

static int add_port(struct site_list *list, struct ibv_context *context, uint8_t number,
		    bool only_port)
{
	struct weft_site site = site_of(list, context->device);
	struct weft_nic_port port;
	int err = weft_port_query(context, number, list->settings, &port);

	if (err == -FI_ENOMEM)
		return err;
	site.port = number;
	if (!only_port)
		snprintf(site.name, sizeof(site.name), "%s:%u",
			 ibv_get_device_name(context->device), number);
	if (err)
		return leave_out(list, &site, port.obstacle.reason, port.obstacle.remedy);
	return offer(list, &site, port.ifindex);
}

static int add_device(struct site_list *list, struct ibv_device *device)
{
	struct weft_site site = site_of(list, device);
	struct ibv_device_attr attr;
	struct ibv_context *context;
	int err = 0;

	/* iWARP connects only through rdma_cm. */
	if (device->transport_type != IBV_TRANSPORT_IB) {
		weft_info(CORE, "skipping %s: it is neither InfiniBand nor RoCE", site.name);
		return leave_out(list, &site, "it is neither InfiniBand nor RoCE",
				 "switch it to RoCE if it can do that; weft uses TCP otherwise");
	}
	context = ibv_open_device(device);
	if (!context) {
		weft_warn(CORE, "cannot open %s: %s", site.name, fi_strerror(errno));
		return leave_out(
			list, &site, "it cannot be opened",
			"let this user, and the container if any, read and write /dev/infiniband/uverbs*");
	}
	if (ibv_query_device(context, &attr)) {
		weft_warn(CORE, "cannot query %s", site.name);
		attr.phys_port_cnt = 0;
		err = leave_out(list, &site, "it cannot be queried",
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

static int add_devices(struct site_list *list)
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

static int list_sites(const struct weft_settings *settings, bool with_left_out,
		      struct weft_site **sites)
{
	struct site_list list = { .settings = settings, .with_left_out = with_left_out };
	struct weft_site plain = { .numa_node = -1, .numa_distance = -1 };
	int err = 0;

	if (settings->links & WEFT_VERBS_LINKS)
		err = add_devices(&list);
	if (!err && !list.usable)
		err = offer(&list, &plain, 0);
	if (err) {
		free(list.sites);
		return err;
	}
	*sites = list.sites;
	return list.count;
}

int weft_sites_list(const struct weft_settings *settings, struct weft_site **sites)
{
	return list_sites(settings, false, sites);
}

int weft_sites_survey(const struct weft_settings *settings, struct weft_site **sites)
{
	return list_sites(settings, true, sites);
}
