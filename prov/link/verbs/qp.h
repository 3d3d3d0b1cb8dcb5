/* Making and connecting reliable queue pairs. */
#pragma once

#include "path.h"

struct weft_qp_attr {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srq; /* NULL: it receives nothing */
	struct weft_qp_owner *owner;
	uint32_t depth;
	uint32_t max_inline; /* wanted; lowered to what the device grants */
};

/* Leaves it in INIT. */
int weft_qp_create(struct weft_nic *nic, struct weft_qp_attr *attr, struct ibv_qp **created,
		   struct weft_qp_address *address);
/* Takes it to RTS. The remote address is checked here. */
int weft_qp_connect(struct weft_nic *nic, struct ibv_qp *qp, const struct weft_qp_address *local,
		    const struct weft_qp_address *remote);
void weft_qp_stop(struct ibv_qp *qp);
