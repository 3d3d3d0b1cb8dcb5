#include <weft/base/alloc.h>
#include "api/cm/connreq_fid.h"
#include "api/cm/pep.h"
#include "api/cm/shared_worker.h"
#include "api/core/address.h"
#include "api/core/resource.h"
#include "api/cq/eq.h"
#include "bind.h"
#include "msg_cm.h"

struct weft_msg_cm {
	struct weft_endpoint *endpoint;
	struct weft_name local, remote;
	int reservation; /* the socket that keeps local's port, or -1 */
	struct weft_connreq_fid *connreq;
	bool shared_memory, unconfined;

	bool begun; /* it has connected or accepted */
	struct weft_eq *eq;
	struct weft_worker *worker;		     /* once it is a source of that queue */
	struct weft_eq_slot *first_slot, *last_slot; /* for its events, until they are posted */
	struct weft_list unread;
};

static struct fid *fid_of(const struct weft_msg_cm *cm)
{
	return &cm->endpoint->own.ep.fid.fid;
}

static void post(struct weft_msg_cm *cm, struct weft_eq_slot **slot, uint32_t kind,
		 const struct weft_private_data *private_data)
{
	weft_eq_post_connection(cm->eq, &cm->unread, *slot, kind,
				&(struct fi_eq_cm_entry){ .fid = fid_of(cm) }, private_data);
	*slot = NULL;
}

static void opened(void *owner, const struct weft_private_data *answer)
{
	struct weft_msg_cm *cm = owner;

	post(cm, &cm->first_slot, FI_CONNECTED, answer);
}

static void closed(void *owner)
{
	struct weft_msg_cm *cm = owner;

	post(cm, &cm->last_slot, FI_SHUTDOWN, NULL);
}

static void failed(void *owner, int error, const char *text, const struct weft_private_data *answer)
{
	struct weft_msg_cm *cm = owner;
	struct fi_eq_entry entry = { .fid = fid_of(cm), .context = fid_of(cm)->context };

	weft_eq_post_error_in(
		cm->eq, &cm->unread, cm->last_slot, &entry,
		&(struct weft_eq_error){ error, text, answer->bytes, answer->length });
	cm->last_slot = NULL;
}

static const struct weft_msg_ep_events events = { opened, closed, failed };

int weft_msg_cm_enable(struct weft_endpoint *endpoint)
{
	struct weft_context *own = &endpoint->own, *shared_rx = own->shared[WEFT_RX];
	struct weft_msg_cm *cm = endpoint->cm;
	struct weft_shared_worker_attr attr = { .address = cm->local,
						.rxq = shared_rx ? shared_rx->rxq : NULL,
						.key = &endpoint->key,
						.tclass = own->tclass,
						.shared_memory = cm->shared_memory,
						.unconfined = cm->unconfined };
	struct weft_msg_ep *connection;
	struct weft_worker *worker;
	int err;

	if (own->bindings->connection)
		return 0;
	err = weft_shared_worker_get(own->domain, &attr, &worker);
	if (!err)
		err = weft_msg_ep_open(worker, &endpoint->attr.ep, &events, cm, &connection);
	if (!err)
		weft_bindings_adopt(own->bindings, worker, connection);
	return err;
}

static struct weft_msg_cm *lock_cm(struct fid *fid)
{
	struct weft_context *context = weft_context_of(fid);

	pthread_mutex_lock(&context->domain->lock);
	return context->endpoint->cm;
}

static int unlock_cm(struct weft_msg_cm *cm, int result)
{
	pthread_mutex_unlock(&cm->endpoint->own.domain->lock);
	return result;
}

static struct weft_msg_ep *connection_of(const struct weft_msg_cm *cm)
{
	return cm->endpoint->own.bindings->connection;
}

int weft_msg_cm_permit_shared_memory(struct weft_endpoint *endpoint, bool permitted)
{
	struct weft_msg_cm *cm = lock_cm(fid_of(endpoint->cm));

	if (connection_of(cm) && permitted != cm->shared_memory)
		return unlock_cm(cm, -FI_EOPBADSTATE);
	cm->shared_memory = permitted;
	return unlock_cm(cm, 0);
}

