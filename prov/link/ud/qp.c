#include <weft/base/log.h>
#include "link/verbs/qp.h"
#include "link/verbs/slab.h"
#include "qp.h"
#include "wire.h"

enum {
	/* Fewer buffers serve where the memlock limit or the device allows no more. */
	RECEIVE_BYTES = 2 << 20,
	SENDS_MAX = 128,
	BUFFERS_MIN = 2,
	WANTED_INLINE = 128,
};

/* The last sends are FINs, and destroying the queue pair would drop them. */
#define LAST_SENDS_TIME (100 * WEFT_MILLISECOND)

static int pin_buffers(struct ud_qp *qp, uint32_t receives)
{
	const struct ibv_device_attr *device = &qp->nic->attr;
	uint32_t sends = (uint32_t)weft_min(weft_max(receives / 4, BUFFERS_MIN), SENDS_MAX);
	size_t send_bytes = (size_t)sends * qp->mtu;
	int err;

	if (receives > weft_min(device->max_qp_wr, device->max_cqe))
		return -FI_ENOMEM;
	err = weft_slab_open(qp->nic, send_bytes + (size_t)receives * (qp->mtu + WEFT_CACHE_LINE),
			     &qp->pin);
	if (err)
		return err;
	qp->send_count = sends;
	qp->receive_count = receives;
	qp->send_buffers = (char *)qp->pin.base;
	/* The packet follows the GRH, and then starts a cache line. */
	qp->receive_buffers = qp->send_buffers + send_bytes + WEFT_CACHE_LINE - UD_GRH_SIZE;
	return 0;
}

static int create_qp(struct ud_qp *qp)
{
	struct ibv_qp_ex *unused;
	struct ibv_qp_init_attr_ex init = {
		.qp_context = qp->handler,
		.send_cq = qp->sends,
		.recv_cq = qp->receives.cq,
		.qp_type = IBV_QPT_UD,
		.cap = { .max_send_wr = qp->send_count,
			 .max_recv_wr = qp->receive_count,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.pd = qp->domain.pd,
	};

	qp->max_inline = WANTED_INLINE;
	qp->qp = weft_qp_create(&init, &qp->max_inline, &unused);
	return qp->qp ? weft_qp_get_address(qp->nic, qp->qp, &qp->address) :
			weft_qp_create_error(qp->nic);
}

void weft_ud_qp_refill(struct ud_qp *qp, const struct ibv_wc *wcs, int count)
{
	struct ibv_recv_wr wrs[UD_BATCH], *bad;
	struct ibv_sge sges[UD_BATCH];

	for (int i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){ (uintptr_t)ud_receive_buffer(qp, wcs[i].wr_id),
					    UD_GRH_SIZE + qp->mtu, qp->pin.lkey };
		wrs[i] = (struct ibv_recv_wr){ .wr_id = wcs[i].wr_id,
					       .next = i + 1 < count ? &wrs[i + 1] : NULL,
					       .sg_list = &sges[i],
					       .num_sge = 1 };
	}
	if (unlikely(ibv_post_recv(qp->qp, wrs, &bad)))
		qp->failed = true;
}

static bool modify(struct ud_qp *qp, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = { .qp_state = state,
				    .pkey_index = qp->pkey_index,
				    .port_num = qp->nic->port.number,
				    .qkey = UD_QKEY,
				    .sq_psn = qp->address.first_psn };

	return !ibv_modify_qp(qp->qp, &attr, IBV_QP_STATE | mask);
}

