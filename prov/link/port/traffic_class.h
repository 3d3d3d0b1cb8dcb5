/* A port's default traffic class. */
#pragma once

#include "port.h"

/* After the choice of its GID. */
void weft_port_choose_class(const struct ibv_device *device, const struct weft_settings *settings,
			    struct weft_nic_port *port);
