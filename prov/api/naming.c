/* Where an endpoint listens, and the calls of fi_cm(3) that a connectionless one has. */
#include <string.h>
#include <rdma/fi_cm.h>
#include "api/address.h"
#include "api/endpoint.h"

/* The site's address in that family, or else in the other. */
static const struct weft_name *site_address(const struct weft_site *site, int family)
{
	return (family == AF_INET6 && site->ipv6.family) || !site->ipv4.family ? &site->ipv6 :
										 &site->ipv4;
}

/* Only the address and port count: an endpoint never takes over another's identity. */
static int listen_at(struct weft_endpoint *endpoint, const struct weft_name *source)
{
	struct weft_listener_attr attr = {
		.bind = *source,
		.advertise = *site_address(&endpoint->own.domain->site, source->family),
		.opaque = endpoint->format == FI_FORMAT_UNSPEC,
		.lanes = endpoint->lane_count,
		.key = endpoint->key.bytes,
		.key_length = endpoint->key.length,
	};
	struct weft_listener *listener;
	int err;

	attr.bind.incarnation = 0;
	attr.bind.token = 0;
	err = weft_listener_open(&attr, &listener);
	if (err)
		return err;
	if (endpoint->listener)
		weft_listener_close(endpoint->listener);
	endpoint->listener = listener;
	return 0;
}

int weft_endpoint_listen(struct weft_endpoint *endpoint, const struct fi_info *info)
{
	int family = endpoint->format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
	struct weft_name name;

	if (info->src_addr) {
		if (weft_address_import(endpoint->format, info->src_addr, info->src_addrlen,
					&name) < 0)
			return -FI_EINVAL;
		return listen_at(endpoint, &name);
	}
	if (weft_address_import(endpoint->format, info->dest_addr, info->dest_addrlen, &name) > 0)
		family = name.family;
	return listen_at(endpoint, site_address(&endpoint->own.domain->site, family));
}

static bool has_started(const struct weft_endpoint *endpoint)
{
	for (unsigned int i = 0; i < endpoint->lane_count; i++) {
		if (endpoint->lanes[i].started)
			return true;
	}
	return false;
}

static bool listens_at(const struct weft_endpoint *endpoint, const struct weft_name *name)
{
	const struct weft_name *current = weft_listener_name(endpoint->listener);

	return memcmp(current, name, offsetof(struct weft_name, incarnation)) == 0;
}

static int set_name(struct fid *fid, void *address, size_t length)
{
	struct weft_context *context = weft_context_of(fid);
	struct weft_endpoint *endpoint = context->endpoint;
	struct weft_name name;
	int err = 0;

	if (!endpoint)
		return -FI_ENOSYS;
	if (!length || weft_address_import(endpoint->format, address, length, &name) < 0)
		return -FI_EINVAL;

	pthread_mutex_lock(&context->domain->lock);
	if (has_started(endpoint))
		err = -FI_EOPBADSTATE;
	else if (!listens_at(endpoint, &name))
		err = listen_at(endpoint, &name);
	pthread_mutex_unlock(&context->domain->lock);
	return err;
}

static int get_name(struct fid *fid, void *address, size_t *size)
{
	struct weft_endpoint *endpoint = weft_context_of(fid)->endpoint;
	size_t room;

	if (!endpoint)
		return -FI_ENOSYS;
	if (!size)
		return -FI_EINVAL;
	room = address ? *size : 0;
	*size = weft_address_export(endpoint->format, weft_listener_name(endpoint->listener),
				    address, room);
	return *size > room ? -FI_ETOOSMALL : 0;
}

static int no_getpeer(struct fid_ep *ep, void *address, size_t *size)
{
	return -FI_ENOSYS;
}

static int no_connect(struct fid_ep *ep, const void *address, const void *data, size_t length)
{
	return -FI_ENOSYS;
}

static int no_listen(struct fid_pep *pep)
{
	return -FI_ENOSYS;
}

static int no_accept(struct fid_ep *ep, const void *data, size_t length)
{
	return -FI_ENOSYS;
}

static int no_reject(struct fid_pep *pep, struct fid *handle, const void *data, size_t length)
{
	return -FI_ENOSYS;
}

static int no_shutdown(struct fid_ep *ep, uint64_t flags)
{
	return -FI_ENOSYS;
}

static int no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
		   void *context)
{
	return -FI_ENOSYS;
}

struct fi_ops_cm weft_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = set_name,
	.getname = get_name,
	.getpeer = no_getpeer,
	.connect = no_connect,
	.listen = no_listen,
	.accept = no_accept,
	.reject = no_reject,
	.shutdown = no_shutdown,
	.join = no_join,
};
