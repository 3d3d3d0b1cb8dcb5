/*
 * Locking: an endpoint's lock guards its setup, and comes before that of the handles. Nothing that
 * the listener's calls read changes once it listens.
 */
#include <limits.h>
#include <weft/base/alloc.h>
#include "api/address.h"
#include "api/connreq.h"
#include "api/endpoint.h"
#include "api/eq.h"
#include "api/handle.h"
#include "api/info.h"
#include "api/naming.h"
#include "api/passive.h"

struct passive {
	struct fid_pep fid;
	struct weft_fabric *fabric;
	unsigned int generation; /* of the process that opened it */
	struct fi_info *info;	 /* what each request's is made from */
	struct weft_secret key;
	unsigned int links;
	struct weft_site *sites, *site;
	int site_count;

	pthread_mutex_t lock;
	struct weft_listener *listener;
	struct weft_name name; /* the listener's, under the lock of the handles too */
	struct weft_eq *eq;
	bool listening;
	atomic_int backlog_max;
	struct weft_backlog backlog;
};

static struct passive *passive_of(struct fid *fid)
{
	return weft_container(fid, struct passive, fid.fid);
}

static bool is_at(const struct weft_site *site, const struct weft_name *address)
{
	return weft_name_has_ip(&site->ipv4, address) || weft_name_has_ip(&site->ipv6, address);
}

/* Behind a wildcard, a request belongs to the domain whose address was called. */
static const struct weft_site *site_called(const struct passive *passive,
					   const struct weft_name *local)
{
	if (is_at(passive->site, local) || passive->info->domain_attr->domain)
		return passive->site;
	for (int i = 0; i < passive->site_count; i++) {
		if (is_at(&passive->sites[i], local))
			return &passive->sites[i];
	}
	return passive->site;
}

static struct fi_info *describe(const struct passive *passive, const struct weft_call *call)
{
	struct fi_info *info = weft_allocated(fi_dupinfo(passive->info));

	if (!info)
		return NULL;
	info->domain_attr->name = weft_allocated(strdup(site_called(passive, &call->local)->name));
	if (info->domain_attr->name &&
	    weft_address_duplicate(info->addr_format, &call->local, &info->src_addr,
				   &info->src_addrlen) &&
	    weft_address_duplicate(info->addr_format, &call->remote, &info->dest_addr,
				   &info->dest_addrlen))
		return info;
	fi_freeinfo(info);
	return NULL;
}

static void called(struct weft_porter *porter, struct weft_call *call)
{
	struct passive *passive = weft_container(porter, struct passive, backlog.porter);
	struct fi_eq_cm_entry entry = { .fid = &passive->fid.fid };
	struct weft_parcel parcel = *call->parcel;
	struct weft_eq_room *room;

	if (porter->held >= (unsigned int)passive->backlog_max) {
		weft_call_refuse(call, WEFT_BACKLOG_FULL, NULL);
		return;
	}
	room = weft_eq_room();
	entry.info = room ? describe(passive, call) : NULL;
	if (entry.info && (entry.info->handle = weft_connreq_open(&passive->backlog, call))) {
		weft_eq_post_connection(passive->eq, room, FI_CONNREQ, &entry, &parcel);
		return;
	}
	fi_freeinfo(entry.info);
	free(room);
	weft_call_refuse(call, WEFT_NO_ROOM, NULL);
}

static void take_name(struct passive *passive, const struct weft_name *source)
{
	weft_listener_assume(passive->listener, source);
	weft_handles_lock();
	passive->name = *weft_listener_name(passive->listener);
	weft_handles_unlock();
}

static int bind_to(struct passive *passive, const struct weft_name *source)
{
	struct weft_listener_attr attr = weft_listener_attr_for(
		passive->site, passive->info->addr_format, source, &passive->key);
	struct weft_listener *listener;
	int err = weft_listener_open_passive(&attr, &passive->backlog.porter, &listener);

	if (err)
		return err;
	if (passive->listener)
		weft_listener_close(passive->listener);
	passive->listener = listener;
	take_name(passive, source);
	return 0;
}

static int set_name(struct fid *fid, void *address, size_t length)
{
	struct passive *passive = passive_of(fid);
	struct weft_name name;
	int err = 0;

	if (!length || weft_address_import(passive->info->addr_format, address, length, &name) < 0)
		return -FI_EINVAL;
	pthread_mutex_lock(&passive->lock);
	if (passive->listening)
		err = -FI_EOPBADSTATE;
	else if (weft_name_has_address(&passive->name, &name))
		take_name(passive, &name);
	else
		err = bind_to(passive, &name);
	pthread_mutex_unlock(&passive->lock);
	return err;
}

bool weft_passive_name(const struct fid *handle, struct weft_name *name)
{
	struct passive *passive;

	weft_handles_lock();
	passive = weft_handle_find(handle, FI_CLASS_PEP);
	if (passive)
		*name = passive->name;
	weft_handles_unlock();
	return passive;
}

static int get_name(struct fid *fid, void *address, size_t *size)
{
	struct weft_name name;

	if (!weft_passive_name(fid, &name))
		return -FI_EOPBADSTATE;
	return weft_address_give(weft_format_named(passive_of(fid)->info->addr_format, &name),
				 &name, address, size);
}

static void visit_listener(void *listener, enum weft_visit visit)
{
	weft_listener_visit(listener, visit);
}

