/* Opening, driving and closing a worker. */
#include <weft/base/alloc.h>
#include "proto/rma/rkey_export.h"
#include "linger.h"
#include "proto/msg/rxq.h"
#include "proto/core/ctrl_queue.h"

int weft_worker_open(struct weft_mem_domain *md, const struct weft_worker_attr *attr,
		     struct weft_worker **opened)
{
	struct weft_worker *worker = weft_alloc_lines(sizeof(*worker));
	struct weft_link_set_attr links_attr = { .events = &weft_peer_events,
						 .nic = md->nic,
						 .links = md->links,
						 .single_copy = md->single_copy,
						 .timeout = md->timeout,
						 .max_qps = md->max_qps,
						 .background = attr->background };
	int err;

	if (!worker)
		return -FI_ENOMEM;
	*worker = (struct weft_worker){ .md = md, .budget = md->unexpected_limit };
	weft_ep_state_init(&worker->ep, worker, &attr->ep);
	weft_pool_init(&worker->ops, sizeof(struct weft_op), offsetof(struct weft_op, id));
	weft_pool_init(&worker->copies, (size_t)2 * WEFT_INJECT_MAX, WEFT_POOL_NO_INDEX);
	weft_ctrl_pool_init(&worker->ctrl);
	weft_pool_init(&worker->peers, sizeof(struct weft_peer), WEFT_POOL_NO_INDEX);
	weft_pool_init(&worker->active_pool, sizeof(struct weft_peer_active), WEFT_POOL_NO_INDEX);
	weft_exports_init(worker);
	weft_list_init(&worker->queries);
	weft_list_init(&worker->node_active);
	weft_list_init(&worker->backlog);
	weft_list_init(&worker->holders);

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
	err = weft_cm_start(&worker->links, listener, ctx_index);
	if (!err)
		weft_list_add_tail(&md->workers, &worker->node);
	pthread_mutex_unlock(&md->mutex);
	if (!err)
		weft_linger_enrol(worker);
	return err;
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
	worker->links.lock = rxq->lock;
	weft_owner_exit(rxq->lock);
}

void weft_drive_while(struct weft_worker *worker, bool (*condition)(struct weft_worker *worker),
		      uint64_t time)
{
	uint64_t deadline = weft_now() + time;
	unsigned int rounds = 0;

	while (condition(worker) && weft_now() < deadline) {
		if (!weft_progress_poll_locked(&worker->links))
			weft_back_off(&rounds);
	}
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
		weft_list_remove(&worker->node);
		weft_stats_merge(&md->stats, &worker->stats);
		pthread_mutex_unlock(&md->mutex);
	}

	weft_rxq_close(worker->own_rxq);
	weft_pool_fini(&worker->ops);
	weft_pool_fini(&worker->copies);
	weft_pool_fini(&worker->ctrl);
	weft_pool_fini(&worker->peers);
	weft_pool_fini(&worker->active_pool);
	weft_pool_fini(&worker->export_pool);
	weft_map_clear(&worker->exports);
	weft_map_clear(&worker->peers_by_dest);
	weft_map_clear(&worker->senders);
	weft_map_clear(&worker->regions);
	weft_map_clear(&worker->departed);
	weft_map_clear(&worker->in_review);
	weft_map_clear(&worker->gaps);
	free(worker->results);
	free(worker);
}

void weft_worker_progress(struct weft_worker *worker)
{
	weft_progress_poll(&worker->links);
}

int weft_worker_arm(struct weft_worker *worker)
{
	return weft_progress_arm(&worker->links) ? 0 : -FI_EAGAIN;
}

int weft_worker_fd(const struct weft_worker *worker)
{
	return weft_progress_fd(&worker->links);
}
