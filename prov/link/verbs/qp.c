#include <stdlib.h>
#include <rdma/fi_errno.h>
#include "qp.h"
#include "slab.h"

enum {
	/* A try lasts the unit times two to an exponent. Soft-RoCE takes 7 retries as for ever. */
	TRY_UNIT = 4096,
	TRY_EXPONENT_MAX = 31,
	TRIES_MIN = 4,
	TRIES_MAX = 7,
	/* A receiver without buffers is waited for, and asked again every 0.04 ms. */
	RNR_FOR_EVER = 7,
	RNR_TIMER = 4,
	/* What mlx5 pins for the queues of a reliable queue pair. */
	QUEUE_BYTES = 64 << 10,
};

static int modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	/* qedr gives some errors as negative numbers. */
	int err = abs(ibv_modify_qp(qp, attr, IBV_QP_STATE | mask));

	return err == EAGAIN ? -FI_EIO : -err;
}

int weft_qp_to_init(struct weft_nic *nic, struct ibv_qp *qp, struct weft_qp_address *address)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = weft_nic_port_now(nic).pkey_index,
		.port_num = nic->port.number,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	};
	int err;

	if (nic->attr.atomic_cap != IBV_ATOMIC_NONE)
		attr.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
	err = modify(qp, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	return err ? err : weft_qp_get_address(nic, qp, address);
}

static struct ibv_qp *create(struct ibv_qp_init_attr_ex *attr, struct ibv_qp_ex **ex)
{
	struct ibv_qp *qp;

	errno = 0;
	qp = attr->send_ops_flags ? ibv_create_qp_ex(attr->pd->context, attr) : NULL;
	*ex = qp ? ibv_qp_to_qp_ex(qp) : NULL;
	if (qp || errno == ENOMEM)
		return qp;
	errno = 0;
	/* The classic attributes are the first of the extended ones. */
	return ibv_create_qp(attr->pd, (struct ibv_qp_init_attr *)(void *)attr);
}

/* bnxt_re, irdma and erdma all take 96 bytes, and the last two grant no more than is asked. */
static uint32_t smaller_inline(uint32_t size)
{
	return size > 96 ? 96 : size > 32 ? size / 2 : 0;
}

/*
 * No query gives the inline limit, so this asks for less until the device agrees. A shortage says
 * nothing about that limit, and must not lower it for the queue pairs to come.
 */
struct ibv_qp *weft_qp_create(const struct ibv_qp_init_attr_ex *wanted, uint32_t *max_inline,
			      struct ibv_qp_ex **ex)
{
	for (uint32_t size = *max_inline;; size = smaller_inline(size)) {
		struct ibv_qp_init_attr_ex attr = *wanted;
		struct ibv_qp *qp;

		attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.cap.max_inline_data = size;
		qp = create(&attr, ex);
		/* mlx5 counts a queue's memory against the memlock limit. */
		if (!qp && errno == ENOMEM && weft_reclaim())
			qp = create(&attr, ex);
		if (qp)
			*max_inline = (uint32_t)weft_min(*max_inline, attr.cap.max_inline_data);
		if (qp || !size || errno == ENOMEM)
			return qp;
	}
}

/* A device at its own limit gives the same error as one that may pin no more, so this tries a pin. */
int weft_qp_create_error(struct weft_nic *nic)
{
	struct weft_pin trial;
	int error = errno;

	if (error == ENOMEM) {
		if (weft_slab_open(nic, QUEUE_BYTES, &trial))
			return -FI_ENOMEM;
		weft_slab_close(&trial);
	}
	errno = error;
	return weft_verbs_alloc_error(WEFT_LIMIT_QUEUE_PAIRS);
}

/* All that is posted by either kind of call, since mlx5 sizes the queue's entries by these. */
static uint64_t rc_send_ops(const struct weft_nic *nic)
{
	uint64_t ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;

	if (nic->attr.atomic_cap != IBV_ATOMIC_NONE)
		ops |= IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
	if (weft_nic_claims_windows(nic))
		ops |= IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV;
	return ops;
}