static int start(struct passive *passive)
{
	int err;

	if (passive->listening)
		return -FI_EOPBADSTATE;
	if (!passive->eq)
		return -FI_ENOEQ;
	err = weft_eq_add_feed(passive->eq, visit_listener, passive->listener);
	if (err)
		return err;
	err = weft_listener_listen(passive->listener, passive->links);
	if (err)
		weft_eq_drop_feed(passive->eq, passive->listener);
	passive->listening = !err;
	return err;
}

static int start_listening(struct fid_pep *fid)
{
	struct passive *passive = passive_of(&fid->fid);
	int err;

	pthread_mutex_lock(&passive->lock);
	err = start(passive);
	pthread_mutex_unlock(&passive->lock);
	return err;
}

static int reject(struct fid_pep *fid, struct fid *handle, const void *data, size_t length)
{
	struct weft_parcel parcel;

	return weft_parcel_pack(&parcel, data, length) ?: weft_connreq_reject(handle, &parcel);
}

static int passive_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct passive *passive = passive_of(fid);
	int err;

	if (flags)
		return -FI_EBADFLAGS;
	pthread_mutex_lock(&passive->lock);
	err = weft_eq_hold(&passive->eq, other);
	pthread_mutex_unlock(&passive->lock);
	return err;
}

static int passive_control(struct fid *fid, int command, void *argument)
{
	const int *backlog = argument;

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!backlog || *backlog < 1)
		return -FI_EINVAL;
	passive_of(fid)->backlog_max = *backlog;
	return 0;
}

static void destroy(struct passive *passive)
{
	weft_handles_lock();
	weft_handle_remove(&passive->fid.fid);
	weft_handles_unlock();
	if (passive->listening)
		weft_eq_drop_feed(passive->eq, passive->listener);
	if (passive->listener)
		weft_listener_close(passive->listener);
	weft_backlog_clear(&passive->backlog);
	if (passive->eq)
		weft_eq_forget(passive->eq, &passive->fid.fid);
	weft_eq_release(passive->eq);
	fi_freeinfo(passive->info);
	free(passive->sites);
	pthread_mutex_destroy(&passive->lock);
	passive->fabric->users--;
	explicit_bzero(&passive->key, sizeof(passive->key));
	free(passive);
}

static int passive_close(struct fid *fid)
{
	if (passive_of(fid)->generation == weft_fork_generation())
		destroy(passive_of(fid));
	return 0;
}

static int get_option(struct fid *fid, int level, int name, void *value, size_t *size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return weft_option_give(WEFT_PARCEL_MAX, value, size);
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t size)
{
	return -FI_ENOPROTOOPT;
}

static ssize_t no_cancel(struct fid *fid, void *context)
{
	return -FI_ENOSYS;
}

static struct fi_ops fid_ops =
	WEFT_FID_OPS(passive_close, passive_bind, passive_control, weft_no_ops_open);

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
static int keep_info(struct passive *passive, const struct fi_info *info)
{
	struct fi_domain_attr domain = { 0 };
	struct fi_ep_attr endpoint = { 0 };
	struct fi_info blank = *info;

	blank.src_addr = blank.dest_addr = NULL;
	blank.src_addrlen = blank.dest_addrlen = 0;
	blank.domain_attr = info->domain_attr ?: &domain;
	blank.ep_attr = info->ep_attr ?: &endpoint;
	passive->info = weft_allocated(fi_dupinfo(&blank));
	if (!passive->info)
		return -FI_ENOMEM;
	free(passive->info->domain_attr->name);
	passive->info->domain_attr->name = NULL;
	passive->info->ep_attr->type = FI_EP_MSG;
	return 0;
}

static int configure(struct passive *passive, const struct fi_info *info)
{
	struct weft_settings settings;
	struct weft_name source;
	int index, err = weft_settings_read(&settings);

	if (!err)
		err = weft_domain_key(passive->fabric, info, &settings, &passive->key) ?:
			      weft_endpoint_key(passive->fabric, info, &passive->key)  ?:
			      keep_info(passive, info);
	if (err)
		return err;
	passive->links = settings.links;
	passive->site_count = weft_sites_list(&settings, &passive->sites);
	if (passive->site_count < 0)
		return passive->site_count;
	index = weft_domain_site(info, passive->sites, passive->site_count);
	if (index < 0)
		return index;
	passive->site = &passive->sites[index];
	return weft_source_of(passive->site, info, &source) ?: bind_to(passive, &source);
}

int weft_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened,
		      void *context)
{
	struct passive *passive;
	int err = info && opened ? weft_info_check(fabric->api_version, info) : -FI_EINVAL;

	if (err)
		return err;
	if (info->ep_attr && info->ep_attr->type == FI_EP_RDM) {
		weft_warn(EP_CTRL, "a passive endpoint needs an info of type FI_EP_MSG");
		return -FI_ENOSYS;
	}
	passive = weft_calloc(1, sizeof(*passive));
	if (!passive)
		return -FI_ENOMEM;
	passive->fid =
		(struct fid_pep){ weft_fid(FI_CLASS_PEP, context, &fid_ops), &ep_ops, &cm_ops };
	passive->fabric = weft_fabric(fabric);
	passive->fabric->users++;
	passive->generation = weft_fork_generation();
	pthread_mutex_init(&passive->lock, NULL);
	passive->backlog_max = INT_MAX;
	passive->backlog.porter.called = called;
	weft_list_init(&passive->backlog.requests);

	err = configure(passive, info);
	if (!err) {
		weft_handles_lock();
		err = weft_handle_add(&passive->fid.fid);
		weft_handles_unlock();
	}
	if (err)
		destroy(passive);
	else
		*opened = &passive->fid;
	return err;
}
