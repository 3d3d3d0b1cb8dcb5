/*
 * A completion queue that wakes a link set's sleepers, and the service thread.
 *
 * Locking: the worker's lock.
 */
#pragma once

#include "link/core/link_impl.h"
#include "nic_impl.h"

struct weft_verbs_cq {
	struct weft_link_set *set;
	struct ibv_cq *cq;
	struct ibv_comp_channel *comp_channel;
	bool wakes_control; /* the channel's descriptor is among the set's control_fds too */
};

/* The object is zeroed. Close it after a failure too. */
int weft_verbs_cq_open(struct weft_verbs_cq *cq, struct weft_link_set *set, uint32_t size);
void weft_verbs_cq_close(struct weft_verbs_cq *cq);
/* For a link's arm call, which is also where the descriptor of a lost device is dropped. */
void weft_verbs_cq_arm(struct weft_verbs_cq *cq, bool urgent_only);
