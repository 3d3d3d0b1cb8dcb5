/* What a port is, and where it sits. */
#pragma once

#include "port.h"

void weft_port_describe(const struct ibv_device *device, const struct ibv_device_attr *attr,
			const struct weft_nic_port *port, struct weft_port_info *info);
