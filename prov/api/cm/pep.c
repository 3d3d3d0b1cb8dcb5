/*
 * Locking: an endpoint's lock guards its setup, and comes before that of the handles. Nothing that
 * the listener's callback reads changes once it listens.
 */
#include <limits.h>
#include <weft/base/alloc.h>
#include "api/core/address.h"
#include "api/core/handle.h"
#include "api/core/resource.h"
#include "api/cq/eq.h"
#include "api/info/check.h"
#include "api/info/nic_attr.h"
#include "connreq_fid.h"
#include "pep.h"

struct pep {
	struct fid_pep fid;
	struct weft_fabric *fabric;
	unsigned int generation; /* of the process that opened it */
	struct fi_info *info;	 /* the template for each request's info */
	struct weft_secret key;
	struct weft_settings settings;
	struct weft_resource *resources, *resource;
	int resource_count;

	pthread_mutex_t lock;
	struct weft_listener *listener;
	struct weft_name name; /* the listener's, under the lock of the handles too */
	struct weft_eq *eq;
	struct weft_list unread;
	bool listening;
	atomic_int backlog_max;
	struct weft_pep_backlog backlog;
};

static struct pep *pep_of(struct fid *fid)
{
	return weft_container(fid, struct pep, fid.fid);
}

static bool is_at(const struct weft_resource *resource, const struct weft_name *address)
{
	return weft_name_has_ip(&resource->ipv4, address) ||
	       weft_name_has_ip(&resource->ipv6, address);
}

/* Behind a wildcard, a request belongs to the domain whose address the peer connected to. */
static const struct weft_resource *resource_at(const struct pep *pep, const struct weft_name *local)
{
	if (is_at(pep->resource, local) || pep->info->domain_attr->domain)
		return pep->resource;
	for (int i = 0; i < pep->resource_count; i++) {
		if (is_at(&pep->resources[i], local))
			return &pep->resources[i];
	}
	return pep->resource;
}

static struct fi_info *info_for_request(const struct pep *pep,
					const struct weft_conn_request *request)
{
	const struct weft_resource *resource = resource_at(pep, &request->local);
	struct fi_info *info = weft_allocated(fi_dupinfo(pep->info));

	if (!info)
		return NULL;
	info->domain_attr->name = weft_allocated(strdup(resource->name));
	if (info->domain_attr->name && weft_info_set_nic(info, resource) &&
	    weft_address_duplicate(info->addr_format, &request->local, &info->src_addr,
				   &info->src_addrlen) &&
	    weft_address_duplicate(info->addr_format, &request->remote, &info->dest_addr,
				   &info->dest_addrlen))
		return info;
	fi_freeinfo(info);
	return NULL;
}

static void on_request(struct weft_conn_handler *conn_handler, struct weft_conn_request *request)
{
	struct pep *pep = weft_container(conn_handler, struct pep, backlog.conn_handler);
	struct fi_eq_cm_entry entry = { .fid = &pep->fid.fid };
	struct weft_private_data private_data = *request->private_data;
	struct weft_eq_slot *slot;

	if (conn_handler->held >= (unsigned int)pep->backlog_max) {
		weft_conn_request_reject(request, WEFT_BACKLOG_FULL, NULL);
		return;
	}
	slot = weft_eq_slot();
	entry.info = slot ? info_for_request(pep, request) : NULL;
	if (entry.info && (entry.info->handle = weft_connreq_fid_open(&pep->backlog, request))) {
		weft_eq_post_connection(pep->eq, &pep->unread, slot, FI_CONNREQ, &entry,
					&private_data);
		return;
	}
	fi_freeinfo(entry.info);
	free(slot);
	weft_conn_request_reject(request, WEFT_NO_ROOM, NULL);
}

static void take_name(struct pep *pep, const struct weft_name *source)
{
	weft_listener_assume(pep->listener, source);
	weft_handles_lock();
	pep->name = *weft_listener_name(pep->listener);
	weft_handles_unlock();
}