/* Only the address and port count, and a wildcard stands for the domain's address. */
static struct weft_name own_address(const struct weft_msg_cm *cm, const struct weft_name *name)
{
	const struct weft_resource *resource = &cm->endpoint->own.domain->resource;
	struct weft_name address = weft_name_is_wildcard(name) ?
					   *weft_resource_address(resource, name->family) :
					   weft_name_address(name);

	address.port = name->port;
	return address;
}

static int reserve(struct weft_msg_cm *cm, const struct weft_name *name)
{
	struct weft_name address = own_address(cm, name);
	int fd = weft_address_reserve(&address);

	if (fd < 0)
		return fd;
	if (cm->reservation >= 0)
		weft_close(cm->reservation);
	cm->reservation = fd;
	cm->local = address;
	return 0;
}

static int set_name(struct fid *fid, void *address, size_t length)
{
	struct weft_msg_cm *cm = lock_cm(fid);
	struct weft_name name;
	int err;

	if (!length || weft_address_import(cm->endpoint->format, address, length, &name) < 0)
		return unlock_cm(cm, -FI_EINVAL);
	if (cm->connreq || connection_of(cm))
		return unlock_cm(cm, -FI_EOPBADSTATE);
	err = reserve(cm, &name);
	if (!err && weft_name_has_address(&cm->local, &name))
		cm->local = name;
	if (!err)
		cm->unconfined =
			weft_source_is_unconfined(&cm->endpoint->own.domain->settings, NULL, &name);
	return unlock_cm(cm, err);
}

/* A name that is given out before connecting must stay true, so its port is reserved. */
static int get_name(struct fid *fid, void *address, size_t *size)
{
	struct weft_msg_cm *cm = lock_cm(fid);
	struct weft_name name;
	int err = cm->local.port || cm->begun ? 0 : reserve(cm, &cm->local);

	name = cm->local;
	if (!name.port && cm->begun)
		name.port = weft_msg_ep_source_port(connection_of(cm));
	return unlock_cm(cm, err ?: weft_address_get(cm->endpoint->format, &name, address, size));
}

static int get_peer(struct fid_ep *ep, void *address, size_t *size)
{
	struct weft_msg_cm *cm = lock_cm(&ep->fid);

	if (!cm->begun && !cm->connreq)
		return unlock_cm(cm, -FI_ENOTCONN);
	return unlock_cm(cm, weft_address_get(cm->endpoint->format, &cm->remote, address, size));
}

static void progress_worker(void *worker, enum weft_cm_poll mode)
{
	weft_worker_visit(worker, mode);
}

/* Enables the endpoint, and allocates what its events will need. After a failure it may be called again. */
static int prepare(struct weft_msg_cm *cm)
{
	struct weft_context *own = &cm->endpoint->own;
	int err;

	if (cm->begun)
		return -FI_EOPBADSTATE;
	if (!cm->worker)
		cm->eq = own->eq ?: own->domain->eq;
	if (!cm->eq)
		return -FI_ENOEQ;
	err = weft_context_enable(own);
	if (!err && !cm->worker)
		err = weft_eq_add_source(cm->eq, progress_worker, own->bindings->worker);
	if (err)
		return err;
	cm->worker = own->bindings->worker;
	cm->first_slot = cm->first_slot ?: weft_eq_slot();
	cm->last_slot = cm->last_slot ?: weft_eq_slot();
	return cm->first_slot && cm->last_slot ? 0 : -FI_ENOMEM;
}

/* Without an address it connects to the info's destination. */
static int connect_to(struct fid_ep *ep, const void *address, const void *data, size_t length)
{
	struct weft_msg_cm *cm = lock_cm(&ep->fid);
	struct weft_name remote = cm->remote;
	struct weft_private_data private_data;
	int err = weft_private_data_set(&private_data, data, length);

	if (!err && address && weft_address_import(cm->endpoint->format, address, 0, &remote) < 0)
		err = -FI_EINVAL;
	if (!err && !remote.port)
		err = -FI_EINVAL;
	if (!err)
		err = cm->connreq ? -FI_EOPBADSTATE : prepare(cm);
	if (!err)
		err = weft_msg_ep_request(connection_of(cm), &cm->local, &remote, &private_data);
	if (!err) {
		cm->remote = remote;
		cm->begun = true;
	}
	return unlock_cm(cm, err);
}

