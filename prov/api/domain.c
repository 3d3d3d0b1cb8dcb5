#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include <weft/base/random.h>
#include "api/cm/shared_worker.h"
#include "api/core/resource.h"
#include "api/cq/cntr.h"
#include "api/cq/cq.h"
#include "api/cq/eq.h"
#include "api/cq/poll_set.h"
#include "api/domain.h"
#include "api/ep/endpoint.h"
#include "api/ext/run_notice.h"
#include "api/ext/stats.h"
#include "api/ext/stats_report.h"
#include "api/info/check.h"
#include "api/mr.h"
#include "api/post/post.h"

static int domain_close(struct fid *fid)
{
	struct weft_domain *domain = weft_container(fid, struct weft_domain, fid.fid);

	if (weft_domain_is_inherited(domain))
		return 0;
	if (domain->users)
		return -FI_EBUSY;
	weft_shared_workers_close(domain, NULL);
	weft_stats_report(domain);
	weft_triggers_fini(&domain->triggers);
	weft_snapshots_stop(domain->md);
	weft_md_close(domain->md);

	weft_eq_release(domain->eq);
	pthread_mutex_destroy(&domain->lock);
	domain->fabric->users--;
	explicit_bzero(domain, sizeof(*domain));
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct weft_domain *domain = weft_container(fid, struct weft_domain, fid.fid);
	int err;

	if (flags & ~WEFT_REG_MR)
		return -FI_EBADFLAGS;
	pthread_mutex_lock(&domain->lock);
	err = weft_eq_hold(&domain->eq, other);
	if (!err)
		domain->registration_events = flags & WEFT_REG_MR;
	pthread_mutex_unlock(&domain->lock);
	return err;
}

static int domain_control(struct fid *fid, int command, void *argument)
{
	struct weft_domain *domain = weft_container(fid, struct weft_domain, fid.fid);

	switch (command) {
	case FI_QUEUE_WORK:
		return weft_work_queue(domain, argument);
	case FI_CANCEL_WORK:
		return weft_work_cancel(domain, argument);
	case FI_FLUSH_WORK:
		return weft_work_flush(domain, argument);
	case FI_MAP_RAW_MR:
		return weft_mr_map_raw(argument);
	case FI_UNMAP_KEY:
		return 0;
	default:
		return -FI_ENOSYS;
	}
}

static int endpoint_with_flags(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			       uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : weft_endpoint_open(domain, info, ep, context);
}

static int no_query_collective(struct fid_domain *domain, enum fi_collective_op collective,
			       struct fi_collective_attr *attr, uint64_t flags)
{
	return -FI_ENOSYS;
}

static struct fi_ops fid_ops =
	WEFT_FID_OPS(domain_close, domain_bind, domain_control, weft_stats_ops_open);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = weft_av_open,
	.cq_open = weft_cq_open,
	.endpoint = weft_endpoint_open,
	.scalable_ep = weft_scalable_open,
	.cntr_open = weft_cntr_open,
	.poll_open = weft_poll_set_open,
	.stx_ctx = weft_shared_tx_open,
	.srx_ctx = weft_shared_rx_open,
	.query_atomic = weft_atomic_query,
	.query_collective = no_query_collective,
	.endpoint2 = endpoint_with_flags,
};

static int open_on(struct weft_domain *domain, const struct weft_resource *resources, size_t count,
		   size_t index)
{
	struct weft_rail rails[WEFT_RAILS_MAX];

	domain->resource = resources[index];
	return weft_md_open(rails, weft_rails_choose(resources, count, index, rails),
			    &domain->settings, domain->remaps, &domain->md);
}

static int open_memory_domain(struct weft_domain *domain, const struct fi_info *info)
{
	struct weft_resource *resources;
	int err, index, count = weft_resources_list(&domain->settings, &resources);

	if (count < 0)
		return count;
	index = weft_domain_resource(info, resources, count);
	err = index < 0 ? index : open_on(domain, resources, (size_t)count, (size_t)index);
	free(resources);
	return err;
}

/* MPICH asks for manual progress. So another library of the same job is left alone. */
static void limit_quirks(struct weft_settings *settings, const struct fi_domain_attr *attr)
{
	if (attr->data_progress != FI_PROGRESS_MANUAL)
		settings->mpich_quirks = false;
	if (settings->mpich_quirks && settings->atomics == WEFT_ATOMICS_AUTO)
		settings->atomics = WEFT_ATOMICS_CPU;
}

static int configure(struct weft_domain *domain, const struct fi_info *info)
{
	static const struct fi_domain_attr defaults;
	const struct fi_domain_attr *attr = info->domain_attr ? info->domain_attr : &defaults;
	bool basic = attr->mr_mode == WEFT_MR_BASIC;
	int err;

	err = weft_settings_read(&domain->settings);
	if (err)
		return err;
	limit_quirks(&domain->settings, attr);

	domain->format = info->addr_format;
	domain->tclass = attr->tclass;
	domain->serialised = attr->threading == FI_THREAD_DOMAIN;
	domain->background = attr->data_progress == FI_PROGRESS_AUTO ||
			     attr->data_progress == FI_PROGRESS_UNSPEC ||
			     domain->settings.background_progress;
	domain->provider_keys = basic || attr->mr_mode & FI_MR_PROV_KEY;
	domain->virtual_addresses = basic || attr->mr_mode & FI_MR_VIRT_ADDR;
	domain->remaps = !basic && !(attr->mr_mode & FI_MR_ALLOCATED);
	domain->has_auth_key = attr->auth_key_size;
	domain->keys_in_av = attr->auth_key_size == FI_AV_AUTH_KEY;
	domain->caps = info->caps | attr->caps;

	if (domain->keys_in_av) {
		domain->key.length = sizeof(domain->key.bytes);
		err = weft_random(domain->key.bytes, domain->key.length);
	} else {
		err = weft_domain_key(info, &domain->settings, &domain->key);
	}
	return err;
}

int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
		     void *context)
{
	struct weft_domain *domain;
	int err;

	err = info && opened ? weft_info_check(fabric->api_version, info) : -FI_EINVAL;
	if (err)
		return err;
	domain = weft_calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;

	domain->fabric = weft_fabric(fabric);
	err = configure(domain, info);
	if (!err)
		err = open_memory_domain(domain, info);
	if (err) {
		free(domain);
		return err;
	}
	err = weft_stats_report_register(domain);
	if (err) {
		weft_md_close(domain->md);
		free(domain);
		return err;
	}

	domain->fid.fid = weft_fid(FI_CLASS_DOMAIN, context, &fid_ops);
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &weft_mr_ops;
	pthread_mutex_init(&domain->lock, NULL);
	domain->generation = weft_fork_generation();
	weft_triggers_init(&domain->triggers);
	weft_list_init(&domain->running);
	weft_list_init(&domain->shared_workers);
	weft_list_init(&domain->domain_counters);
	weft_snapshots_start(domain->md, domain->resource.name);
	domain->fabric->users++;
	if (domain->settings.mpich_quirks)
		domain->fabric->closes_in_use = true;
	weft_run_notify();
	*opened = &domain->fid;
	return 0;
}
