/*
 * The workers that a domain's connected endpoints share, and with them links, pinned buffers and
 * spare queue pairs. Endpoints share one unless they differ in one of the attributes below.
 * Each has a listener of its own, where peers reconnect, or migrate a connection to another link.
 *
 * Ownership: the domain's. One stays until the domain closes, or its shared receive context.
 * Locking: the domain's lock.
 */
#pragma once

#include <weft/proto/msg_ep.h>
#include "api/core/state.h"

struct weft_shared_worker_attr {
	struct weft_name address; /* only its IP counts */
	struct weft_rxq *rxq;	  /* of a shared receive context, or NULL */
	const struct weft_secret *key;
	uint32_t tclass;
	bool shared_memory;
	bool unconfined; /* as in struct weft_listener_attr */
};

int weft_shared_worker_get(struct weft_domain *domain, const struct weft_shared_worker_attr *attr,
			   struct weft_worker **worker);
/* Closes those of that receive queue, which have no endpoints left. The caller does not hold the lock. */
void weft_shared_workers_close(struct weft_domain *domain, const struct weft_rxq *rxq);
