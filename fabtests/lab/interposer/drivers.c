/* Other drivers, as their sources in rdma-core and Linux behave. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define SOFT_ROCE 0xffffff

static const struct model_driver drivers[] = {
	{ "mlx5", .vendor = 0x02c9, .part = 0x101b },
	/* rdma-core 44. */
	{ "bnxt_re", .vendor = 0x14e4, .srq_crashes = true, .srq_loses = true },
	{ "bnxt_re-64", .vendor = 0x14e4, .srq_loses = true },
	/* The E810. */
	{ "irdma", .vendor = 0x8086, .no_srq = true },
	{ "qedr", .vendor = 0x1077, .no_last_wqe = true },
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
	if (driver->name) {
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
