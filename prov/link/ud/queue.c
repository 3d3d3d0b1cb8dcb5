#include <weft/base/log.h>
#include "link/verbs/qp.h"
#include "link/verbs/slab.h"
#include "queue.h"
#include "wire.h"

enum {
	/* Fewer buffers serve where the memlock limit or the device allows no more. */
	RECEIVE_BYTES = 2 << 20,
	SENDS_MAX = 128,
	BUFFERS_MIN = 2,
	WANTED_INLINE = 128,
};

/* The last sends are farewells, and destroying the queue pair would drop them. */
#define LAST_SENDS_TIME (100 * WEFT_MILLISECOND)

static int pin_buffers(struct ud_queue *queue, uint32_t receives)
{
	const struct ibv_device_attr *device = &queue->nic->attr;
	uint32_t sends = (uint32_t)weft_min(weft_max(receives / 4, BUFFERS_MIN), SENDS_MAX);
	size_t send_bytes = (size_t)sends * queue->mtu;
	int err;

	if (receives > weft_min(device->max_qp_wr, device->max_cqe))
		return -FI_ENOMEM;
	err = weft_slab_open(queue->nic,
			     send_bytes + (size_t)receives * (queue->mtu + WEFT_CACHE_LINE),
			     &queue->pin);
	if (err)
		return err;
	queue->send_count = sends;
	queue->receive_count = receives;
	queue->send_buffers = (char *)queue->pin.base;
	/* The packet follows the GRH, and then starts a cache line. */
	queue->receive_buffers = queue->send_buffers + send_bytes + WEFT_CACHE_LINE - UD_GRH_SIZE;
	return 0;
}

