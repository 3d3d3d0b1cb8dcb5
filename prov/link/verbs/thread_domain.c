#include <weft/base/log.h>
#include "thread_domain.h"

void weft_thread_domain_open(struct weft_nic *nic, struct weft_thread_domain *domain)
{
	struct ibv_parent_domain_init_attr parent = { .pd = nic->pd };

	parent.td = ibv_alloc_td(nic->context, &(struct ibv_td_init_attr){ 0 });
	domain->td = parent.td;
	domain->pd = parent.td ? ibv_alloc_parent_domain(nic->context, &parent) : NULL;
	if (domain->pd)
		return;

	weft_info(EP_CTRL, "%s gives no thread domain (%s), so a doorbell may be shared", nic->name,
		  fi_strerror(-weft_verbs_error()));
	if (parent.td)
		ibv_dealloc_td(parent.td);
	*domain = (struct weft_thread_domain){ .pd = nic->pd };
}

void weft_thread_domain_close(struct weft_thread_domain *domain)
{
	if (!domain->td)
		return;
	ibv_dealloc_pd(domain->pd);
	ibv_dealloc_td(domain->td);
}
