#include "rig.h"

void rig_sep_open(struct rig_sep *sep, const struct rig_ep *ep, int tx_count, int rx_count)
{
	struct fi_info *info = fi_dupinfo(ep->info);

	*sep = (struct rig_sep){ 0 };
	info->ep_attr->tx_ctx_cnt = tx_count ?: 1;
	info->ep_attr->rx_ctx_cnt = rx_count ?: 1;
	rig_ok(fi_scalable_ep(ep->domain, info, &sep->fid, NULL));
	fi_freeinfo(info);
	rig_ok(fi_scalable_ep_bind(sep->fid, &ep->av->fid, 0));
	for (int i = 0; i < tx_count; i++) {
		rig_ok(fi_tx_context(sep->fid, i, NULL, &sep->tx[i], NULL));
		rig_ok(fi_ep_bind(sep->tx[i], &ep->cq->fid, FI_TRANSMIT));
		rig_ok(fi_enable(sep->tx[i]));
	}
	for (int i = 0; i < rx_count; i++) {
		rig_ok(fi_rx_context(sep->fid, i, NULL, &sep->rx[i], NULL));
		rig_ok(fi_ep_bind(sep->rx[i], &ep->cq->fid, FI_RECV));
		rig_ok(fi_enable(sep->rx[i]));
	}
	rig_ok(fi_enable(sep->fid));
	rig_ok(fi_getname(&sep->fid->fid, sep->name, &(size_t){ sizeof(sep->name) }));
}

void rig_sep_close(struct rig_sep *sep)
{
	for (size_t i = 0; i < RIG_COUNT(sep->tx); i++) {
		rig_close(sep->tx[i]);
		rig_close(sep->rx[i]);
	}
	rig_close(sep->fid);
}

struct fid_cntr *cntr_open(const struct rig_ep *ep, enum fi_wait_obj wait)
{
	struct fi_cntr_attr attr = { .wait_obj = wait };
	struct fid_cntr *cntr;

	rig_ok(fi_cntr_open(ep->domain, &attr, &cntr, NULL));
	return cntr;
}

struct fid_cq *cq_open(const struct rig_ep *ep)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fid_cq *cq;

	rig_ok(fi_cq_open(ep->domain, &attr, &cq, NULL));
	return cq;
}

struct fid_ep *endpoint_open(const struct rig_ep *ep, struct fid_cq *cq)
{
	struct fid_ep *opened;

	rig_ok(fi_endpoint(ep->domain, ep->info, &opened, NULL));
	rig_ok(fi_ep_bind(opened, &ep->av->fid, 0));
	rig_ok(fi_ep_bind(opened, &cq->fid, FI_TRANSMIT | FI_RECV));
	return opened;
}

void cntr_reach(uint64_t (*read)(struct fid_cntr *), struct fid_cntr *cntr, uint64_t value)
{
	rig_wait_for("a counter to reach its value", read(cntr) < value)
		rig_idle();
	rig_check(read(cntr) == value, "the counter is at %zu, past %zu", (size_t)read(cntr),
		  (size_t)value);
}

struct fi_cq_tagged_entry cq_take(struct fid_cq *cq, const void *context)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	rig_wait_for("a completion", (count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		rig_idle();
	rig_check(count == 1, "the queue says \"%s\"", fi_strerror((int)-count));
	rig_check(entry.op_context == context, "the entry's context is %p, not %p",
		  entry.op_context, context);
	return entry;
}

fi_addr_t exchange_name(struct rig *rig, struct fid_av *av, struct fid_ep *own, int from)
{
	void *name = (char *)(rig->board + RIG_BOARD_WORDS) - RIG_NAME_MAX;
	fi_addr_t addr;

	if (rig->rank == from)
		rig_ok(fi_getname(&own->fid, name, &(size_t){ RIG_NAME_MAX }));
	rig_barrier(rig);
	rig_equal(fi_av_insert(av, name, 1, &addr, 0, NULL), 1);
	rig_barrier(rig);
	return addr;
}

void release_bindings(struct rig *rig)
{
	rig_barrier(rig);
	rig_true(rig_counter(&rig->ep, rig_peers_counter(rig->link)) > 0);
	rig_close(rig->ep.fid);
	rig_region_close(&rig->ep.window);
}
