#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <rdma/fi_ext_weft.h>
#include "endpoint.h"

/* Tests may choose keys below this one. */
#define FIRST_KEY 0x10000
/* Newer than the headers of libfabric 1.17. */
#define OPT_SHARED_MEMORY_PERMITTED 11

static _Thread_local struct rig_ep *open_endpoints;

struct fi_info *rig_hints(const struct rig_ep_options *options)
{
	struct fi_info *hints = fi_allocinfo();

	rig_check(hints, "no memory for hints");
	hints->caps = options->caps ?: FI_RMA | FI_ATOMIC | FI_FENCE;
	hints->addr_format = options->addr_format;
	hints->fabric_attr->prov_name = strdup(RIG_PROVIDER);
	hints->domain_attr->data_progress = options->progress ?: FI_PROGRESS_MANUAL;
	hints->domain_attr->threading = options->threading;
	hints->domain_attr->mr_mode = options->mr_mode ?: options->remaps ? 0 : FI_MR_ALLOCATED;
	hints->domain_attr->av_type = options->av_type;
	hints->ep_attr->type = options->connected ? FI_EP_MSG : FI_EP_RDM;
	hints->tx_attr->op_flags = options->op_flags;
	hints->tx_attr->msg_order = options->order;
	hints->rx_attr->msg_order = options->order;
	return hints;
}

static struct fi_info *choose_info(const struct rig_ep_options *options)
{
	struct fi_info *hints = rig_hints(options);
	struct fi_info *list;
	struct fi_info *info;

	rig_ok(fi_getinfo(RIG_API_VERSION, options->node, options->service, options->flags, hints,
			  &list));
	info = list;
	for (int i = 0; i < options->domain; i++)
		info = info->next ?: list;
	info = fi_dupinfo(info);
	rig_check(info, "no memory for an info");
	fi_freeinfo(list);
	fi_freeinfo(hints);

	if (options->auth_key) {
		info->ep_attr->auth_key = (uint8_t *)strdup(options->auth_key);
		info->ep_attr->auth_key_size = strlen(options->auth_key);
	}
	return info;
}

void rig_domain_open(struct rig_ep *ep, struct fi_info *info)
{
	*ep = (struct rig_ep){ .info = info,
			       .name_size = sizeof(ep->name),
			       .next = open_endpoints };
	rig_ok(fi_fabric(info->fabric_attr, &ep->fabric, NULL));
	rig_ok(fi_domain(ep->fabric, info, &ep->domain, NULL));
	open_endpoints = ep;
}

void rig_ep_open(struct rig_ep *ep, const struct rig_ep_options *options)
{
	struct fi_av_attr av_attr = { .type = options->av_type };
	struct fi_cq_attr cq_attr = {
		.format = options->cq_format ?: FI_CQ_FORMAT_DATA,
		.size = options->cq_size,
		.wait_obj = options->cq_wait,
	};
	struct rig_region_options window = {
		.size = options->window_size,
		.key = options->window_key,
		.memory = options->window_memory,
	};
	uint64_t selective = options->selective ? FI_SELECTIVE_COMPLETION : 0;

	rig_domain_open(ep, choose_info(options));
	rig_ok(fi_av_open(ep->domain, &av_attr, &ep->av, NULL));
	rig_ok(fi_cq_open(ep->domain, &cq_attr, &ep->cq, NULL));
	rig_ok(fi_endpoint(ep->domain, ep->info, &ep->fid, NULL));
	rig_ok(fi_ep_bind(ep->fid, &ep->av->fid, 0));
	rig_ok(fi_ep_bind(ep->fid, &ep->cq->fid, FI_TRANSMIT | FI_RECV | selective));
	if (options->no_shared_memory)
		rig_ok(fi_setopt(&ep->fid->fid, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED,
				 &(bool){ false }, sizeof(bool)));
	if (options->name)
		rig_ok(fi_setname(&ep->fid->fid, options->name, options->name_size));
	rig_ok(fi_enable(ep->fid));
	rig_ok(fi_getname(&ep->fid->fid, ep->name, &ep->name_size));
	rig_region_open(&ep->window, ep, window);
}

void rig_ep_close(struct rig_ep *ep)
{
	struct rig_ep **link = &open_endpoints;

	while (*link && *link != ep)
		link = &(*link)->next;
	if (!*link)
		return;
	*link = ep->next;

	rig_close(ep->fid);
	rig_region_close(&ep->window);
	rig_close(ep->cq);
	rig_close(ep->av);
	rig_close(ep->domain);
	rig_close(ep->fabric);
	fi_freeinfo(ep->info);
}

fi_addr_t rig_insert(struct rig_ep *ep, const void *name)
{
	fi_addr_t addr;

	rig_equal(fi_av_insert(ep->av, name, 1, &addr, 0, NULL), 1);
	return addr;
}

struct rig_remote rig_insert_ep(struct rig_ep *ep, struct rig_ep *other)
{
	struct rig_remote remote = rig_region_describe(&other->window);

	remote.addr = rig_insert(ep, other->name);
	return remote;
}

uint64_t rig_counter(const struct rig_ep *ep, const char *name)
{
	struct fi_weft_domain_ops *ops;
	uint64_t value;

	rig_ok(fi_open_ops(&ep->domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL));
	rig_check(!ops->counter(ep->domain, name, &value), "no counter is named %s", name);
	return value;
}

void rig_region_open(struct rig_region *region, const struct rig_ep *ep,
		     struct rig_region_options options)
{
	static _Atomic uint64_t next_key = FIRST_KEY;
	uint64_t access = options.access ?: FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	int mr_mode = ep->info->domain_attr->mr_mode;

	*region = (struct rig_region){
		.memory = options.memory,
		.size = options.size ?: RIG_WINDOW_SIZE,
		.owns_memory = !options.memory,
	};
	if (region->owns_memory)
		region->memory = mmap(NULL, region->size, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	rig_check(region->memory != MAP_FAILED, "cannot map %zu bytes", region->size);
	if (mr_mode == FI_MR_BASIC || (mr_mode & FI_MR_VIRT_ADDR))
		region->base = (uintptr_t)region->memory;
	rig_ok(fi_mr_reg(ep->domain, region->memory, region->size, access, 0,
			 options.key ?: next_key++, 0, &region->mr, NULL));
}

void rig_region_close(struct rig_region *region)
{
	rig_close(region->mr);
	if (region->owns_memory)
		rig_ok(munmap(region->memory, region->size));
	region->owns_memory = false;
}

struct rig_remote rig_region_describe(struct rig_region *region)
{
	return (struct rig_remote){
		.base = region->base,
		.key = fi_mr_key(region->mr),
		.size = region->size,
		.memory = region->memory,
		.region = region,
	};
}

void rig_idle(void)
{
	for (const struct rig_ep *ep = open_endpoints; ep; ep = ep->next)
		if (ep->cq)
			fi_cq_read(ep->cq, NULL, 0);
	sched_yield();
}

void rig_sync(void)
{
#ifdef __SANITIZE_THREAD__
	for (const struct rig_ep *ep = open_endpoints; ep; ep = ep->next) {
		/* No operation has this context. */
		if (ep->fid)
			fi_cancel(&ep->fid->fid, &open_endpoints);
		if (ep->connection)
			fi_cancel(&ep->connection->fid, &open_endpoints);
	}
#endif
}

__attribute__((no_sanitize("thread"))) uint64_t rig_watch_word(const void *word)
{
	return *(const volatile uint64_t *)word;
}