static int accept_request(struct fid_ep *ep, const void *data, size_t length)
{
	struct weft_msg_cm *cm = lock_cm(&ep->fid);
	const struct weft_secret *key = &cm->endpoint->key;
	struct weft_private_data private_data;
	struct weft_conn_request *request;
	int err = weft_private_data_set(&private_data, data, length);

	if (!err)
		err = cm->connreq ? prepare(cm) : -FI_EOPBADSTATE;
	if (!err)
		err = weft_connreq_fid_take(cm->connreq, key, &request);
	if (err == -FI_EACCES)
		weft_warn(EP_CTRL, "an endpoint must have its passive endpoint's key to accept");
	if (!err)
		err = weft_msg_ep_accept(connection_of(cm), request, &private_data);
	cm->begun |= !err;
	return unlock_cm(cm, err);
}

static int shut_down(struct fid_ep *ep, uint64_t flags)
{
	struct weft_msg_cm *cm = lock_cm(&ep->fid);
	int err = unlock_cm(cm, cm->begun ? 0 : -FI_ENOTCONN);

	if (flags)
		return -FI_EBADFLAGS;
	if (!err)
		err = weft_ep_quiesce(weft_msg_ep_state(connection_of(cm)), true);
	if (!err)
		weft_msg_ep_shut_down(connection_of(cm));
	return err;
}

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = set_name,
	.getname = get_name,
	.getpeer = get_peer,
	.connect = connect_to,
	.listen = weft_no_listen,
	.accept = accept_request,
	.reject = weft_no_reject,
	.shutdown = shut_down,
	.join = weft_no_join,
};

int weft_msg_cm_open(struct weft_endpoint *endpoint, const struct fi_info *info)
{
	struct weft_msg_cm *cm = weft_calloc(1, sizeof(*cm));
	struct weft_name source;

	if (!cm)
		return -FI_ENOMEM;
	*cm = (struct weft_msg_cm){ .endpoint = endpoint,
				    .reservation = -1,
				    .shared_memory = true };
	weft_list_init(&cm->unread);
	endpoint->cm = cm;
	endpoint->own.ep.fid.cm = &cm_ops;

	if (info->handle) {
		cm->connreq = weft_connreq_fid_claim(info->handle, &cm->local, &cm->remote,
						     &cm->unconfined);
		if (cm->connreq)
			return 0;
		if (!weft_pep_name(info->handle, &source)) {
			weft_warn(
				EP_CTRL,
				"the info's handle is no passive endpoint, and no request that waits for an endpoint");
			return -FI_EINVAL;
		}
	} else if (weft_source_of(&endpoint->own.domain->resource, info, &source)) {
		return -FI_EINVAL;
	}
	if (weft_address_import(endpoint->format, info->dest_addr, info->dest_addrlen,
				&cm->remote) < 0)
		cm->remote = (struct weft_name){ 0 };
	cm->local = own_address(cm, &source);
	cm->unconfined = weft_source_is_unconfined(&endpoint->own.domain->settings,
						   info->handle ? NULL : info, &source);
	return source.port ? reserve(cm, &source) : 0;
}

void weft_msg_cm_close(struct weft_endpoint *endpoint)
{
	struct weft_msg_cm *cm = endpoint->cm;

	if (cm->worker) {
		weft_eq_drop_source(cm->eq, cm->worker);
		weft_eq_forget(cm->eq, &cm->unread);
	}
	if (cm->connreq)
		weft_connreq_fid_close(cm->connreq);
	if (cm->reservation >= 0)
		weft_close(cm->reservation);
	free(cm->first_slot);
	free(cm->last_slot);
	free(cm);
	endpoint->cm = NULL;
}
