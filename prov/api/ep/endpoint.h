/*
 * Opening and closing endpoints, and the contexts of every kind. An endpoint has the name, and the
 * bindings of each context index. It ends with its own context, the one that was opened with it.
 *
 * Locking: the domain's lock.
 */
#pragma once

#include "api/post/context.h"

struct weft_endpoint {
	struct weft_context own;
	struct weft_listener *listener; /* of FI_EP_RDM, else NULL */
	struct weft_msg_cm *cm;		/* of FI_EP_MSG, else NULL */
	struct weft_av *av;
	uint32_t format;
	struct weft_secret key;
	bool awaits_key; /* from its address vector */
	struct weft_worker_attr attr;
	size_t context_count[WEFT_SIDES];
	unsigned int bindings_count;
	struct weft_bindings bindings[];
};

/* The flags that a handle may have as defaults. */
static inline uint64_t weft_default_flags(enum weft_side side)
{
	return FI_TRIGGER | (side == WEFT_TX ? WEFT_TX_OP_FLAGS | FI_FENCE : WEFT_RX_OP_FLAGS);
}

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
