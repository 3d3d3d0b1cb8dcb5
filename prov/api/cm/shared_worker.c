#include <weft/base/alloc.h>
#include "api/core/resource.h"
#include "shared_worker.h"

struct shared_worker {
	struct weft_list node;
	struct weft_shared_worker_attr attr;
	struct weft_secret key;
	struct weft_listener *listener;
	struct weft_worker *worker;
};

static bool suits(const struct shared_worker *shared, const struct weft_shared_worker_attr *attr)
{
	return weft_name_has_ip(&shared->attr.address, &attr->address) &&
	       shared->attr.rxq == attr->rxq && shared->attr.shared_memory == attr->shared_memory &&
	       shared->attr.unconfined == attr->unconfined && shared->attr.tclass == attr->tclass &&
	       weft_secret_equals(&shared->key, attr->key);
}

static void destroy(struct shared_worker *shared)
{
	if (shared->worker)
		weft_worker_close(shared->worker);
	if (shared->listener)
		weft_listener_close(shared->listener);
	explicit_bzero(&shared->key, sizeof(shared->key));
	free(shared);
}

/* Its name is opaque, so only peers that have connected before can reach it. */
static int start(struct shared_worker *shared, struct weft_domain *domain)
{
	struct weft_listener_attr attr = weft_listener_attr_for(
		&domain->resource, FI_FORMAT_UNSPEC, &shared->attr.address, &shared->key);
	int err;

	attr.bind.port = 0;
	attr.unconfined = shared->attr.unconfined;
	attr.ctx_count = 1;
	err = weft_listener_open(&attr, &shared->listener);
	if (!err)
		err = weft_worker_open_shared(domain->md, shared->attr.rxq, &shared->worker);
	if (err)
		return err;
	weft_worker_set_tclass(shared->worker, shared->attr.tclass);
	weft_worker_permit_shared_memory(shared->worker, shared->attr.shared_memory);
	return weft_worker_start(shared->worker, shared->listener, 0, NULL);
}

int weft_shared_worker_get(struct weft_domain *domain, const struct weft_shared_worker_attr *attr,
			   struct weft_worker **worker)
{
	struct shared_worker *shared;
	int err;

	weft_list_for_each(shared, &domain->shared_workers, node) {
		if (suits(shared, attr)) {
			*worker = shared->worker;
			return 0;
		}
	}
	shared = weft_calloc(1, sizeof(*shared));
	if (!shared)
		return -FI_ENOMEM;
	shared->key = *attr->key;
	shared->attr = *attr;
	shared->attr.key = &shared->key;
	err = start(shared, domain);
	if (err) {
		destroy(shared);
		return err;
	}
	weft_list_add_tail(&domain->shared_workers, &shared->node);
	*worker = shared->worker;
	return 0;
}

void weft_shared_workers_close(struct weft_domain *domain, const struct weft_rxq *rxq)
{
	struct weft_list closing = WEFT_LIST_INIT(closing);
	struct shared_worker *shared, *next;

	pthread_mutex_lock(&domain->lock);
	weft_list_for_each_safe(shared, next, &domain->shared_workers, node) {
		if (shared->attr.rxq == rxq)
			weft_list_move_tail(&closing, &shared->node);
	}
	pthread_mutex_unlock(&domain->lock);
	while ((shared = weft_list_pop(&closing, struct shared_worker, node)))
		destroy(shared);
}
