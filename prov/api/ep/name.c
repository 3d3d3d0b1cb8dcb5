#include "api/core/address.h"
#include "api/core/resource.h"
#include "name.h"

/* The info is NULL for fi_setname. */
static int listen_at(struct weft_endpoint *endpoint, const struct fi_info *info,
		     const struct weft_name *source)
{
	struct weft_listener_attr attr = weft_listener_attr_for(
		&endpoint->own.domain->resource, endpoint->format, source, &endpoint->key);
	struct weft_listener *listener;
	int err;

	attr.unconfined = weft_source_is_unconfined(&endpoint->own.domain->settings, info, source);
	attr.ctx_count = endpoint->bindings_count;
	attr.key_later = endpoint->awaits_key;
	err = weft_listener_open(&attr, &listener);
	if (err)
		return err;
	weft_listener_assume(listener, source);
	if (endpoint->listener)
		weft_listener_close(endpoint->listener);
	endpoint->listener = listener;
	return 0;
}

int weft_endpoint_listen(struct weft_endpoint *endpoint, const struct fi_info *info)
{
	struct weft_name source;

	return weft_source_of(&endpoint->own.domain->resource, info, &source) ?:
		       listen_at(endpoint, info, &source);
}

static bool has_started(const struct weft_endpoint *endpoint)
{
	for (unsigned int i = 0; i < endpoint->bindings_count; i++) {
		if (endpoint->bindings[i].started)
			return true;
	}
	return false;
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
	else if (weft_name_has_address(weft_listener_name(endpoint->listener), &name))
		weft_listener_assume(endpoint->listener, &name);
	else
		err = listen_at(endpoint, NULL, &name);
	pthread_mutex_unlock(&context->domain->lock);
	return err;
}

static int get_name(struct fid *fid, void *address, size_t *size)
{
	struct weft_endpoint *endpoint = weft_context_of(fid)->endpoint;
	const struct weft_name *name;

	if (!endpoint)
		return -FI_ENOSYS;
	name = weft_listener_name(endpoint->listener);
	return weft_address_get(weft_format_named(endpoint->format, name), name, address, size);
}

struct fi_ops_cm weft_rdm_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = set_name,
	.getname = get_name,
	.getpeer = weft_no_getpeer,
	.connect = weft_no_connect,
	.listen = weft_no_listen,
	.accept = weft_no_accept,
	.reject = weft_no_reject,
	.shutdown = weft_no_shutdown,
	.join = weft_no_join,
};
