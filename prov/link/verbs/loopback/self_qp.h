/*
 * A port's queue pair that is connected to itself.
 *
 * Locking: callers hold the loopback's lock.
 */
#pragma once

#include "link/verbs/qp.h"

/* Longer than the queue pair's own retries, so only a device that has hung meets it. */
#define WEFT_LOOPBACK_TIME (10 * WEFT_SECOND)

/* In INIT. The caller may change the address's first PSN and lower its MTU before it connects. */
int weft_loopback_create(struct weft_nic *nic, struct weft_qp_address *address);
/* Makes and connects one, unless there is one from since the last change of the port. */
int weft_loopback_connect(struct weft_nic *nic);
void weft_loopback_disconnect(struct weft_nic *nic);
/* Takes the next completion, which must be a success. Gives up soon after the port has gone down. */
int weft_loopback_await(struct weft_nic *nic, struct ibv_wc *wc);
/* Stops and empties it. Gives what the device says is the first packet that it has not executed. */
int weft_loopback_stop(struct weft_nic *nic, uint32_t *psn);
