#include <stdlib.h>
#include <weft/base/alloc.h>
#include <weft/base/log.h>
#include <weft/proto/worker.h>
#include "api/core/address.h"
#include "av.h"
#include "api/cq/eq.h"

#define RX_CTX_BITS_MAX 32

static int remove_one(struct weft_av *av, fi_addr_t index)
{
	struct weft_name name;
	int err = weft_av_table_get(av->table, index, &name) ?:
							       weft_av_table_remove(av->table, index);

	if (!err && weft_av_table_find(av->table, &name) == FI_ADDR_NOTAVAIL)
		weft_md_forget_name(av->domain->md, av->table, &name);
	return err;
}

/* Removes all that it can, and fails if any index held nothing. */
static int av_remove(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
	struct weft_av *av = weft_av(fid);
	int err = 0;

	if (flags == FI_AUTH_KEY && av->domain->keys_in_av)
		return weft_av_key_remove(av, addresses, count);
	if (flags)
		return -FI_EBADFLAGS;
	if (count && !addresses)
		return -FI_EINVAL;
	if (av->flags & FI_READ)
		return -FI_EACCES;
	for (size_t i = 0; i < count; i++)
		err = remove_one(av, weft_av_index(av->rx_ctx_bits, addresses[i])) ?: err;
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t address, void *buffer, size_t *size)
{
	struct weft_av *av = weft_av(fid);
	struct weft_name name;
	int err;

	if (!size || (*size && !buffer))
		return -FI_EINVAL;
	err = weft_av_table_get(av->table, weft_av_index(av->rx_ctx_bits, address), &name);
	if (!err)
		*size = weft_address_export(av->domain->format, &name, buffer, *size);
	return err;
}

static const char *av_straddr(struct fid_av *fid, const void *address, char *buffer, size_t *size)
{
	static const char unreadable[] = "(not an address)";
	uint32_t format = weft_av(fid)->domain->format;
	struct weft_name name;

	if (!size)
		return NULL;
	if (weft_address_import(format, address, 0, &name) > 0) {
		*size = weft_address_text(format, &name, buffer, *size);
	} else {
		weft_copy_text(unreadable, buffer, *size);
		*size = sizeof(unreadable);
	}
	return buffer;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t address, fi_addr_t id, uint64_t flags)
{
	struct weft_av *av = weft_av(fid);

	if (!(av->flags & FI_AV_USER_ID)) {
		weft_warn(AV,
			  "fi_av_set_user_id needs an address vector opened with FI_AV_USER_ID");
		return -FI_EINVAL;
	}
	if (flags == FI_AUTH_KEY && av->domain->keys_in_av)
		return weft_av_key_set_id(av, address, id);
	if (flags)
		return -FI_EBADFLAGS;
	return weft_av_table_set_id(av->table, weft_av_index(av->rx_ctx_bits, address), id);
}

static int no_av_set(struct fid_av *fid, struct fi_av_set_attr *attr, struct fid_av_set **set,
		     void *context)
{
	return -FI_ENOSYS;
}

static int av_close(struct fid *fid)
{
	struct weft_av *av = weft_av_of(fid);

	if (av->users)
		return -FI_EBUSY;
	if (av->table == &av->own)
		weft_av_table_fini(&av->own);
	else
		weft_av_shared_close(&av->shared);
	weft_eq_release(av->eq);
	av->domain->users--;
	explicit_bzero(&av->key, sizeof(av->key));
	free(av);
	return 0;
}

static int av_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return flags ? -FI_EBADFLAGS : weft_eq_hold(&weft_av_of(fid)->eq, other);
}

static struct fi_ops fid_ops = WEFT_FID_OPS(av_close, av_bind, weft_no_control, weft_no_ops_open);

/* The size tells libfabric 2.x that its later calls are missing. */
static void init_ops(union weft_av_ops *ops)
{
	ops->known = (struct fi_ops_av){
		.size = sizeof(ops->later),
		.insert = weft_av_insert,
		.insertsvc = weft_av_insert_service,
		.insertsym = weft_av_insert_range,
		.remove = av_remove,
		.lookup = av_lookup,
		.straddr = av_straddr,
		.av_set = no_av_set,
	};
	ops->later.insert_auth_key = weft_av_key_insert;
	ops->later.lookup_auth_key = weft_av_key_look_up;
	ops->later.set_user_id = av_set_user_id;
}

/* Indices mean the same in every process, whatever map_addr each of them gives. */
static int open_directory(struct weft_av *av, struct fi_av_attr *attr)
{
	int err;

	if (!attr->name) {
		weft_av_table_init(&av->own);
		av->table = &av->own;
		return 0;
	}
	if (attr->count > WEFT_AV_SHARED_MAX)
		return -FI_ENOSPC;
	av->shared.timeout = av->domain->settings.timeout;
	err = weft_av_shared_open(&av->shared, av->domain->resource.name, attr->name,
				  !(attr->flags & FI_READ));
	if (err)
		return err;
	av->table = av->shared.av;
	if (!attr->map_addr)
		attr->map_addr = weft_av_table_addresses(av->table);
	return 0;
}

int weft_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
		 void *context)
{
	struct weft_av *av;
	int err;

	if (!attr || !opened || (size_t)attr->type > FI_AV_TABLE || attr->rx_ctx_bits < 0 ||
	    attr->rx_ctx_bits > RX_CTX_BITS_MAX || (attr->flags & FI_READ && !attr->name))
		return -FI_EINVAL;
	if (attr->flags &
	    ~(FI_EVENT | FI_READ | FI_SYMMETRIC | (weft_domain(domain)->caps & FI_AV_USER_ID)))
		return -FI_EBADFLAGS;
	if (attr->flags & FI_AV_USER_ID && attr->name)
		return weft_av_refuse_ids();
	av = weft_calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;

	av->domain = weft_domain(domain);
	err = open_directory(av, attr);
	if (err) {
		free(av);
		return err;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid.fid = weft_fid(FI_CLASS_AV, context, &fid_ops);
	init_ops(&av->ops);
	av->fid.ops = &av->ops.known;
	av->flags = attr->flags;
	av->rx_ctx_bits = (unsigned int)attr->rx_ctx_bits;
	av->domain->users++;
	*opened = &av->fid;
	return 0;
}