/* The info is NULL for fi_setname. */
static int bind_to(struct pep *pep, const struct fi_info *info, const struct weft_name *source)
{
	struct weft_listener_attr attr =
		weft_listener_attr_for(pep->resource, pep->info->addr_format, source, &pep->key);
	struct weft_listener *listener;
	int err;

	attr.unconfined = weft_source_is_unconfined(&pep->settings, info, source);
	err = weft_listener_open_passive(&attr, &pep->backlog.conn_handler, &listener);
	if (err)
		return err;
	if (pep->listener)
		weft_listener_close(pep->listener);
	pep->listener = listener;
	take_name(pep, source);
	return 0;
}

static int set_name(struct fid *fid, void *address, size_t length)
{
	struct pep *pep = pep_of(fid);
	struct weft_name name;
	int err = 0;

	if (!length || weft_address_import(pep->info->addr_format, address, length, &name) < 0)
		return -FI_EINVAL;
	pthread_mutex_lock(&pep->lock);
	if (pep->listening)
		err = -FI_EOPBADSTATE;
	else if (weft_name_has_address(&pep->name, &name))
		take_name(pep, &name);
	else
		err = bind_to(pep, NULL, &name);
	pthread_mutex_unlock(&pep->lock);
	return err;
}

bool weft_pep_name(const struct fid *handle, struct weft_name *name)
{
	struct pep *pep;

	weft_handles_lock();
	pep = weft_handle_find(handle, FI_CLASS_PEP);
	if (pep)
		*name = pep->name;
	weft_handles_unlock();
	return pep;
}

static int get_name(struct fid *fid, void *address, size_t *size)
{
	struct weft_name name;

	if (!weft_pep_name(fid, &name))
		return -FI_EOPBADSTATE;
	return weft_address_get(weft_format_named(pep_of(fid)->info->addr_format, &name), &name,
				address, size);
}

static void progress_listener(void *listener, enum weft_cm_poll mode)
{
	weft_listener_progress(listener, mode);
}

static int start(struct pep *pep)
{
	int err;

	if (pep->listening)
		return -FI_EOPBADSTATE;
	if (!pep->eq)
		return -FI_ENOEQ;
	err = weft_eq_add_source(pep->eq, progress_listener, pep->listener);
	if (err)
		return err;
	err = weft_listener_listen(pep->listener, pep->settings.links);
	if (err)
		weft_eq_drop_source(pep->eq, pep->listener);
	pep->listening = !err;
	return err;
}

static int start_listening(struct fid_pep *fid)
{
	struct pep *pep = pep_of(&fid->fid);
	int err;

	pthread_mutex_lock(&pep->lock);
	err = start(pep);
	pthread_mutex_unlock(&pep->lock);
	return err;
}

static int reject(struct fid_pep *fid, struct fid *handle, const void *data, size_t length)
{
	struct weft_private_data private_data;

	return weft_private_data_set(&private_data, data, length) ?:
		       weft_connreq_fid_reject(handle, &private_data);
}

static int pep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct pep *pep = pep_of(fid);
	int err;

	if (flags)
		return -FI_EBADFLAGS;
	pthread_mutex_lock(&pep->lock);
	err = weft_eq_hold(&pep->eq, other);
	pthread_mutex_unlock(&pep->lock);
	return err;
}

static int pep_control(struct fid *fid, int command, void *argument)
{
	const int *backlog = argument;

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!backlog || *backlog < 1)
		return -FI_EINVAL;
	pep_of(fid)->backlog_max = *backlog;
	return 0;
}

static void destroy(struct pep *pep)
{
	weft_handles_lock();
	weft_handle_remove(&pep->fid.fid);
	weft_handles_unlock();
	if (pep->listening)
		weft_eq_drop_source(pep->eq, pep->listener);
	if (pep->listener)
		weft_listener_close(pep->listener);
	weft_pep_backlog_clear(&pep->backlog);
	if (pep->eq)
		weft_eq_forget(pep->eq, &pep->unread);
	weft_eq_release(pep->eq);
	fi_freeinfo(pep->info);
	free(pep->resources);
	pthread_mutex_destroy(&pep->lock);
	pep->fabric->users--;
	explicit_bzero(&pep->key, sizeof(pep->key));
	free(pep);
}

