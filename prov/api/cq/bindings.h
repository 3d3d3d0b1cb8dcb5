/*
 * A transport, with the queues and counters that are bound to it. Lane n of a scalable endpoint
 * serves its transmit context n and its receive context n. A connected endpoint's has only a
 * connection on a transport of the domain's, and neither before it is enabled.
 *
 * Ownership: the endpoint's.
 * Locking: callers hold the domain's lock.
 */
#pragma once

#include <weft/proto/msg_ep.h>
#include "api/core/domain.h"

#define WEFT_SIDE_BIT(side) (1U << (side))
#define WEFT_BOTH_SIDES (WEFT_SIDE_BIT(WEFT_TX) | WEFT_SIDE_BIT(WEFT_RX))

struct weft_bindings {
	struct weft_domain *domain;
	struct weft_worker *worker; /* NULL while no side is in use */
	struct weft_ep_state *state;
	struct weft_msg_ep *connection;
	unsigned int sides; /* in use by a context */
	bool started;
	struct weft_list node; /* in the domain's lanes, while it is attached to its waits */
	struct weft_cq *cq[WEFT_SIDES];
	bool selective[WEFT_SIDES];
	struct weft_cntr *cntr[WEFT_EVENTS];
};

void weft_bindings_init(struct weft_bindings *bindings, struct weft_domain *domain);

/* -FI_EBUSY if one of the sides is in use. Without attributes it opens no transport. */
int weft_bindings_claim(struct weft_bindings *bindings, unsigned int sides,
			const struct weft_worker_attr *attr);
/* Takes over the connection, and binds it to all that the lane is bound to. */
void weft_bindings_adopt(struct weft_bindings *bindings, struct weft_worker *worker,
			 struct weft_msg_ep *connection);
/* Unbinds those sides; the last one closes the transport or connection. Drops the domain's lock to wait. */
void weft_bindings_release(struct weft_bindings *bindings, unsigned int sides);

/* The flags are fi_ep_bind's; those that belong to another side are ignored. */
int weft_bindings_bind_cq(struct weft_bindings *bindings, unsigned int sides, struct weft_cq *cq,
			  uint64_t flags);
int weft_bindings_bind_cntr(struct weft_bindings *bindings, unsigned int sides,
			    struct weft_cntr *cntr, uint64_t flags);

/* Harmless on a lane that runs. */
int weft_bindings_run(struct weft_bindings *bindings, struct weft_listener *listener,
		      unsigned int index, struct weft_av_table *table);
