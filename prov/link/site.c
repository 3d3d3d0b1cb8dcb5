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

#define VERBS_LINKS (WEFT_LINK_BIT(WEFT_LINK_RC) | WEFT_LINK_BIT(WEFT_LINK_UD))

struct site_list {
	const struct weft_settings *settings;
	struct weft_site *sites;
	int count;
};

static int append(struct site_list *list, struct weft_site *site, uint32_t own_ifindex)
{
	struct weft_site *sites;
	int err = weft_interface_choose(list->settings, own_ifindex, site);

	if (err)
		return err;
	if (!site->device[0])
		snprintf(site->name, sizeof(site->name), "%s", site->iface);
	sites = weft_reallocarray(list->sites, (size_t)list->count + 1, sizeof(*sites));
	if (!sites)
		return -FI_ENOMEM;
	sites[list->count++] = *site;
	list->sites = sites;
	return 0;
}

static int add_port(struct site_list *list, struct ibv_context *context, uint8_t number,
		    bool only_port)
{
	const char *device = ibv_get_device_name(context->device);
	struct weft_site site = { .port = number };
	struct weft_port port;
	int err = weft_port_query(context, number, list->settings, &port);

	if (err)
		return err == -FI_ENOMEM ? err : 0;
	snprintf(site.device, sizeof(site.device), "%s", device);
	if (only_port)
		snprintf(site.name, sizeof(site.name), "%s", device);
	else
		snprintf(site.name, sizeof(site.name), "%s:%u", device, number);
	return append(list, &site, port.ifindex);
}

/* A device that cannot be used is no error: there may be others, and there is always TCP. */
static int add_device(struct site_list *list, struct ibv_device *device)
{
	const char *name = ibv_get_device_name(device);
	struct ibv_device_attr attr;
	struct ibv_context *context;
	int err = 0;

	/* iWARP connects only through rdma_cm. */
	if (device->transport_type != IBV_TRANSPORT_IB) {
		weft_info(CORE, "skipping %s: it is neither InfiniBand nor RoCE", name);
		return 0;
	}
	context = ibv_open_device(device);
	if (!context) {
		weft_warn(CORE, "cannot open %s: %s", name, fi_strerror(errno));
		return 0;
	}
	if (ibv_query_device(context, &attr)) {
		weft_warn(CORE, "cannot query %s", name);
		attr.phys_port_cnt = 0;
	}
	for (unsigned int number = 1; number <= attr.phys_port_cnt && !err; number++)
		err = add_port(list, context, (uint8_t)number, attr.phys_port_cnt == 1);
	ibv_close_device(context);
	return err;
}

/* What is unknown is farthest. */
static unsigned long numa_distance(const struct ibv_device *device, unsigned int from)
{
	long node = weft_numa_node(device);

	if (node < 0)
		return ULONG_MAX;
	if (node == (long)from)
		return 0;
	return (unsigned long)weft_sysfs_number((size_t)node,
						"/sys/devices/system/node/node%u/distance", from);
}

static int nearest_first(const void *left, const void *right, void *own_node)
{
	struct ibv_device *a = *(struct ibv_device *const *)left;
	struct ibv_device *b = *(struct ibv_device *const *)right;
	unsigned long to_a = numa_distance(a, *(unsigned int *)own_node);
	unsigned long to_b = numa_distance(b, *(unsigned int *)own_node);

	if (to_a != to_b)
		return to_a < to_b ? -1 : 1;
	return strverscmp(ibv_get_device_name(a), ibv_get_device_name(b));
}

static int add_devices(struct site_list *list)
{
	unsigned int own_node = 0;
	int count, err = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!devices) {
		weft_info(CORE, "no verbs devices: %s", fi_strerror(errno));
		return 0;
	}
	getcpu(NULL, &own_node);
	qsort_r(devices, (size_t)count, sizeof(struct ibv_device *), nearest_first, &own_node);
	for (int i = 0; i < count && !err; i++)
		err = add_device(list, devices[i]);
	ibv_free_device_list(devices);
	return err;
}

int weft_sites_list(const struct weft_settings *settings, struct weft_site **sites)
{
	struct site_list list = { .settings = settings };
	struct weft_site plain = { 0 };
	int err = 0;

	if (settings->links & VERBS_LINKS)
		err = add_devices(&list);
	if (!err && !list.count)
		err = append(&list, &plain, 0);
	if (err) {
		free(list.sites);
		return err;
	}
	*sites = list.sites;
	return list.count;
}
