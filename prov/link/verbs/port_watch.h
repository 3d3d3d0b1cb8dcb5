/* An open port's GID, LID and partition as they are now. Only the service thread changes them. */
#pragma once

#include "nic_impl.h"

/* A copy, which any thread may take under any lock. */
struct weft_nic_port weft_nic_port_now(struct weft_nic *nic);

/* For the service thread: an event says that the port may have changed. */
void weft_nic_port_outdate(struct weft_nic *nic);
/* Reads it again if so, and tells the watches. Returns when to call again, or WEFT_NEVER. */
uint64_t weft_nic_port_update(struct weft_nic *nic);
