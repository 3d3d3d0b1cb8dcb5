#include <string.h>
#include "extras.h"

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
	while (read(cntr) < value)
		rig_idle();
	rig_check(read(cntr) == value, "the counter is at %zu, past %zu", (size_t)read(cntr),
		  (size_t)value);
}

struct fi_cq_tagged_entry cq_take(struct fid_cq *cq, const void *context)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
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
	close_fid(rig->ep.fid);
	rig->ep.fid = NULL;
	rig_region_close(&rig->ep.window);
}
