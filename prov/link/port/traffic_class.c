#include <stdlib.h>
#include <weft/base/tclass.h>
#include "link/host/sysfs.h"
#include "traffic_class.h"

/* DSCP 26 with ECN: the class that RoCE networks most often make lossless, and UCX's default. */
#define ROCE_DEFAULT_CLASS 106
#define ECN_MASK ((1U << WEFT_ECN_BITS) - 1)

/* NVIDIA's own driver has this file. Negative if no class is set there. */
static long driver_class(const struct ibv_device *device, uint8_t number)
{
	static const char prefix[] = "Global tclass=";
	char line[64];

	if (!weft_sysfs_line(line, sizeof(line), "%s/tc/%u/traffic_class", device->ibdev_path,
			     number) ||
	    strncmp(line, prefix, strlen(prefix)) != 0)
		return -1;
	return strtol(line + strlen(prefix), NULL, 10);
}

/* This reads 0 until it is set. */
static long rdma_cm_class(const struct ibv_device *device, uint8_t number)
{
	return weft_sysfs_number(0, "/sys/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos", device->name, number) ?:
		       -1;
}

static bool adopt(struct weft_nic_port *port, long class, const char *reason)
{
	if (class < 0 || class > UINT8_MAX)
		return false;
	port->traffic_class = (uint8_t) class;
	port->class_reason = reason;
	return true;
}

void weft_port_choose_class(const struct ibv_device *device, const struct weft_settings *settings,
			    struct weft_nic_port *port)
{
	bool roce = weft_port_network(port) == WEFT_ROCE;

	port->class_is_configured =
		adopt(port, settings->traffic_class, "FI_WEFT_TRAFFIC_CLASS names it") ||
		(roce && (adopt(port, driver_class(device, port->number),
				"it is the port's global class, in its driver's tc folder") ||
			  adopt(port, rdma_cm_class(device, port->number),
				"it is the port's default_roce_tos")));
	if (port->class_is_configured)
		return;
	if (roce && port->gid_type == IBV_GID_TYPE_ROCE_V2)
		adopt(port, ROCE_DEFAULT_CLASS,
		      "the port has none configured, and this is the usual one for RoCE v2");
	else
		adopt(port, 0, "none is configured");
}

/* A label names no code point, and a guess must not take traffic out of the lossless class. */
uint8_t weft_port_traffic_class(const struct weft_nic_port *port, uint32_t tclass)
{
	int dscp = weft_tclass_dscp(tclass);

	if (dscp < 0 || (port->class_is_configured && !weft_tclass_is_dscp(tclass)))
		return port->traffic_class;
	return (uint8_t)((unsigned int)dscp << WEFT_ECN_BITS | (port->traffic_class & ECN_MASK));
}
