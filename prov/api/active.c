#include <weft/base/alloc.h>
#include "api/active.h"
#include "api/address.h"
#include "api/connreq.h"
#include "api/eq.h"
#include "api/exchange.h"
#include "api/naming.h"
#include "api/passive.h"

struct weft_active {
	struct weft_endpoint *endpoint;
	struct weft_name local, remote;
	int reservation; /* the socket that keeps local's port, or -1 */
	struct weft_connreq *request;
	bool shared_memory;

	bool begun; /* it has connected or accepted */
	struct weft_eq *eq;
	struct weft_transport *feed;
	struct weft_eq_room *first_room, *last_room; /* for its events, until they are posted */
};

static struct fid *fid_of(const struct weft_active *active)
{
	return &active->endpoint->own.ep.fid.fid;
}

static void post(struct weft_active *active, struct weft_eq_room **room, uint32_t kind,
		 const struct weft_parcel *parcel)
{
	weft_eq_post_connection(active->eq, *room, kind,
				&(struct fi_eq_cm_entry){ .fid = fid_of(active) }, parcel);
	*room = NULL;
}

static void opened(void *owner, const struct weft_parcel *answer)
{
	struct weft_active *active = owner;

	post(active, &active->first_room, FI_CONNECTED, answer);
}

static void closed(void *owner)
{
	struct weft_active *active = owner;

	post(active, &active->last_room, FI_SHUTDOWN, NULL);
}

static void failed(void *owner, int error, const char *text, const struct weft_parcel *answer)
{
	struct weft_active *active = owner;
	struct fi_eq_entry entry = { .fid = fid_of(active), .context = fid_of(active)->context };

	weft_eq_post_error_in(
		active->eq, active->last_room, &entry,
		&(struct weft_eq_error){ error, text, answer->bytes, answer->length });
	active->last_room = NULL;
}

static const struct weft_connection_events events = { opened, closed, failed };

int weft_active_enable(struct weft_endpoint *endpoint)
{
	struct weft_context *own = &endpoint->own, *shared_rx = own->shared[WEFT_RX];
	struct weft_active *active = endpoint->active;
	struct weft_exchange_attr attr = { .address = active->local,
					   .inbox = shared_rx ? shared_rx->inbox : NULL,
					   .key = &endpoint->key,
					   .shared_memory = active->shared_memory };
	struct weft_connection *connection;
	struct weft_transport *transport;
	int err;

	if (own->lane->connection)
		return 0;
	err = weft_exchange_get(own->domain, &attr, &transport);
	if (!err)
		err = weft_connection_open(transport, &endpoint->attr.port, &events, active,
					   &connection);
	if (!err)
		weft_lane_adopt(own->lane, transport, connection);
	return err;
}

static struct weft_active *lock_active(struct fid *fid)
{
	struct weft_context *context = weft_context_of(fid);

	pthread_mutex_lock(&context->domain->lock);
	return context->endpoint->active;
}

static int unlock_active(struct weft_active *active, int result)
{
	pthread_mutex_unlock(&active->endpoint->own.domain->lock);
	return result;
}

static struct weft_connection *connection_of(const struct weft_active *active)
{
	return active->endpoint->own.lane->connection;
}

int weft_active_permit_shared_memory(struct weft_endpoint *endpoint, bool permitted)
{
	struct weft_active *active = lock_active(fid_of(endpoint->active));

	if (connection_of(active) && permitted != active->shared_memory)
		return unlock_active(active, -FI_EOPBADSTATE);
	active->shared_memory = permitted;
	return unlock_active(active, 0);
}

/* Only the address and port count, and a wildcard stands for the domain's address. */
static struct weft_name own_address(const struct weft_active *active, const struct weft_name *name)
{
	const struct weft_site *site = &active->endpoint->own.domain->site;
	struct weft_name address =
		weft_name_is_wildcard(name) ? *weft_site_address(site, name->family) : *name;

	address.port = name->port;
	address.incarnation = 0;
	address.token = 0;
	return address;
}

static int reserve(struct weft_active *active, const struct weft_name *name)
{
	struct weft_name address = own_address(active, name);
	int fd = weft_address_reserve(&address);

	if (fd < 0)
		return fd;
	if (active->reservation >= 0)
		weft_close(active->reservation);
	active->reservation = fd;
	active->local = address;
	return 0;
}

static int set_name(struct fid *fid, void *address, size_t length)
{
	struct weft_active *active = lock_active(fid);
	struct weft_name name;
	int err;

	if (!length || weft_address_import(active->endpoint->format, address, length, &name) < 0)
		return unlock_active(active, -FI_EINVAL);
	if (active->request || connection_of(active))
		return unlock_active(active, -FI_EOPBADSTATE);
	err = reserve(active, &name);
	if (!err && weft_name_has_address(&active->local, &name))
		active->local = name;
	return unlock_active(active, err);
}

/* A name that is asked for before the connection has to hold for it. */
static int get_name(struct fid *fid, void *address, size_t *size)
{
	struct weft_active *active = lock_active(fid);
	struct weft_name name;
	int err = active->local.port || active->begun ? 0 : reserve(active, &active->local);

	name = active->local;
	if (!name.port && active->begun)
		name.port = weft_connection_source_port(connection_of(active));
	return unlock_active(
		active, err ?: weft_address_give(active->endpoint->format, &name, address, size));
}

