/* Offloads on iWARP. */
#pragma once

#include "link/rc/rc.h"

void weft_rc_iwarp_set_ops(struct weft_offload_ops *ops);
/* For a pass that has emptied the completion queue. */
void weft_rc_iwarp_renew_lease(struct rc_link *link);
