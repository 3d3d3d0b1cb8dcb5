/*
 * Where operations are posted. A struct fid_ep is a struct weft_ep, which has only default flags, and
 * points to a context. Aliases share one context.
 *
 * A plain endpoint's context has both sides, and a transmit or receive context has one. A scalable
 * endpoint's own has none. A shared receive context has a receive queue, and no bindings.
 *
 * Locking: the domain's lock, once the application has the context. Posting takes only sources.lock.
 */
#pragma once

#include <rdma/fi_trigger.h>
#include <weft/base/map.h>
#include <weft/proto/rxq.h>
#include "api/core/caps.h"
#include "api/cq/bindings.h"

/* In the order of the FI_OPT_MAX_ and FI_OPT_INJECT_ options. */
enum weft_class {
	WEFT_CLASS_MSG,
	WEFT_CLASS_TAGGED,
	WEFT_CLASS_RMA,
	WEFT_CLASS_ATOMIC,
	WEFT_CLASSES,
};

#define WEFT_MAY_POST(opcode) (1U << (opcode))
#define WEFT_MAY_RECEIVE (1U << WEFT_OPCODES)
/* The same bits again, unless the program remaps: then the pages of registered buffers need a check. */
#define WEFT_MAY_UNCHECKED(bits) ((bits) << (WEFT_OPCODES + 1))

struct weft_options {
	size_t size_max[WEFT_CLASSES], inject_max[WEFT_CLASSES];
	size_t min_multi_recv;
};

struct weft_ep {
	struct fid_ep fid;
	struct weft_context *context;
	uint64_t op_flags[WEFT_SIDES];
	uint64_t send_flags; /* what messages take of the former */
	const struct fi_deferred_work
		*work; /* set only in a temporary copy, while work is queued */
};

/* A cache of the senders that directed receives have named, which spares them the AV's lock. */
struct weft_sources {
	struct weft_lock lock; /* unless the application serialises its calls */
	struct weft_map ids;   /* by AV index */
	uint64_t removals;     /* the AV's count when the cache was filled */
};

struct weft_context {
	struct weft_ep ep;
	/* Each is NULL until that side is enabled. */
	struct weft_ep_state *state;
	struct weft_rxq *rxq;
	unsigned int rx_ctx_bits;
	/* The WEFT_MAY_ bits of what can be posted now. fi_ep_bind may change these two during a post. */
	_Atomic unsigned int allowed;
	_Atomic uint64_t directed; /* of WEFT_DIRECTED_CAPS */
	struct weft_options options;
	struct weft_sources sources;

	struct weft_domain *domain;
	struct weft_endpoint *endpoint;
	struct weft_bindings *bindings;
	unsigned int sides;
	uint64_t caps[WEFT_SIDES];
	uint32_t tclass;
	bool undecided; /* a shared receive context with no caps of its own, and no endpoint yet */
	bool enabled;
	atomic_bool connected; /* it is a connected endpoint, or has been shared by one */
	atomic_size_t users;   /* aliases, and the contexts that depend on it */

	struct weft_av *av; /* its endpoint's, or its sharers', once they are enabled */
	size_t sharers;	    /* of a shared receive context: those that are enabled */
	struct weft_eq *eq;
	struct weft_context *shared[WEFT_SIDES];
};

extern const struct weft_options weft_default_options;

/* NULL for any other object. */
struct weft_ep *weft_ep_of(struct fid *fid);

/* Has its receives heed their source addresses as these caps say. */
void weft_context_set_directed(struct weft_context *context, uint64_t caps);
/* -FI_ENOCQ if nothing could report its errors. */
int weft_context_check_queues(const struct weft_context *context);
/* Call this when it is enabled, and after each binding from then on. */
void weft_context_update_allowed(struct weft_context *context);
/* The error for an operation that weft_context_may() refuses. */
WEFT_COLD int weft_context_post_error(const struct weft_context *context, enum weft_side side);

static inline struct weft_ep *weft_ep(struct fid_ep *fid)
{
	return weft_container(fid, struct weft_ep, fid);
}

static inline struct weft_context *weft_context_of(struct fid *fid)
{
	return weft_container(fid, struct weft_ep, fid.fid)->context;
}

static inline bool weft_context_may(const struct weft_context *context, unsigned int bit)
{
	return load_relaxed(&context->allowed) & bit;
}