static int bring_up(struct ud_qp *qp)
{
	qp->pkey_index = weft_nic_port_now(qp->nic).pkey_index;
	qp->failed = !modify(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	for (uint32_t i = 0; i < qp->receive_count && !qp->failed; i++)
		weft_ud_qp_refill(qp, &(struct ibv_wc){ .wr_id = i }, 1);
	qp->failed = qp->failed || !modify(qp, IBV_QPS_RTR, 0) ||
		     !modify(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	return qp->failed ? -FI_EIO : 0;
}

static int open_with(struct ud_qp *qp, struct weft_link_set *set, uint32_t receives)
{
	int err = pin_buffers(qp, receives);

	if (!err)
		err = weft_verbs_cq_open(&qp->receives, set, qp->nic, qp->receive_count, false);
	if (err)
		return err;
	qp->sends = ibv_create_cq(qp->nic->context, (int)qp->send_count, NULL, NULL, 0);
	if (!qp->sends)
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	weft_thread_domain_open(qp->nic, &qp->domain);
	err = create_qp(qp);
	return err ? err : bring_up(qp);
}

/* A NIC's queues count against the memlock limit too, so they shrink with the slab. */
int weft_ud_qp_open(struct ud_qp *qp, struct weft_link_set *set, struct weft_nic *nic,
		    struct weft_qp_handler *handler)
{
	uint32_t mtu = weft_mtu_bytes(nic->port.mtu);

	if (nic->quirks & WEFT_QUIRK_NO_UD || mtu < UD_MTU_MIN || mtu > UD_MTU_MAX)
		return -FI_EOPNOTSUPP;
	for (uint32_t receives = (uint32_t)weft_min(RECEIVE_BYTES / mtu, UD_WINDOW);;
	     receives /= 2) {
		int err;

		*qp = (struct ud_qp){ .nic = nic, .handler = handler, .mtu = mtu };
		err = open_with(qp, set, receives);
		if (err != -FI_ENOMEM || receives <= BUFFERS_MIN)
			return err;
		weft_ud_qp_close(qp);
	}
}

static void await_last_sends(struct ud_qp *qp)
{
	uint64_t deadline = weft_now() + LAST_SENDS_TIME;
	unsigned int rounds = 0;

	while (qp->completed < qp->signalled && !qp->failed && !atomic_load(&qp->nic->failed) &&
	       weft_now() < deadline) {
		weft_ud_qp_reap(qp);
		weft_back_off(&rounds);
	}
}

void weft_ud_qp_close(struct ud_qp *qp)
{
	await_last_sends(qp);
	if (qp->qp)
		ibv_destroy_qp(qp->qp);
	weft_thread_domain_close(&qp->domain);
	if (qp->sends)
		ibv_destroy_cq(qp->sends);
	weft_verbs_cq_close(&qp->receives);
	weft_slab_close(&qp->pin);
}

static bool drain_cq(struct ibv_cq *cq)
{
	struct ibv_wc wcs[UD_BATCH];
	int count;

	while ((count = ibv_poll_cq(cq, UD_BATCH, wcs)) > 0)
		;
	return !count;
}

/* The queue pair has been reset or destroyed, so nothing more completes. */
static bool forget_requests(struct ud_qp *qp)
{
	qp->posted = qp->signalled = qp->completed = qp->staged;
	return drain_cq(qp->sends) && drain_cq(qp->receives.cq);
}

int weft_ud_qp_reset(struct ud_qp *qp)
{
	if (!qp->qp || qp->nic->quirks & WEFT_QUIRK_NO_RESET)
		return -FI_EOPNOTSUPP;
	weft_qp_to_error(qp->qp);
	return modify(qp, IBV_QPS_RESET, 0) && forget_requests(qp) ? bring_up(qp) : -FI_EIO;
}

int weft_ud_qp_replace(struct ud_qp *qp)
{
	int err;

	/* First, since the device may have no other to give. */
	if (qp->qp)
		ibv_destroy_qp(qp->qp);
	qp->qp = NULL;
	err = forget_requests(qp) ? create_qp(qp) : -FI_EIO;
	return err ? err : bring_up(qp);
}

void weft_ud_qp_post(struct ud_qp *qp)
{
	struct ibv_send_wr *bad;

	if (qp->staged == qp->posted)
		return;
	qp->wrs[qp->staged - qp->posted - 1].next = NULL;
	qp->posted = qp->staged;
	if (unlikely(ibv_post_send(qp->qp, qp->wrs, &bad)))
		qp->failed = true;
}

void weft_ud_qp_reap(struct ud_qp *qp)
{
	struct ibv_wc wcs[UD_BATCH];
	int count = ibv_poll_cq(qp->sends, UD_BATCH, wcs);

	qp->failed |= count < 0;
	for (int i = 0; i < count; i++) {
		if (unlikely(wcs[i].status != IBV_WC_SUCCESS))
			qp->failed = true;
		qp->completed = weft_max(qp->completed, wcs[i].wr_id);
	}
}
