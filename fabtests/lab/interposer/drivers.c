/* Other drivers, as their sources in rdma-core and Linux behave. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "model.h"

#define SOFT_ROCE 0xffffff

static const struct model_driver drivers[] = {
	{ "mlx5", .vendor = 0x02c9, .part = 0x101b, .pins_queues = true },
	/* Firmware that allows no other keys. */
	{ "mlx5-relaxed", .vendor = 0x02c9, .part = 0x1025, .relaxed_only = true },
	{ "mlx4", .vendor = 0x02c9, .part = 0x1003, .pages_by_address = true },
	/* rdma-core 44. */
	{ "bnxt_re", .vendor = 0x14e4, .srq_crashes = true, .srq_loses = true,
	  .blames_oldest = true, .reset_spoils = true, .limits_inline = true, .max_inline = 96,
	  .grants_inline = true },
	{ "bnxt_re-64", .vendor = 0x14e4, .srq_loses = true, .blames_oldest = true },
	/* The E810. */
	{ "irdma", .vendor = 0x8086, .no_srq = true, .blames_oldest = true, .reset_is_final = true,
	  .first_psn_only = true, .limits_inline = true, .max_inline = 101 },
	{ "qedr", .vendor = 0x1077, .no_last_wqe = true },
	/* For siw, which keeps its own vendor. */
	{ "cxgb4", .loose_writes = true },
	{ "hfi1", .vendor = 0x1175, .grants_inline = true },
};

const struct model_driver *model_driver(void)
{
	static const struct model_driver real;
	const char *name = getenv("WEFT_LAB_DRIVER");

	if (!name || !*name)
		return &real;
	for (size_t i = 0; i < sizeof(drivers) / sizeof(*drivers); i++) {
		if (!strcmp(name, drivers[i].name))
			return &drivers[i];
	}
	model_fatal("WEFT_LAB_DRIVER cannot be \"%s\"", name);
}

void model_set_vendor(struct ibv_device_attr *attr)
{
	enum {
		TRUE,
		OTHER,
		UNKNOWN
	};
	int vendor = model_setting("WEFT_LAB_VENDOR",
				   (const char *const[]){ "true", "other", "unknown", NULL });
	const struct model_driver *driver = model_driver();

	/* What weft knows of siw is needed to run on it at all. */
	if (!driver->name && vendor == OTHER && attr->vendor_id == SOFT_ROCE)
		driver = &drivers[0];
	if (driver->vendor) {
		attr->vendor_id = driver->vendor;
		attr->vendor_part_id = driver->part;
	}
	if (vendor == UNKNOWN)
		attr->vendor_id = 0;
}

void model_qp_failed(struct model_queue *sends)
{
	const struct ibv_qp *qp = sends->owner;

	if (!qp || sends->failed)
		return;
	sends->failed = true;
	if (qp->srq && model_driver()->srq_loses)
		model_find_queue(qp->srq, MODEL_RECEIVE)->to_lose++;
}

void model_check_poll(const struct model_cq *cq)
{
	if (!model_driver()->srq_crashes)
		return;
	for (const struct model_queue *queue = model_queues; queue; queue = queue->next) {
		const struct ibv_qp *qp = queue->owner;

		if (qp && queue->failed && queue->cq == cq && qp->srq)
			model_fatal(
				"bnxt_re crashes: it flushes a queue pair that shares its receives");
	}
}

bool model_grant_inline(struct ibv_qp_cap *cap)
{
	const struct model_driver *driver = model_driver();

	errno = EINVAL;
	if (driver->limits_inline && cap->max_inline_data > driver->max_inline)
		return false;
	if (driver->grants_inline)
		cap->max_inline_data = driver->max_inline;
	return true;
}

int model_check_keys(const void *address, uint64_t iova, unsigned int access)
{
	const struct model_driver *driver = model_driver();

	if (driver->relaxed_only && !(access & IBV_ACCESS_RELAXED_ORDERING))
		return errno = EOPNOTSUPP;
	/* Its pages are as large as the address and the physical one happen to allow. */
	if (driver->pages_by_address && (iova - (uintptr_t)address) % (UINT64_C(1) << 31))
		return errno = model_violation("mlx4 would take a wrong offset from this iova");
	return 0;
}

/* Both are in c4iw_post_send(). */
int model_check_chain(const struct ibv_send_wr *wrs)
{
	const struct ibv_send_wr *second = wrs->next;

	if (!model_driver()->loose_writes)
		return 0;
	if (wrs->opcode == IBV_WR_RDMA_WRITE && second && !second->next &&
	    second->opcode == IBV_WR_SEND && second->sg_list->length == 16)
		return model_violation("cxgb4 merges a write and a send, and drops their flags");
	for (; wrs; wrs = wrs->next) {
		if (wrs->opcode == IBV_WR_RDMA_WRITE && wrs->send_flags & IBV_SEND_FENCE)
			return model_violation("cxgb4 ignores the fence of a write");
	}
	return 0;
}

/* A request has 192 bytes beside its data, and the queue's size is a power of two. */
struct ibv_mr *model_pin_queue(struct ibv_pd *pd, const struct ibv_qp_cap *cap)
{
	size_t request = (192 + 4 + cap->max_inline_data + 63) / 64 * 64, size = 4096;
	struct ibv_mr *mr;
	void *memory;

	while (size < request * cap->max_send_wr)
		size *= 2;
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return NULL;
	mr = REAL_SINCE(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, memory, size, (uintptr_t)memory, 0);
	if (!mr) {
		munmap(memory, size);
		errno = ENOMEM;
	}
	return mr;
}

void model_unpin_queue(struct ibv_mr *mr)
{
	struct ibv_mr was = *mr;

	REAL(ibv_dereg_mr)(mr);
	munmap(was.addr, was.length);
}

/* The real completion comes last, as a flush, and each request before it gets one of its own. */
static int blame_oldest(struct model_queue *queue, struct ibv_wc *wc)
{
	const struct model_slot *oldest = &queue->slots[queue->oldest];

	*wc = queue->failure;
	queue->failure.status = IBV_WC_WR_FLUSH_ERR;
	if (wc->wr_id == (uintptr_t)oldest)
		queue->failure.wr_id = 0;
	wc->wr_id = (uintptr_t)oldest;
	return 1;
}

int model_poll_device(const struct model_cq *cq, int entries, struct ibv_wc *wc)
{
	const struct ibv_context_ops *real = model_real_ops(cq->cq->context);
	struct model_queue *queue;
	int polled;

	if (!model_driver()->blames_oldest)
		return real->poll_cq(cq->cq, entries, wc);
	for (queue = model_queues; queue; queue = queue->next) {
		if (queue->owner && queue->cq == cq && queue->failure.wr_id)
			return blame_oldest(queue, wc);
	}
	polled = real->poll_cq(cq->cq, 1, wc);
	if (polled != 1 || wc->status == IBV_WC_SUCCESS)
		return polled;
	queue = ((struct model_slot *)(uintptr_t)wc->wr_id)->queue;
	if (queue->kind != MODEL_SEND || !queue->owner)
		return 1;
	queue->failure = *wc;
	return blame_oldest(queue, wc);
}
