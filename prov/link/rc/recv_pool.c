#include <weft/base/alloc.h>
#include "link/verbs/slab.h"
#include "recv_pool.h"

enum {
	GROWTH_MIN = 64,
	BUFFERS_PER_SLACK = 12,
	/* A NIC's queues are pinned too, so a link that has had to start small gets short ones. */
	SMALL_START = 48,
	SMALL_GROWTH_MAX = 32,
	/* The program's regions, other links and other endpoints need the rest of the memlock limit. */
	MEMLOCK_SHARE_WINDOWS = 8,
	MEMLOCK_SHARE_PEERS = 4,
};

#define GROWTH_POLL_TIME (WEFT_MILLISECOND / 2)
#define GROWTH_RETRY_TIME (10 * WEFT_SECOND)

int weft_rc_recv_post(struct rc_link *link, struct ibv_qp *qp, const uint64_t *ids, uint32_t count)
{
	struct ibv_recv_wr wrs[RC_POLL_BATCH], *bad;
	struct ibv_sge sges[RC_POLL_BATCH];

	for (uint32_t i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){ (uintptr_t)rc_recv_buffer(link, ids[i]),
					    link->buffer_size, rc_recv_slab(link, ids[i])->lkey };
		wrs[i] = (struct ibv_recv_wr){
			.wr_id = ids[i], .next = &wrs[i + 1], .sg_list = &sges[i], .num_sge = 1
		};
	}
	wrs[count - 1].next = NULL;
	return (qp ? ibv_post_recv(qp, wrs, &bad) : ibv_post_srq_recv(link->rx.srq, wrs, &bad)) ?
		       -FI_EIO :
		       0;
}

/* The link owns the slab from here on, even after a failure. */
static int add_slab(struct rc_link *link, const struct weft_pin *slab)
{
	struct rc_link_rx *rx = &link->rx;
	uint64_t first = (uint64_t)rx->slab_count << RC_RECV_SLAB_SHIFT | RC_RECEIVE_ID;

	rx->slabs[rx->slab_count++] = *slab;
	for (size_t offset = 0; offset < slab->length; offset += link->buffer_size) {
		uint64_t id = first | (uint64_t)rx->count << RC_RECV_NUMBER_SHIFT | offset;

		if (!rx->srq)
			rc_recv_push(rx, &rx->free, id);
		else if (weft_rc_recv_post(link, NULL, &id, 1))
			return -FI_EIO;
		rx->count++;
	}
	return 0;
}

uint32_t weft_rc_recv_capacity(const struct rc_link *link, uint32_t others)
{
	uint64_t most = RC_EXTRA_BASE + RC_FLOOR * (uint64_t)link->link.set->config.max_qps;

	most = weft_min(most, weft_memlock_limit() / link->buffer_size);
	if (link->buffer_count <= SMALL_START)
		most = weft_min(most, link->buffer_count * SMALL_GROWTH_MAX);
	most = weft_min(most, rc_recv_most(link->nic));
	return (uint32_t)weft_min(most, (uint32_t)link->nic->attr.max_cqe - others);
}

static void set_limits(struct rc_link *link, uint32_t first, uint32_t capacity)
{
	uint64_t memlock = weft_memlock_limit(), lockable = memlock / link->buffer_size, peers;
	struct rc_link_rx *rx = &link->rx;

	rx->capacity = rx->limit = capacity;
	rx->slack = rx->srq ? (uint32_t)weft_min(first / BUFFERS_PER_SLACK, RC_POLL_BATCH - 1) : 0;
	rx->keeps_answers = !rx->srq || memlock != WEFT_NO_MEMLOCK_LIMIT;
	rx->extra_max = (uint32_t)weft_min(
		weft_max(lockable / MEMLOCK_SHARE_WINDOWS, first) - first / 2, capacity);
	peers = weft_max(lockable / MEMLOCK_SHARE_PEERS, first - rx->slack) / RC_FLOOR;
	rx->peers_max = (uint32_t)weft_min(peers, (capacity - rx->slack) / RC_FLOOR);
	rx->peers_by_memlock = peers == rx->peers_max;
}

