/*
 * A worker as the protocols see it.
 *
 * Locking: every function of prov/proto that takes a worker, a peer or an operation expects the
 * worker's lock, unless it says otherwise.
 */
#pragma once

#include <weft/base/pool.h>
#include <weft/link/cm.h>
#include <weft/proto/post_fast.h>
#include <weft/proto/worker.h>
#include "proto/atomic/state.h"
#include "proto/mem/mem_domain.h"
#include "proto/msg/state.h"
#include "proto/rma/state.h"
#include "proto/snapshot/state.h"
#include "proto/stripe/state.h"
#include "ep_state.h"

struct weft_peer;
struct weft_rxq;

/* How long a close waits for operations that have not completed to leave. */
#define WEFT_LINGER_TIME (5 * WEFT_SECOND)

/* How a protocol takes part in the life of a worker and of its peers. Any of these may be NULL. */
struct weft_protocol {
	void (*init)(struct weft_worker *worker);
	void (*fini)(struct weft_worker *worker);
	void (*tick)(struct weft_worker *worker);
	/* Whether it has work for which the application has no reason to poll. */
	bool (*needs_polling)(const struct weft_worker *worker);
	/* Whether it waits for the peer, other than by an operation. */
	bool (*peer_is_expected)(const struct weft_peer *peer);
	/* Whether it has anything in the peer's active state. */
	bool (*peer_is_active)(const struct weft_peer *peer);
	/* Frees its part of that state, which is unused or belongs to a peer that is lost. */
	void (*peer_deactivate)(struct weft_peer *peer);
};

#define weft_for_each_protocol(protocol, worker, call)                                        \
	for (const struct weft_protocol *const *at = (worker)->protocols; ((protocol) = *at); \
	     at++)                                                                            \
		if ((protocol)->call)

/* See av_cache.h. */
struct weft_av_cache {
	struct weft_map peers_by_dest; /* as of that many removals from the AV table */
	uint64_t removals;
	struct weft_map senders; /* AV indices by name id, as of that many changes */
	uint64_t changes;
	/* For a sender that the AV table does not have by its name. */
	fi_addr_t (*find_alias)(struct weft_worker *worker, const struct weft_name *name);
};

/* See worker/gap.h. The maps go by weft_ctx_key(). */
struct weft_gaps {
	struct weft_map doubted; /* peers that are being lost */
	struct weft_map
		entries; /* how many entries of the transmit CQ it takes to hear of a loss */
	uint64_t last;
};

struct weft_worker {
	struct weft_link_set links;
	struct weft_mem_domain *md;
	struct weft_av_table *av; /* NULL if its endpoints are connected ones */
	struct weft_av_cache av_cache;
	struct weft_ep_state ep;
	struct weft_rxq *own_rxq;

	struct weft_pool ops, inject_copies, ctrl, peers, active_pool;
	struct weft_trimmer trimmer;
	struct weft_map ops_by_context; /* see worker/cancel.c */
	bool lists_contexts;
	size_t injects_pending;	  /* unfinished, and not gone at once */
	struct weft_list backlog; /* the active peers that have something to send */
	/* Those of them that have long been blocked are here instead: see worker/schedule.c. */
	struct weft_list stalled;
	size_t stalled_count;
	uint64_t stalled_since; /* when the first was set aside */
	struct weft_list active_peers;
	size_t active_count, next_sweep; /* unused states are looked for once that many are out */
	struct weft_gaps gaps;
	struct weft_list pin_requests; /* see op_pin.h */
	_Atomic(struct weft_pin_request *) pin_made;

	const struct weft_protocol *const *protocols; /* up to a NULL */
	struct weft_msg_worker msg;
	struct weft_rma_worker rma;
	struct weft_atomic_worker atomic;
	struct weft_stripe_worker stripe;

	struct weft_list node, open_node; /* in its memory domain, and in the process */
	struct weft_stats stats;
	struct weft_sample sample;
};

static inline struct weft_worker *weft_worker_of_links(struct weft_link_set *links)
{
	return weft_container(links, struct weft_worker, links);
}