static int create_qp(struct ud_queue *queue, struct weft_qp_owner *owner)
{
	struct ibv_qp_init_attr init = {
		.qp_context = owner,
		.send_cq = queue->sends,
		.recv_cq = queue->receives.cq,
		.qp_type = IBV_QPT_UD,
		.cap = { .max_send_wr = queue->send_count,
			 .max_recv_wr = queue->receive_count,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};

	queue->max_inline = WANTED_INLINE;
	queue->qp = weft_qp_make(queue->domain.pd, &init, &queue->max_inline);
	return queue->qp ? 0 : weft_verbs_refusal(WEFT_LIMIT_QUEUE_PAIRS);
}

void weft_ud_queue_refill(struct ud_queue *queue, const struct ibv_wc *completions, int count)
{
	struct ibv_recv_wr requests[UD_BATCH], *bad;
	struct ibv_sge pieces[UD_BATCH];

	for (int i = 0; i < count; i++) {
		pieces[i] =
			(struct ibv_sge){ (uintptr_t)ud_receive_buffer(queue, completions[i].wr_id),
					  UD_GRH_SIZE + queue->mtu, queue->pin.lkey };
		requests[i] = (struct ibv_recv_wr){ .wr_id = completions[i].wr_id,
						    .next = i + 1 < count ? &requests[i + 1] : NULL,
						    .sg_list = &pieces[i],
						    .num_sge = 1 };
	}
	if (unlikely(ibv_post_recv(queue->qp, requests, &bad)))
		queue->failed = true;
}

static bool move(struct ud_queue *queue, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = { .qp_state = state,
				    .pkey_index = queue->nic->port.pkey_index,
				    .port_num = queue->nic->port.number,
				    .qkey = UD_QKEY,
				    .sq_psn = queue->address.first_psn };

	return !ibv_modify_qp(queue->qp, &attr, IBV_QP_STATE | mask);
}

static int bring_up(struct ud_queue *queue)
{
	queue->failed = !move(queue, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	for (uint32_t i = 0; i < queue->receive_count && !queue->failed; i++)
		weft_ud_queue_refill(queue, &(struct ibv_wc){ .wr_id = i }, 1);
	queue->failed = queue->failed || !move(queue, IBV_QPS_RTR, 0) ||
			!move(queue, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	return queue->failed ? -FI_EIO : 0;
}

static int open_with(struct ud_queue *queue, struct weft_hub *hub, struct weft_qp_owner *owner,
		     uint32_t receives)
{
	int err = pin_buffers(queue, receives);

	if (!err)
		err = weft_completions_open(&queue->receives, hub, queue->receive_count);
	if (err)
		return err;
	queue->sends = ibv_create_cq(queue->nic->context, (int)queue->send_count, NULL, NULL, 0);
	if (!queue->sends)
		return weft_verbs_refusal(WEFT_LIMIT_DEVICE);
	weft_thread_domain_open(queue->nic, &queue->domain);
	err = create_qp(queue, owner);
	if (!err)
		err = weft_qp_describe(queue->nic, queue->qp, &queue->address);
	return err ? err : bring_up(queue);
}

/* A NIC's queues count against the memlock limit too, so they shrink with the slab. */
int weft_ud_queue_open(struct ud_queue *queue, struct weft_hub *hub, struct weft_qp_owner *owner)
{
	uint32_t mtu = weft_mtu_bytes(hub->nic->port.mtu);

	if (mtu < UD_MTU_MIN || mtu > UD_MTU_MAX)
		return -FI_EOPNOTSUPP;
	for (uint32_t receives = (uint32_t)weft_min(RECEIVE_BYTES / mtu, UD_WINDOW);;
	     receives /= 2) {
		int err;

		*queue = (struct ud_queue){ .nic = hub->nic, .mtu = mtu };
		err = open_with(queue, hub, owner, receives);
		if (err != -FI_ENOMEM || receives <= BUFFERS_MIN)
			return err;
		weft_ud_queue_close(queue);
	}
}

static void await_last_sends(struct ud_queue *queue)
{
	uint64_t deadline = weft_now() + LAST_SENDS_TIME;
	unsigned int rounds = 0;

	while (queue->completed < queue->signalled && !queue->failed &&
	       !atomic_load(&queue->nic->failed) && weft_now() < deadline) {
		weft_ud_queue_reap(queue);
		weft_back_off(&rounds);
	}
}

void weft_ud_queue_close(struct ud_queue *queue)
{
	await_last_sends(queue);
	if (queue->qp)
		ibv_destroy_qp(queue->qp);
	weft_thread_domain_close(&queue->domain);
	if (queue->sends)
		ibv_destroy_cq(queue->sends);
	weft_completions_close(&queue->receives);
	weft_slab_close(&queue->pin);
}

static bool empty(struct ibv_cq *cq)
{
	struct ibv_wc completions[UD_BATCH];
	int count;

	while ((count = ibv_poll_cq(cq, UD_BATCH, completions)) > 0)
		;
	return !count;
}

int weft_ud_queue_reset(struct ud_queue *queue)
{
	queue->failed = true;
	weft_qp_stop(queue->qp);
	if (!move(queue, IBV_QPS_RESET, 0) || !empty(queue->sends) || !empty(queue->receives.cq))
		return -FI_EIO;
	queue->posted = queue->signalled = queue->completed = queue->staged;
	return bring_up(queue);
}

void weft_ud_queue_post(struct ud_queue *queue)
{
	struct ibv_send_wr *bad;

	if (queue->staged == queue->posted)
		return;
	queue->requests[queue->staged - queue->posted - 1].next = NULL;
	queue->posted = queue->staged;
	if (unlikely(ibv_post_send(queue->qp, queue->requests, &bad)))
		queue->failed = true;
}

void weft_ud_queue_reap(struct ud_queue *queue)
{
	struct ibv_wc completions[UD_BATCH];
	int count = ibv_poll_cq(queue->sends, UD_BATCH, completions);

	queue->failed |= count < 0;
	for (int i = 0; i < count; i++) {
		if (unlikely(completions[i].status != IBV_WC_SUCCESS))
			queue->failed = true;
		queue->completed = weft_max(queue->completed, completions[i].wr_id);
	}
}
