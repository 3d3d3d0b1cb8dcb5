/*
 * A worker, with the completion queues and counters that are bound to it. A scalable endpoint has
 * one for each context index, which serves the transmit and the receive context of that index. A
 * connected endpoint has a connection on a shared worker instead, and only once it is enabled.
 *
 * Ownership: the endpoint's.
 * Locking: callers hold the domain's lock.
 */
#pragma once

#include <weft/proto/msg_ep.h>
#include "api/core/state.h"

#define WEFT_SIDE_BIT(side) (1U << (side))
#define WEFT_BOTH_SIDES (WEFT_SIDE_BIT(WEFT_TX) | WEFT_SIDE_BIT(WEFT_RX))

struct weft_bindings {
	struct weft_domain *domain;
	struct weft_worker *worker; /* NULL while no side is in use */
	struct weft_ep_state *state;
	struct weft_msg_ep *connection;
	unsigned int sides; /* in use by a context */
	bool started;
	struct weft_list node; /* in the domain's running list, while it is attached to its waits */
	struct weft_cq *cq[WEFT_SIDES];
	bool selective[WEFT_SIDES];
	struct weft_cntr *cntr[WEFT_EVENTS];
};

void weft_bindings_init(struct weft_bindings *bindings, struct weft_domain *domain);

/* -FI_EBUSY if one of the sides is in use. Without attributes it opens no worker. */
int weft_bindings_claim(struct weft_bindings *bindings, unsigned int sides,
			const struct weft_worker_attr *attr);
/* Takes over the connection, and applies the bindings so far to it. */
void weft_bindings_adopt(struct weft_bindings *bindings, struct weft_worker *worker,
			 struct weft_msg_ep *connection);
/* Unbinds those sides; the last one closes the worker or connection. Drops the domain's lock to wait. */
void weft_bindings_release(struct weft_bindings *bindings, unsigned int sides);

/* The flags are fi_ep_bind's; those that belong to another side are ignored. */
int weft_bindings_bind_cq(struct weft_bindings *bindings, unsigned int sides, struct weft_cq *cq,
			  uint64_t flags);
int weft_bindings_bind_cntr(struct weft_bindings *bindings, unsigned int sides,
			    struct weft_cntr *cntr, uint64_t flags);

/* Starts the worker, and has the queues and counters progress it. Harmless if it runs already. */
int weft_bindings_run(struct weft_bindings *bindings, struct weft_listener *listener,
		      unsigned int index, struct weft_av_table *table);
