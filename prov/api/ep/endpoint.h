/*
 * Endpoints. Three things stand behind a struct fid_ep:
 *
 * - the handle, which has the default flags; an alias is nothing more;
 * - its context, where operations are posted: a plain endpoint's has both sides of a lane, a
 *   transmit or receive context one, a scalable endpoint's own none, and a shared receive context
 *   has an inbox and no lane;
 * - the endpoint, which has the name and the lanes, and dies with the context that opened it.
 *
 * Locking: the domain's lock guards bindings. Posting takes only that of a context's sources.
 */
#pragma once

#include <rdma/fi_trigger.h>
#include <weft/base/map.h>
#include <weft/proto/rxq.h>
#include "api/info/info.h"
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
/* The same bits again, unless the program remaps. Then a registered buffer needs a look. */
#define WEFT_MAY_TRUSTING(bits) ((bits) << (WEFT_OPCODES + 1))

struct weft_options {
	size_t size_max[WEFT_CLASSES], inject_max[WEFT_CLASSES];
	size_t min_multi_recv;
};

struct weft_ep {
	struct fid_ep fid;
	struct weft_context *context;
	uint64_t op_flags[WEFT_SIDES];
	const struct fi_deferred_work *work; /* only in the passing copy that queues it */
};

/* The senders that directed receives have named. The AV's own lock is shared with other threads. */
struct weft_sources {
	struct weft_lock lock; /* unless the application serialises its calls */
	struct weft_map ids;   /* by index, as of that many removals from the AV */
	uint64_t removals;
};

struct weft_context {
	struct weft_ep ep;
	/* Each is NULL until that side is enabled. */
	struct weft_ep_state *state;
	struct weft_rxq *rxq;
	unsigned int rx_ctx_bits;
	/* The WEFT_MAY_ bits of what can be posted now. Bindings change these two beside posts. */
	_Atomic unsigned int allowed;
	_Atomic uint64_t directed; /* of WEFT_DIRECTED_CAPS */
	struct weft_options options;
	struct weft_sources sources;

	struct weft_domain *domain;
	struct weft_endpoint *endpoint;
	struct weft_bindings *bindings;
	unsigned int sides;
	uint64_t caps[WEFT_SIDES];
	bool undecided; /* a shared receive context with no caps of its own, and no endpoint yet */
	bool enabled;
	atomic_bool connected; /* it is a connected endpoint, or has been shared by one */
	atomic_size_t users;   /* aliases, and the contexts that depend on it */

	struct weft_av *av; /* its endpoint's, or its sharers', once they are enabled */
	size_t sharers;	    /* of a shared receive context: those that are enabled */
	struct weft_eq *eq;
	struct weft_context *shared[WEFT_SIDES];
};

struct weft_endpoint {
	struct weft_context own;
	struct weft_listener *listener; /* unless it is a connected one, which has: */
	struct weft_msg_cm *cm;
	struct weft_av *av;
	uint32_t format;
	struct weft_secret key;
	bool awaits_key; /* from its address vector */
	struct weft_worker_attr attr;
	size_t context_count[WEFT_SIDES];
	unsigned int bindings_count;
	struct weft_bindings bindings[];
};

static inline struct weft_ep *weft_ep(struct fid_ep *fid)
{
	return weft_container(fid, struct weft_ep, fid);
}

static inline struct weft_context *weft_context_of(struct fid *fid)
{
	return weft_container(fid, struct weft_ep, fid.fid)->context;
}

/* The flags that a handle may have as defaults. */
static inline uint64_t weft_default_flags(enum weft_side side)
{
	return FI_TRIGGER | (side == WEFT_TX ? WEFT_TX_OP_FLAGS | FI_FENCE : WEFT_RX_OP_FLAGS);
}

/* endpoint.c: opening and closing each kind. */
int weft_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		       void *user_context);
int weft_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		       void *user_context);
int weft_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			 struct fid_ep **opened, void *user_context);
int weft_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			 struct fid_ep **opened, void *user_context);
int weft_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **opened,
			void *user_context);
int weft_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **opened,
			void *user_context);
int weft_context_close(struct weft_context *context);

/* context.c: the calls that all kinds share. */
void weft_context_init(struct weft_context *context, struct weft_domain *domain, size_t fclass,
		       void *user_context);
/* Under the domain's lock. Harmless on one that is enabled. */
int weft_context_enable(struct weft_context *context);
/* NULL for any other object. */
struct weft_ep *weft_ep_of(struct fid *fid);

/* rights.c: what a context may post. The first three are under the domain's lock, or before it is known. */
/* Its receives heed their sources as these caps say. */
void weft_context_set_directed(struct weft_context *context, uint64_t caps);
/* -FI_ENOCQ if nothing could tell of its errors. */
int weft_context_check_queues(const struct weft_context *context);
/* After it is enabled, and after each binding from then on. */
void weft_context_update_allowed(struct weft_context *context);
/* Why a side does not take an operation. */
WEFT_COLD int weft_context_post_error(const struct weft_context *context, enum weft_side side);

static inline bool weft_context_may(const struct weft_context *context, unsigned int bit)
{
	return load_relaxed(&context->allowed) & bit;
}

/* naming.c */
extern struct fi_ops_cm weft_rdm_cm_ops;
int weft_endpoint_listen(struct weft_endpoint *endpoint, const struct fi_info *info);

/* options.c */
extern const struct weft_options weft_default_options;
/* An answer to fi_getopt. */
int weft_option_copy_out(size_t option, void *value, size_t *size);
int weft_option_get(struct fid *fid, int level, int name, void *value, size_t *size);
int weft_option_set(struct fid *fid, int level, int name, const void *value, size_t size);
