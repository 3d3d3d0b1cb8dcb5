/*
 * Connection management for an FI_EP_MSG endpoint: its two names, its events, and the calls of fi_cm(3).
 *
 * Ownership: the endpoint's.
 * Locking: the domain's lock, except as noted. Events come under the worker's.
 */
#pragma once

#include "endpoint.h"

/* Takes the name or the request that the info's handle stands for. Needs no lock. */
int weft_msg_cm_open(struct weft_endpoint *endpoint, const struct fi_info *info);
/* Gives its bindings a connection, on one of the domain's shared workers. */
int weft_msg_cm_enable(struct weft_endpoint *endpoint);
/* Takes the lock. -FI_EOPBADSTATE for a change once it is enabled. */
int weft_msg_cm_permit_shared_memory(struct weft_endpoint *endpoint, bool permitted);
/* Without the lock, once its bindings have been released. */
void weft_msg_cm_close(struct weft_endpoint *endpoint);
