/* Opening and closing a worker, and the calls on all workers of a domain. */
#include <unistd.h>
#include <weft/base/alloc.h>
#include "proto/atomic/loan.h"
#include "proto/core/ctrl_queue.h"
#include "proto/core/op_pin.h"
#include "proto/msg/disconnect.h"
#include "proto/msg/protocol.h"
#include "proto/rma/protocol.h"
#include "proto/snapshot/publish.h"
#include "proto/stripe/lane.h"
#include "ep.h"
#include "events.h"
#include "linger.h"

static const struct weft_protocol *const protocols[] = { &weft_rma_protocol, &weft_atomic_protocol,
							 &weft_msg_protocol, &weft_stripe_protocol,
							 NULL };

static void trim_later(struct weft_trimmer *trimmer)
{
	weft_progress_slow_tick_later(&weft_container(trimmer, struct weft_worker, trimmer)->links);
}

/* Allocates nothing. */
static void init(struct weft_worker *worker, struct weft_mem_domain *md)
{
	const struct weft_protocol *protocol;

	*worker = (struct weft_worker){ .md = md, .protocols = protocols };
	weft_pool_init(&worker->ops, sizeof(struct weft_op), offsetof(struct weft_op, id));
	weft_pool_init(&worker->inject_copies, (size_t)2 * WEFT_INJECT_MAX, WEFT_POOL_NO_INDEX);
	weft_ctrl_pool_init(&worker->ctrl);
	weft_pool_init(&worker->peers, sizeof(struct weft_peer), WEFT_POOL_NO_INDEX);
	weft_pool_init(&worker->active_pool, sizeof(struct weft_peer_active), WEFT_POOL_NO_INDEX);
	worker->trimmer =
		(struct weft_trimmer){ WEFT_LIST_INIT(worker->trimmer.trims), trim_later };
	weft_pool_set_trimmer(&worker->ops, &worker->trimmer);
	weft_pool_set_trimmer(&worker->inject_copies, &worker->trimmer);
	weft_pool_set_trimmer(&worker->ctrl, &worker->trimmer);
	weft_pool_set_trimmer(&worker->peers, &worker->trimmer);
	weft_pool_set_trimmer(&worker->active_pool, &worker->trimmer);
	weft_list_init(&worker->active_peers);
	weft_list_init(&worker->backlog);
	weft_list_init(&worker->stalled);
	weft_list_init(&worker->pin_requests);
	weft_for_each_protocol(protocol, worker, init)
		protocol->init(worker);
}

static void fini(struct weft_worker *worker)
{
	const struct weft_protocol *protocol;

	weft_for_each_protocol(protocol, worker, fini)
		protocol->fini(worker);
	weft_pins_refuse(worker);
	weft_pool_fini(&worker->ops);
	weft_pool_fini(&worker->inject_copies);
	weft_pool_fini(&worker->ctrl);
	weft_pool_fini(&worker->peers);
	weft_pool_fini(&worker->active_pool);
	weft_map_clear(&worker->av_cache.peers_by_dest);
	weft_map_clear(&worker->av_cache.senders);
	weft_map_clear(&worker->ops_by_context);
	weft_map_clear(&worker->gaps.entries);
}

int weft_worker_open(struct weft_mem_domain *md, const struct weft_worker_attr *attr,
		     struct weft_worker **opened)
{
	struct weft_worker *worker = weft_alloc_lines(sizeof(*worker));
	struct weft_link_set_attr links_attr = { .events = attr->events ?: &weft_worker_events,
						 .rails = &md->rails,
						 .links = md->links,
						 .single_copy = md->single_copy,
						 .timeout = md->timeout,
						 .max_qps = md->max_qps,
						 .background = attr->background };
	int err;

	if (!worker)
		return -FI_ENOMEM;
	init(worker, md);
	weft_ep_state_init(&worker->ep, worker, &attr->ep);
	err = weft_rxq_open(&worker->own_rxq);
	if (err)
		goto free_worker;
	links_attr.stats = &worker->stats;
	links_attr.lock = worker->own_rxq->lock;
	weft_rxq_join(worker->own_rxq, &worker->ep);
	err = weft_link_set_open(&worker->links, &links_attr);
	if (err)
		goto close_rxq;
	*opened = worker;
	return 0;

close_rxq:
	weft_rxq_close(worker->own_rxq);
free_worker:
	free(worker);
	return err;
}

