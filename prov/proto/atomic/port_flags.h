/*
 * Under FI_WEFT_ATOMICS=nic several processes lend the same memory to one port. While that port is down,
 * their CPUs may stand in for it only if none of them has a loan out. Their flags tell each other that.
 *
 * Locking: its own, below the arbiter's.
 */
#pragma once

#include "arbiter.h"

/* Comes before a loan to that port, and outwaits the CPUs that are at work. */
int weft_port_flag_raise(uint32_t port);
/* The NIC has no more atomics to do for this process. */
void weft_port_flag_lower(uint32_t port);
/*
 * As weft_update_shared(), but gives -FI_EAGAIN while another process has its flag up, and -FI_ETIMEDOUT
 * once that has been so at every try for the update's timeout.
 */
int weft_update_without_port(const struct weft_update *update, size_t count, uint32_t port);
/* When no flag is up. */
void weft_port_flags_close(void);
