/*
 * The transports that a domain's connected endpoints share, and with them links, pinned buffers and
 * spare queue pairs. Endpoints share one unless they differ in something that is the transport's.
 * Each has a listener of its own, where peers call to mend or move a connection.
 *
 * Ownership: the domain's. One stays until the domain closes, or its shared receive context.
 * Locking: the domain's lock.
 */
#pragma once

#include <weft/proto/connection.h>
#include "api/domain.h"

struct weft_exchange_attr {
	struct weft_name address; /* only its IP counts */
	struct weft_inbox *inbox; /* of a shared receive context, or NULL */
	const struct weft_secret *key;
	bool shared_memory;
};

int weft_exchange_get(struct weft_domain *domain, const struct weft_exchange_attr *attr,
		      struct weft_transport **transport);
/* Those of that inbox, which have no endpoints left. Takes the lock, and lingers without it. */
void weft_exchanges_close(struct weft_domain *domain, const struct weft_inbox *inbox);
