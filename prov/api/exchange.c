#include <weft/base/alloc.h>
#include "api/exchange.h"
#include "api/naming.h"

struct exchange {
	struct weft_list node;
	struct weft_exchange_attr attr;
	struct weft_secret key;
	struct weft_listener *listener;
	struct weft_transport *transport;
};

static bool suits(const struct exchange *exchange, const struct weft_exchange_attr *attr)
{
	return weft_name_has_ip(&exchange->attr.address, &attr->address) &&
	       exchange->attr.inbox == attr->inbox &&
	       exchange->attr.shared_memory == attr->shared_memory &&
	       weft_secret_equals(&exchange->key, attr->key);
}

static void destroy(struct exchange *exchange)
{
	if (exchange->transport)
		weft_transport_close(exchange->transport);
	if (exchange->listener)
		weft_listener_close(exchange->listener);
	explicit_bzero(&exchange->key, sizeof(exchange->key));
	free(exchange);
}

/* Its name is opaque, so only peers that have connected can call it. */
static int start(struct exchange *exchange, struct weft_domain *domain)
{
	struct weft_listener_attr attr = weft_listener_attr_for(
		&domain->site, FI_FORMAT_UNSPEC, &exchange->attr.address, &exchange->key);
	int err;

	attr.bind.port = 0;
	attr.lanes = 1;
	err = weft_listener_open(&attr, &exchange->listener);
	if (!err)
		err = weft_transport_open_shared(domain->space, exchange->attr.inbox,
						 &exchange->transport);
	if (err)
		return err;
	weft_transport_permit_shared_memory(exchange->transport, exchange->attr.shared_memory);
	return weft_transport_start(exchange->transport, exchange->listener, 0, NULL);
}

int weft_exchange_get(struct weft_domain *domain, const struct weft_exchange_attr *attr,
		      struct weft_transport **transport)
{
	struct exchange *exchange;
	int err;

	weft_list_for_each(exchange, &domain->exchanges, node) {
		if (suits(exchange, attr)) {
			*transport = exchange->transport;
			return 0;
		}
	}
	exchange = weft_calloc(1, sizeof(*exchange));
	if (!exchange)
		return -FI_ENOMEM;
	exchange->key = *attr->key;
	exchange->attr = *attr;
	exchange->attr.key = &exchange->key;
	err = start(exchange, domain);
	if (err) {
		destroy(exchange);
		return err;
	}
	weft_list_add_tail(&domain->exchanges, &exchange->node);
	*transport = exchange->transport;
	return 0;
}

void weft_exchanges_close(struct weft_domain *domain, const struct weft_inbox *inbox)
{
	struct weft_list closing = WEFT_LIST_INIT(closing);
	struct exchange *exchange, *next;

	pthread_mutex_lock(&domain->lock);
	weft_list_for_each_safe(exchange, next, &domain->exchanges, node) {
		if (exchange->attr.inbox == inbox)
			weft_list_move_tail(&closing, &exchange->node);
	}
	pthread_mutex_unlock(&domain->lock);
	while ((exchange = weft_list_pop(&closing, struct exchange, node)))
		destroy(exchange);
}