static int open_queue(struct rc_link *link, uint32_t capacity)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = capacity, .max_sge = 1 } };
	struct rc_link_rx *rx = &link->rx;

	if (!weft_nic_has_srq(link->nic)) {
		rx->next = weft_malloc(capacity * sizeof(*rx->next));
		return rx->next ? 0 : -FI_ENOMEM;
	}
	rx->srq = ibv_create_srq(link->domain.pd, &attr);
	return rx->srq ? 0 : weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
}

int weft_rc_recv_open(struct rc_link *link, uint32_t buffers, uint32_t capacity)
{
	struct weft_pin slab;
	int err = open_queue(link, capacity);

	if (err)
		return err;
	link->rx.reassemblies = weft_reassembly_pool(RC_MAX_PAYLOAD);
	set_limits(link, buffers, capacity);
	err = weft_slab_open(link->nic, (size_t)buffers * link->buffer_size, &slab);
	return err ? err : add_slab(link, &slab);
}

void weft_rc_recv_close(struct rc_link *link)
{
	struct rc_link_rx *rx = &link->rx;

	if (rx->growth.buffers) {
		pthread_join(rx->growth.thread, NULL);
		weft_slab_close(&rx->growth.pin);
	}
	if (rx->srq)
		ibv_destroy_srq(rx->srq);
	while (rx->slab_count)
		weft_slab_close(&rx->slabs[--rx->slab_count]);
	free(rx->next);
	weft_freelist_clear(&rx->reassemblies);
}

/* What is left of the memlock limit may still hold a smaller one. */
static void *register_slab(void *argument)
{
	struct rc_link *link = argument;
	struct rc_growth *growth = &link->rx.growth;
	size_t buffers = growth->buffers;

	do
		growth->error =
			weft_slab_open(link->nic, buffers * link->buffer_size, &growth->pin);
	while (growth->error == -FI_ENOMEM && (buffers /= 2) >= RC_FLOOR);
	atomic_store(&growth->done, true);
	return NULL;
}

static void end_growth(struct rc_link *link, int err)
{
	struct rc_link_rx *rx = &link->rx;

	rx->growth = (struct rc_growth){ 0 };
	if (rx->slab_count == RC_RECV_SLABS_MAX)
		rx->capacity = rx->limit = rx->count;
	if (!err)
		return;
	rx->limit = rx->count;
	rx->next_growth = weft_now() + GROWTH_RETRY_TIME;
	weft_progress_tick_at(link->link.set, rx->next_growth);
}

static void start_growth(struct rc_link *link)
{
	struct rc_link_rx *rx = &link->rx;
	size_t step = weft_max(rx->count / 8, weft_min(rx->count, GROWTH_MIN));

	/* An offset must stay below RC_RECEIVE_ID. */
	step = weft_min(step, RC_RECEIVE_ID / link->buffer_size);
	rx->growth.buffers = weft_min(step, rx->limit - rx->count);
	if (weft_thread_start(&rx->growth.thread, register_slab, link))
		end_growth(link, -FI_EAGAIN);
	else
		weft_progress_tick_at(link->link.set, weft_now() + GROWTH_POLL_TIME);
}

static void collect_growth(struct rc_link *link)
{
	struct rc_link_rx *rx = &link->rx;
	uint32_t former = rx->count;

	if (!atomic_load(&rx->growth.done))
		return;
	pthread_join(rx->growth.thread, NULL);
	end_growth(link, rx->growth.error ? rx->growth.error : add_slab(link, &rx->growth.pin));
	weft_stats_add(link->link.set->stats, WEFT_STAT_receives_added, rx->count - former);
}

void weft_rc_recv_grow(struct rc_link *link)
{
	if (link->rx.growth.buffers)
		collect_growth(link);
	else if (rc_recv_can_grow(&link->rx))
		start_growth(link);
}

void weft_rc_recv_tick(struct rc_link *link)
{
	struct rc_link_rx *rx = &link->rx;
	uint64_t now = weft_now();

	collect_growth(link);
	if (rx->growth.buffers)
		weft_progress_tick_at(link->link.set, now + GROWTH_POLL_TIME);
	if (now >= rx->next_growth)
		rx->limit = rx->capacity;
	else
		weft_progress_tick_at(link->link.set, rx->next_growth);
}