static int pep_close(struct fid *fid)
{
	if (pep_of(fid)->generation == weft_fork_generation())
		destroy(pep_of(fid));
	return 0;
}

static int get_option(struct fid *fid, int level, int name, void *value, size_t *size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return weft_option_copy_out(WEFT_PRIVATE_DATA_MAX, value, size);
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t size)
{
	return -FI_ENOPROTOOPT;
}

static ssize_t no_cancel(struct fid *fid, void *context)
{
	return -FI_ENOSYS;
}

static struct fi_ops fid_ops = WEFT_FID_OPS(pep_close, pep_bind, pep_control, weft_no_ops_open);

/* The other calls take a struct fid_ep. */
static struct fi_ops_ep ep_ops = {
	.size = offsetof(struct fi_ops_ep, tx_ctx),
	.cancel = no_cancel,
	.getopt = get_option,
	.setopt = set_option,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = set_name,
	.getname = get_name,
	.getpeer = weft_no_getpeer,
	.connect = weft_no_connect,
	.listen = start_listening,
	.accept = weft_no_accept,
	.reject = reject,
	.shutdown = weft_no_shutdown,
	.join = weft_no_join,
};

/* Each request fills in its own addresses, domain and handle. */
static int keep_info(struct pep *pep, const struct fi_info *info)
{
	struct fi_domain_attr domain = { 0 };
	struct fi_ep_attr endpoint = { 0 };
	struct fi_info blank = *info;

	blank.nic = NULL;
	blank.src_addr = blank.dest_addr = NULL;
	blank.src_addrlen = blank.dest_addrlen = 0;
	blank.domain_attr = info->domain_attr ?: &domain;
	blank.ep_attr = info->ep_attr ?: &endpoint;
	pep->info = weft_allocated(fi_dupinfo(&blank));
	if (!pep->info)
		return -FI_ENOMEM;
	free(pep->info->domain_attr->name);
	pep->info->domain_attr->name = NULL;
	pep->info->ep_attr->type = FI_EP_MSG;
	return 0;
}

static int configure(struct pep *pep, const struct fi_info *info)
{
	struct weft_name source;
	int index, err = weft_settings_read(&pep->settings);

	if (!err)
		err = weft_domain_key(info, &pep->settings, &pep->key);
	if (!err)
		err = weft_endpoint_key(info, &pep->key) ?: keep_info(pep, info);
	if (err)
		return err;
	pep->resource_count = weft_resources_list(&pep->settings, &pep->resources);
	if (pep->resource_count < 0)
		return pep->resource_count;
	index = weft_domain_resource(info, pep->resources, pep->resource_count);
	if (index < 0)
		return index;
	pep->resource = &pep->resources[index];
	return weft_source_of(pep->resource, info, &source) ?: bind_to(pep, info, &source);
}

int weft_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened,
		  void *context)
{
	struct pep *pep;
	int err = info && opened ? weft_info_check(fabric->api_version, info) : -FI_EINVAL;

	if (err)
		return err;
	if (info->ep_attr && info->ep_attr->type == FI_EP_RDM) {
		weft_warn(EP_CTRL, "a passive endpoint needs an info of type FI_EP_MSG");
		return -FI_ENOSYS;
	}
	pep = weft_calloc(1, sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	pep->fid = (struct fid_pep){ weft_fid(FI_CLASS_PEP, context, &fid_ops), &ep_ops, &cm_ops };
	pep->fabric = weft_fabric(fabric);
	pep->fabric->users++;
	pep->generation = weft_fork_generation();
	pthread_mutex_init(&pep->lock, NULL);
	weft_list_init(&pep->unread);
	pep->backlog_max = INT_MAX;
	pep->backlog.conn_handler.on_request = on_request;
	weft_list_init(&pep->backlog.requests);

	err = configure(pep, info);
	if (!err) {
		weft_handles_lock();
		err = weft_handle_add(&pep->fid.fid);
		weft_handles_unlock();
	}
	if (err)
		destroy(pep);
	else
		*opened = &pep->fid;
	return err;
}
