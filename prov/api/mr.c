#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include "api/cntr.h"
#include "api/endpoint.h"
#include "api/eq.h"
#include "api/info.h"
#include "api/mr.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ACCESS (WEFT_MSG_MODIFIERS | WEFT_RMA_MODIFIERS)
/* Consumers pass capabilities along as access; these say nothing about it. */
#define IDLE_ACCESS (WEFT_CLASS_CAPS | FI_COLLECTIVE)

struct weft_mr {
	struct fid_mr fid;
	struct weft_domain *domain;
	struct weft_cntr *cntr;
	uint64_t origin;
};

static _Atomic uint64_t last_provider_key;

static struct weft_mr *mr_from(struct fid *fid)
{
	return weft_container(fid, struct weft_mr, fid.fid);
}

static int mr_close(struct fid *fid)
{
	struct weft_mr *mr = mr_from(fid);

	if (weft_domain_is_inherited(mr->domain))
		return 0;
	weft_region_close(mr->fid.mem_desc);
	if (mr->cntr)
		mr->cntr->users--;
	mr->domain->users--;
	free(mr);
	return 0;
}

static int bind_counter(struct weft_mr *mr, struct weft_cntr *cntr)
{
	int err;

	pthread_mutex_lock(&mr->domain->lock);
	err = weft_cntr_widen(cntr);
	if (!err)
		err = weft_region_bind(mr->fid.mem_desc, &cntr->counter);
	if (!err) {
		mr->cntr = cntr;
		cntr->users++;
	}
	pthread_mutex_unlock(&mr->domain->lock);
	return err;
}

/* Every endpoint of the domain reaches a region, so binding one changes nothing. */
static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct weft_mr *mr = mr_from(fid);
	struct weft_cntr *cntr = weft_cntr_of(other);
	struct weft_ep *ep = weft_ep_of(other);

	if (!cntr && !ep)
		return -FI_EINVAL;
	if ((cntr ? cntr->domain : ep->context->domain) != mr->domain)
		return -FI_EDOMAIN;
	if (flags != (cntr ? FI_REMOTE_WRITE : 0))
		return -FI_EBADFLAGS;
	return cntr ? bind_counter(mr, cntr) : 0;
}

static int give_raw_key(const struct weft_mr *mr, struct fi_mr_raw_attr *attr)
{
	size_t room;

	if (!attr || !attr->key_size)
		return -FI_EINVAL;
	if (attr->flags)
		return -FI_EBADFLAGS;
	room = *attr->key_size;
	*attr->key_size = sizeof(mr->fid.key);
	if (room < sizeof(mr->fid.key))
		return -FI_ETOOSMALL;
	if (!attr->raw_key || !attr->base_addr)
		return -FI_EINVAL;
	memcpy(attr->raw_key, &mr->fid.key, sizeof(mr->fid.key));
	*attr->base_addr = mr->origin;
	return 0;
}

int weft_mr_map_raw(struct fi_mr_map_raw *map)
{
	if (!map || !map->raw_key || !map->key || map->key_size != sizeof(*map->key))
		return -FI_EINVAL;
	if (map->flags)
		return -FI_EBADFLAGS;
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	if (command == FI_GET_RAW_MR)
		return give_raw_key(mr_from(fid), argument);
	/* A region is enabled from the start. */
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops fid_ops = WEFT_FID_OPS(mr_close, mr_bind, mr_control, weft_no_ops_open);

/* The caller's structure ends where its API version did. */
static int check_attr(const struct weft_domain *domain, const struct fi_mr_attr *attr,
		      uint64_t flags)
{
	if (flags & ~(FI_RMA_EVENT | FI_MR_SINGLE_USE))
		return -FI_EBADFLAGS;
	if (attr->iov_count != 1 || !attr->mr_iov || attr->offset ||
	    attr->access & ~(ACCESS | IDLE_ACCESS))
		return -FI_EINVAL;
	if (attr->mr_iov->iov_len > UINTPTR_MAX - (uintptr_t)attr->mr_iov->iov_base)
		return -FI_EINVAL;
	if (!domain->provider_keys && attr->access & REMOTE_ACCESS &&
	    attr->requested_key == FI_KEY_NOTAVAIL)
		return -FI_EKEYREJECTED;

	/* Keys are checked when peers connect, so a region cannot have one of its own. */
	if (weft_api_since(domain->fabric, FI_VERSION(1, 5)) && attr->auth_key_size &&
	    (attr->auth_key_size != domain->key.length || !attr->auth_key ||
	     memcmp(attr->auth_key, domain->key.bytes, domain->key.length) != 0))
		return -FI_EINVAL;
	if (weft_api_since(domain->fabric, FI_VERSION(1, 10)) && attr->iface != FI_HMEM_SYSTEM)
		return -FI_ENOSYS;
	return 0;
}

static int open_region(struct weft_mr *mr, const struct fi_mr_attr *attr)
{
	struct weft_domain *domain = mr->domain;
	struct weft_region_attr region_attr = {
		.base = attr->mr_iov->iov_base,
		.length = attr->mr_iov->iov_len,
		.origin = domain->virtual_addresses ? (uintptr_t)attr->mr_iov->iov_base : 0,
		.access = attr->access & ACCESS,
		.key = domain->provider_keys ? ++last_provider_key : attr->requested_key,
	};
	struct weft_region *region;
	int err = weft_region_open(domain->space, &region_attr, &region);

	if (err)
		return err;
	mr->fid.fid = weft_fid(FI_CLASS_MR, attr->context, &fid_ops);
	mr->fid.mem_desc = region;
	mr->fid.key = region_attr.key;
	mr->origin = region_attr.origin;
	return 0;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **opened)
{
	struct weft_domain *domain = weft_container(fid, struct weft_domain, fid.fid);
	struct weft_mr *mr;
	int err;

	err = attr && opened ? check_attr(domain, attr, flags) : -FI_EINVAL;
	if (err)
		return err;
	mr = weft_calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;

	mr->domain = domain;
	err = open_region(mr, attr);
	if (err) {
		free(mr);
		return err;
	}
	domain->users++;
	*opened = &mr->fid;

	if (domain->registration_events)
		err = weft_eq_post(domain->eq, FI_MR_COMPLETE,
				   &(struct fi_eq_entry){ &mr->fid.fid, attr->context, 0 });
	if (err) {
		*opened = NULL;
		mr_close(&mr->fid.fid);
	}
	return err;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **opened,
		   void *context)
{
	struct fi_mr_attr attr = {
		.mr_iov = iov,
		.iov_count = count,
		.access = access,
		.offset = offset,
		.requested_key = key,
		.context = context,
	};

	return mr_regattr(fid, &attr, flags, opened);
}

static int mr_reg(struct fid *fid, const void *buffer, size_t length, uint64_t access,
		  uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **opened,
		  void *context)
{
	struct iovec iov = { (void *)buffer, length };

	return mr_regv(fid, &iov, 1, access, offset, key, flags, opened, context);
}

struct fi_ops_mr weft_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
