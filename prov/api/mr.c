#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/base/random.h>
#include "api/av/av_key.h"
#include "api/cq/cntr.h"
#include "api/cq/eq.h"
#include "api/mr.h"
#include "api/post/context.h"

/* Consumers pass capabilities along as access; these say nothing about it. */
#define IGNORED_ACCESS (WEFT_CLASS_CAPS | FI_COLLECTIVE)
/*
 * With one byte zero, no key is FI_KEY_NOTAVAIL. libfabric's fi_rdm_rma_trigger needs it to be this
 * one: it writes a string over a key, and leaves out the end.
 */
#define RANDOM_KEY_BITS UINT64_C(0xffffffff00ffffff)

struct weft_mr {
	struct fid_mr fid;
	struct weft_domain *domain;
	struct weft_cntr *cntr;
	struct iovec memory;
	uint64_t origin;
	struct weft_secret *auth_key; /* its own, or NULL */
	struct weft_mr *base;	      /* or NULL */
	atomic_size_t parts;
};

static struct weft_mr *mr_from(struct fid *fid)
{
	return weft_container(fid, struct weft_mr, fid.fid);
}

static void free_mr(struct weft_mr *mr)
{
	if (mr->auth_key)
		explicit_bzero(mr->auth_key, sizeof(*mr->auth_key));
	free(mr->auth_key);
	free(mr);
}

static int mr_close(struct fid *fid)
{
	struct weft_mr *mr = mr_from(fid);
	int err;

	if (weft_domain_is_inherited(mr->domain))
		return 0;
	err = mr->parts ? -FI_EBUSY : weft_region_close(mr->fid.mem_desc);
	if (err)
		return err;
	if (mr->cntr)
		mr->cntr->users--;
	if (mr->base)
		mr->base->parts--;
	mr->domain->users--;
	free_mr(mr);
	return 0;
}

static int bind_counter(struct weft_mr *mr, struct weft_cntr *cntr)
{
	int err;

	pthread_mutex_lock(&mr->domain->lock);
	err = weft_cntr_progress_all(cntr);
	pthread_mutex_unlock(&mr->domain->lock);
	if (!err)
		err = weft_region_bind(mr->fid.mem_desc, &cntr->counter);
	if (err)
		return err;
	mr->cntr = cntr;
	cntr->users++;
	return 0;
}

/* Capabilities and keys decide which endpoints reach a region, so binding one changes nothing. */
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

static int get_raw_key(const struct weft_mr *mr, struct fi_mr_raw_attr *attr)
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
		return get_raw_key(mr_from(fid), argument);
	/* A region is enabled from the start. */
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops fid_ops = WEFT_FID_OPS(mr_close, mr_bind, mr_control, weft_no_ops_open);

/* Without FI_HMEM, which is never offered, iface means nothing. */
static int check_attr(const struct weft_domain *domain, const struct fi_mr_attr *attr,
		      uint64_t flags)
{
	if (flags & ~(FI_RMA_EVENT | (domain->keys_in_av ? FI_AUTH_KEY : 0)))
		return -FI_EBADFLAGS;
	if (attr->iov_count != 1 || !attr->mr_iov || attr->offset ||
	    attr->access & ~(WEFT_MODIFIERS | IGNORED_ACCESS))
		return -FI_EINVAL;
	if (attr->mr_iov->iov_len > UINTPTR_MAX - (uintptr_t)attr->mr_iov->iov_base)
		return -FI_EINVAL;
	if (!domain->provider_keys && attr->access & WEFT_REMOTE_MODIFIERS &&
	    attr->requested_key == FI_KEY_NOTAVAIL)
		return -FI_EKEYREJECTED;
	return 0;
}

static int set_base(struct weft_mr *mr, struct fid_mr *base_mr)
{
	struct weft_mr *base = weft_fid_as(base_mr, FI_CLASS_MR);

	if (!base)
		return base_mr ? -FI_EINVAL : 0;
	if (base->domain != mr->domain)
		return -FI_EDOMAIN;
	if (!weft_within((uintptr_t)mr->memory.iov_base, mr->memory.iov_len,
			 (uintptr_t)base->memory.iov_base, base->memory.iov_len))
		return -FI_EINVAL;
	mr->base = base;
	return 0;
}

static int set_auth_key(struct weft_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	struct weft_domain *domain = mr->domain;

	if (!domain->keys_in_av && !attr->auth_key_size)
		return 0;
	mr->auth_key = weft_calloc(1, sizeof(*mr->auth_key));
	if (!mr->auth_key)
		return -FI_ENOMEM;
	if (domain->keys_in_av)
		return weft_av_key_of_region(domain, attr, flags, mr->auth_key);
	return weft_secret_set(mr->auth_key, attr->auth_key, attr->auth_key_size);
}

static int open_with_random_key(struct weft_mem_domain *md, struct weft_region_attr *attr,
				struct weft_region **opened)
{
	int err;

	do {
		err = weft_random(&attr->key, sizeof(attr->key));
		attr->key &= RANDOM_KEY_BITS;
		if (!err)
			err = weft_region_open(md, attr, opened);
	} while (err == -FI_ENOKEY);
	return err;
}

static int open_region(struct weft_mr *mr, const struct fi_mr_attr *attr)
{
	struct weft_domain *domain = mr->domain;
	struct weft_region_attr region_attr = {
		.base = mr->memory.iov_base,
		.length = mr->memory.iov_len,
		.origin = domain->virtual_addresses ? (uintptr_t)mr->memory.iov_base : 0,
		.access = attr->access & WEFT_MODIFIERS,
		.key = attr->requested_key,
		.auth_key = mr->auth_key,
	};
	struct weft_region *region;
	int err;

	if (!mr->auth_key && domain->has_auth_key)
		region_attr.auth_key = &domain->key;
	err = domain->provider_keys ? open_with_random_key(domain->md, &region_attr, &region) :
				      weft_region_open(domain->md, &region_attr, &region);
	if (err)
		return err;
	mr->fid.fid = weft_fid(FI_CLASS_MR, attr->context, &fid_ops);
	mr->fid.mem_desc = region;
	mr->fid.key = region_attr.key;
	mr->origin = region_attr.origin;
	return 0;
}

static int open_mr(struct fid *fid, const struct fi_mr_attr *attr, struct fid_mr *base_mr,
		   uint64_t flags, struct fid_mr **opened)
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
	mr->memory = *attr->mr_iov;
	err = set_base(mr, base_mr);
	if (!err)
		err = set_auth_key(mr, attr, flags);
	if (!err)
		err = open_region(mr, attr);
	if (err) {
		free_mr(mr);
		return err;
	}
	if (mr->base)
		mr->base->parts++;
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

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **opened)
{
	struct weft_domain *domain = weft_container(fid, struct weft_domain, fid.fid);
	struct weft_mr_attr_tail tail = { 0 };

	/* The caller's structure ends where its API version did. */
	if (attr && domain->fabric->fid.api_version >= FI_VERSION(2, 0))
		memcpy(&tail, (const char *)attr + WEFT_MR_ATTR_TAIL_OFFSET, sizeof(tail));
	return open_mr(fid, attr, tail.base_mr, flags, opened);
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

	return open_mr(fid, &attr, NULL, flags, opened);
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