int weft_worker_start(struct weft_worker *worker, struct weft_listener *listener,
		      unsigned int ctx_index, struct weft_av_table *av)
{
	struct weft_mem_domain *md = worker->md;
	int err;

	worker->av = av;
	pthread_mutex_lock(&md->mutex);
	err = weft_map_put(&md->started, (uintptr_t)worker, worker) ?:
		      weft_cm_start(&worker->links, listener, ctx_index);
	if (err) {
		weft_map_remove(&md->started, (uintptr_t)worker);
	} else {
		pthread_mutex_lock(&md->list_lock);
		weft_list_add_tail(&md->workers, &worker->node);
		weft_snapshot_worker_started(worker);
		pthread_mutex_unlock(&md->list_lock);
	}
	pthread_mutex_unlock(&md->mutex);
	if (!err)
		weft_linger_register(worker);
	return err;
}

void weft_worker_set_tclass(struct weft_worker *worker, uint32_t tclass)
{
	weft_owner_enter(worker->links.lock);
	worker->links.tclass = tclass;
	weft_owner_exit(worker->links.lock);
}

void weft_worker_permit_shared_memory(struct weft_worker *worker, bool permitted)
{
	unsigned int bit = worker->md->links & WEFT_LINK_BIT(WEFT_LINK_SHM);

	weft_owner_enter(worker->links.lock);
	weft_link_set_permit(&worker->links, bit, permitted);
	weft_owner_exit(worker->links.lock);
}

struct weft_ep_state *weft_worker_ep_state(struct weft_worker *worker)
{
	return &worker->ep;
}

/* A match may concern any of a receive queue's workers, so they all take its lock for their own. */
void weft_worker_share_rxq(struct weft_worker *worker, struct weft_rxq *rxq)
{
	weft_owner_enter(rxq->lock);
	weft_rxq_leave(&worker->ep);
	weft_rxq_join(rxq, &worker->ep);
	weft_link_set_use_lock(&worker->links, rxq->lock);
	weft_owner_exit(rxq->lock);
}

void weft_worker_close(struct weft_worker *worker)
{
	struct weft_mem_domain *md = worker->md;
	bool started = weft_link_set_is_started(&worker->links);

	weft_linger_close(worker);
	weft_link_set_close(&worker->links);
	weft_ep_bind_cq(&worker->ep, WEFT_RX, NULL, false);
	if (started) {
		pthread_mutex_lock(&md->mutex);
		weft_map_remove(&md->started, (uintptr_t)worker);
		pthread_mutex_lock(&md->list_lock);
		weft_list_remove(&worker->node);
		weft_stats_merge(&md->stats, &worker->stats);
		weft_snapshot_worker_closed(worker);
		pthread_mutex_unlock(&md->list_lock);
		pthread_mutex_unlock(&md->mutex);
	}

	weft_rxq_close(worker->own_rxq);
	fini(worker);
	free(worker);
}

int weft_worker_attach(struct weft_worker *worker, struct weft_wait *wait)
{
	return weft_wait_attach(wait, &worker->links, weft_progress_fd(&worker->links));
}

void weft_worker_detach(struct weft_worker *worker, struct weft_wait *wait)
{
	weft_wait_detach(wait, &worker->links);
}

void weft_md_stats(struct weft_mem_domain *md, struct weft_stats *stats)
{
	/* At a fork, a thread of weft's may have had the lock, to read. */
	bool locks = md->pid == getpid();
	struct weft_worker *worker;

	*stats = (struct weft_stats){ 0 };
	if (locks)
		pthread_mutex_lock(&md->list_lock);
	weft_stats_merge(stats, &md->stats);
	weft_list_for_each(worker, &md->workers, node)
		weft_stats_merge(stats, &worker->stats);
	if (locks)
		pthread_mutex_unlock(&md->list_lock);
}

void weft_md_forget_name(struct weft_mem_domain *md, const struct weft_av_table *av,
			 const struct weft_name *name)
{
	struct weft_worker *worker;

	pthread_mutex_lock(&md->mutex);
	weft_list_for_each(worker, &md->workers, node) {
		if (worker->av != av)
			continue;
		weft_outsider_enter(worker->links.lock);
		if (!worker->links.closing)
			weft_disconnect_name(worker, name);
		weft_outsider_exit(worker->links.lock);
	}
	pthread_mutex_unlock(&md->mutex);
}