int weft_qp_create_rc(struct weft_nic *nic, struct weft_qp_attr *attr, struct ibv_qp **created,
		      struct weft_qp_address *address)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = attr->cq,
		.recv_cq = attr->cq,
		.srq = attr->srq,
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = attr->depth,
			 .max_send_sge = 1,
			 .max_recv_wr = attr->srq ? 0 : (uint32_t)weft_max(attr->recv_depth, 1),
			 .max_recv_sge = !attr->srq },
		.pd = attr->pd,
		.send_ops_flags = attr->extended ? rc_send_ops(nic) : 0,
	};
	struct ibv_qp *qp = weft_qp_create(&init, &attr->max_inline, &attr->ex);
	int err;

	if (!qp)
		return weft_qp_create_error(nic);
	err = weft_qp_to_init(nic, qp, address);
	if (err) {
		ibv_destroy_qp(qp);
		return err;
	}
	*created = qp;
	return 0;
}

static void set_retries(struct ibv_qp_attr *attr, uint64_t retry_time)
{
	uint64_t units = retry_time / TRY_UNIT;

	attr->timeout = 1;
	while (attr->timeout < TRY_EXPONENT_MAX && units >> (attr->timeout + 1) >= TRIES_MIN)
		attr->timeout++;
	attr->retry_cnt = (uint8_t)(weft_min(units >> attr->timeout, TRIES_MAX) - 1);
}

int weft_qp_to_rts(struct weft_nic *nic, struct ibv_qp *qp, const struct weft_qp_address *local,
		   const struct weft_qp_address *remote, uint64_t retry_time, uint32_t tclass)
{
	const struct weft_nic_port from = weft_path_source(nic, tclass);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = (enum ibv_mtu)weft_min(local->mtu, remote->mtu),
		.dest_qp_num = remote->qpn,
		.rq_psn = remote->first_psn & WEFT_PSN_MASK,
		.max_dest_rd_atomic = local->rd_atomic_depth,
		.min_rnr_timer = RNR_TIMER,
		.sq_psn = local->first_psn,
		.rnr_retry = RNR_FOR_EVER,
		.max_rd_atomic =
			(uint8_t)weft_min(nic->attr.max_qp_init_rd_atom, remote->rd_atomic_depth),
	};
	int err;

	if (!attr.max_rd_atomic)
		return -FI_EINVAL;
	err = weft_path_ah_attr(&from, remote, &attr.ah_attr);
	if (err)
		return err;
	err = modify(qp, &attr,
		     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	if (err)
		return err;
	attr.qp_state = IBV_QPS_RTS;
	set_retries(&attr, retry_time);
	return modify(qp, &attr,
		      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			      IBV_QP_MAX_QP_RD_ATOMIC);
}

void weft_qp_to_error(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	modify(qp, &attr, 0);
}

int weft_qp_to_reset(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };

	return modify(qp, &attr, 0);
}

int weft_qp_query_stop_psn(struct ibv_qp *qp, uint32_t *psn)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr = { 0 };

	if (ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_RQ_PSN, &init) ||
	    attr.qp_state != IBV_QPS_ERR)
		return -FI_EIO;
	*psn = attr.rq_psn & WEFT_PSN_MASK;
	return 0;
}

bool weft_qp_has_failed(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	return ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) || attr.qp_state == IBV_QPS_ERR;
}

void weft_qp_set_handler(struct weft_nic *nic, struct ibv_qp *qp, struct weft_qp_handler *handler)
{
	struct weft_qp_handler *former;

	weft_lock(&nic->handlers_lock);
	former = qp->qp_context;
	if (former && former->joined) {
		weft_list_remove(&former->node);
		former->joined = NULL;
	}
	qp->qp_context = handler;
	weft_unlock(&nic->handlers_lock);
}

void weft_qp_note_joined(struct weft_nic *nic, struct ibv_qp *qp)
{
	struct weft_qp_handler *handler = qp->qp_context;

	weft_lock(&nic->handlers_lock);
	if (!handler->joined)
		weft_list_add_tail(&nic->joined, &handler->node);
	handler->joined = qp;
	weft_unlock(&nic->handlers_lock);
}

void weft_nic_stop_peers(struct weft_nic *nic)
{
	struct weft_qp_handler *handler;

	weft_lock(&nic->handlers_lock);
	weft_list_for_each(handler, &nic->joined, node) {
		weft_qp_to_error(handler->joined);
		handler->event(handler, IBV_EVENT_QP_FATAL);
	}
	weft_unlock(&nic->handlers_lock);
}
