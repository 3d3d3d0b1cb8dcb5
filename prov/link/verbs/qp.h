/* Making and connecting reliable queue pairs. */
#pragma once

#include "device.h"

/* What the other end needs to know. This is also the form on the wire. */
struct weft_qp_address {
	uint8_t gid[16];
	uint32_t number, first_psn;
	uint16_t lid, pkey;
	uint8_t mtu; /* an enum ibv_mtu */
	uint8_t ethernet, needs_grh;
	uint8_t read_depth; /* reads and atomics that it answers at once */
};

struct weft_qp_attr {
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
