/*
 * Where one link makes its queue pairs and shared receive queue. With a thread domain they get a
 * doorbell of their own, and the driver takes no lock for them.
 *
 * Locking: the caller must keep two threads from using those queues at once.
 */
#pragma once

#include "nic_impl.h"

struct weft_thread_domain {
	struct ibv_td *td; /* NULL where the device has none, or has run out */
	struct ibv_pd *pd; /* the parent domain, else the port's own; it takes the port's keys */
};

void weft_thread_domain_open(struct weft_nic *nic, struct weft_thread_domain *domain);
/* After the queues that were made in it. Harmless on a zeroed one. */
void weft_thread_domain_close(struct weft_thread_domain *domain);
