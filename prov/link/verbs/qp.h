/* Making queue pairs, and connecting reliable ones. */
#pragma once

#include "path.h"

struct weft_qp_attr {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	uint32_t depth;
	uint32_t recv_depth;  /* of its own receive queue, if srq is NULL */
	uint32_t max_inline;  /* wanted; lowered to what the device grants */
	bool extended;	      /* ibv_wr_*() are wanted */
	struct ibv_qp_ex *ex; /* set to the handle for those, or NULL */
};

/*
 * For any type. Lowers *max_inline to what the device grants. Sets *ex to NULL if no send_ops_flags
 * are wanted, or the device has only the classic calls.
 */
struct ibv_qp *weft_qp_create(const struct ibv_qp_init_attr_ex *wanted, uint32_t *max_inline,
			      struct ibv_qp_ex **ex);

/* Turns errno into the result of a call above that has failed, and says which limit it met. */
int weft_qp_create_error(struct weft_nic *nic);

/* These two leave a reliable one in INIT. The second takes one that was reset. */
int weft_qp_create_rc(struct weft_nic *nic, struct weft_qp_attr *attr, struct ibv_qp **created,
		      struct weft_qp_address *address);
int weft_qp_to_init(struct weft_nic *nic, struct ibv_qp *qp, struct weft_qp_address *address);
/*
 * Takes it to RTS. The remote address is checked here. A request that gets no answer fails after
 * at most retry_time, and at least four fifths of it.
 */
int weft_qp_to_rts(struct weft_nic *nic, struct ibv_qp *qp, const struct weft_qp_address *local,
		   const struct weft_qp_address *remote, uint64_t retry_time, uint32_t tclass);

/* In the port's default class. */
static inline int weft_qp_connect(struct weft_nic *nic, struct ibv_qp *qp,
				  const struct weft_qp_address *local,
				  const struct weft_qp_address *remote, uint64_t retry_time)
{
	return weft_qp_to_rts(nic, qp, local, remote, retry_time, FI_TC_UNSPEC);
}

void weft_qp_to_error(struct ibv_qp *qp);
int weft_qp_to_reset(struct ibv_qp *qp);
/* Of one in the error state: the first packet that it has not executed, if weft_nic_tells_psn(). */
int weft_qp_query_stop_psn(struct ibv_qp *qp, uint32_t *psn);
bool weft_qp_has_failed(struct ibv_qp *qp);
/* On return the former handler is not being called, and will not be. */
void weft_qp_set_handler(struct weft_nic *nic, struct ibv_qp *qp, struct weft_qp_handler *handler);
/* A peer can reach it from now on, so weft_nic_stop_peers() stops it, until it loses its handler. */
void weft_qp_note_joined(struct weft_nic *nic, struct ibv_qp *qp);