static int get_peer(struct fid_ep *ep, void *address, size_t *size)
{
	struct weft_active *active = lock_active(&ep->fid);

	if (!active->begun && !active->request)
		return unlock_active(active, -FI_ENOTCONN);
	return unlock_active(active, weft_address_give(active->endpoint->format, &active->remote,
						       address, size));
}

static void visit_transport(void *transport, enum weft_visit visit)
{
	weft_transport_visit(transport, visit);
}

/* Enables it, and takes all that its events will need. What it took stays if it fails. */
static int prepare(struct weft_active *active)
{
	struct weft_context *own = &active->endpoint->own;
	int err;

	if (active->begun)
		return -FI_EOPBADSTATE;
	if (!active->feed)
		active->eq = own->eq ?: own->domain->eq;
	if (!active->eq)
		return -FI_ENOEQ;
	err = weft_context_enable(own);
	if (!err && !active->feed)
		err = weft_eq_add_feed(active->eq, visit_transport, own->lane->transport);
	if (err)
		return err;
	active->feed = own->lane->transport;
	active->first_room = active->first_room ?: weft_eq_room();
	active->last_room = active->last_room ?: weft_eq_room();
	return active->first_room && active->last_room ? 0 : -FI_ENOMEM;
}

/* Without an address it calls the info's destination. */
static int connect_to(struct fid_ep *ep, const void *address, const void *data, size_t length)
{
	struct weft_active *active = lock_active(&ep->fid);
	struct weft_name remote = active->remote;
	struct weft_parcel parcel;
	int err = weft_parcel_pack(&parcel, data, length);

	if (!err && address &&
	    weft_address_import(active->endpoint->format, address, 0, &remote) < 0)
		err = -FI_EINVAL;
	if (!err && !remote.port)
		err = -FI_EINVAL;
	if (!err)
		err = active->request ? -FI_EOPBADSTATE : prepare(active);
	if (!err)
		err = weft_connection_request(connection_of(active), &active->local, &remote,
					      &parcel);
	if (!err) {
		active->remote = remote;
		active->begun = true;
	}
	return unlock_active(active, err);
}

static int accept_request(struct fid_ep *ep, const void *data, size_t length)
{
	struct weft_active *active = lock_active(&ep->fid);
	const struct weft_secret *key = &active->endpoint->key;
	struct weft_parcel parcel;
	struct weft_call *call;
	int err = weft_parcel_pack(&parcel, data, length);

	if (!err)
		err = active->request ? prepare(active) : -FI_EOPBADSTATE;
	if (!err)
		err = weft_connreq_take_call(active->request, key, &call);
	if (err == -FI_EACCES)
		weft_warn(EP_CTRL, "an endpoint must have its passive endpoint's key to accept");
	if (!err)
		err = weft_connection_accept(connection_of(active), call, &parcel);
	active->begun |= !err;
	return unlock_active(active, err);
}

static int shut_down(struct fid_ep *ep, uint64_t flags)
{
	struct weft_active *active = lock_active(&ep->fid);
	int err = unlock_active(active, active->begun ? 0 : -FI_ENOTCONN);

	if (flags)
		return -FI_EBADFLAGS;
	if (!err)
		err = weft_port_vacate(weft_connection_port(connection_of(active)), true);
	if (!err)
		weft_connection_shut_down(connection_of(active));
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

int weft_active_open(struct weft_endpoint *endpoint, const struct fi_info *info)
{
	struct weft_active *active = weft_calloc(1, sizeof(*active));
	struct weft_name source;

	if (!active)
		return -FI_ENOMEM;
	*active = (struct weft_active){ .endpoint = endpoint,
					.reservation = -1,
					.shared_memory = true };
	endpoint->active = active;
	endpoint->own.ep.fid.cm = &cm_ops;

	if (info->handle) {
		active->request = weft_connreq_claim(info->handle, &active->local, &active->remote);
		if (active->request)
			return 0;
		if (!weft_passive_name(info->handle, &source)) {
			weft_warn(
				EP_CTRL,
				"the info's handle is no passive endpoint, and no request that waits for an endpoint");
			return -FI_EINVAL;
		}
	} else if (weft_source_of(&endpoint->own.domain->site, info, &source)) {
		return -FI_EINVAL;
	}
	if (weft_address_import(endpoint->format, info->dest_addr, info->dest_addrlen,
				&active->remote) < 0)
		active->remote = (struct weft_name){ 0 };
	active->local = own_address(active, &source);
	return source.port ? reserve(active, &source) : 0;
}

void weft_active_close(struct weft_endpoint *endpoint)
{
	struct weft_active *active = endpoint->active;

	if (active->feed) {
		weft_eq_drop_feed(active->eq, active->feed);
		weft_eq_forget(active->eq, fid_of(active));
	}
	if (active->request)
		weft_connreq_close(active->request);
	if (active->reservation >= 0)
		weft_close(active->reservation);
	free(active->first_room);
	free(active->last_room);
	free(active);
	endpoint->active = NULL;
}
