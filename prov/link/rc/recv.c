#include <sys/resource.h>
#include "link/verbs/slab.h"
#include "link/rc/setup/conn.h"
#include "credit.h"
#include "link/rc/setup/qp_life.h"
#include "recv.h"

enum {
	/* Beside one for each queue pair. By default the completion queue then stays within 4,096. */
	CAPACITY_BASE = 1408,
	GROWTH_MIN = 64,
	/* The program's regions, and other endpoints, need the rest of the limit. */
	MEMLOCK_SHARE = 8,
	BUFFERS_PER_SLACK = 12,
};

#define GROWTH_POLL_TIME (WEFT_MILLISECOND / 2)
#define GROWTH_RETRY_TIME (10 * WEFT_SECOND)

/* A wr_id has the slab's index in its high half, and the buffer's offset in the low one. */
static inline const struct weft_pin *slab_of(const struct rc_link *link, uint64_t id)
{
	return &link->rx.slabs[id >> 32];
}

static inline const char *buffer_of(const struct rc_link *link, uint64_t id)
{
	return slab_of(link, id)->base + (id & (RC_RECEIVE_ID - 1));
}

static int post(struct rc_link *link, const uint64_t *ids, uint32_t count)
{
	struct ibv_recv_wr wrs[RC_POLL_BATCH], *bad;
	struct ibv_sge sges[RC_POLL_BATCH];

	for (uint32_t i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){ (uintptr_t)buffer_of(link, ids[i]), link->buffer_size,
					    slab_of(link, ids[i])->lkey };
		wrs[i] = (struct ibv_recv_wr){ .wr_id = ids[i],
					       .next = i + 1 < count ? &wrs[i + 1] : NULL,
					       .sg_list = &sges[i],
					       .num_sge = 1 };
	}
	return ibv_post_srq_recv(link->rx.srq, wrs, &bad) ? -FI_EIO : 0;
}

/* The link owns the slab from here on, even after a failure. */
static int add_slab(struct rc_link *link, const struct weft_pin *slab)
{
	struct rc_link_rx *rx = &link->rx;
	uint64_t first = (uint64_t)rx->slab_count << 32 | RC_RECEIVE_ID;

	rx->slabs[rx->slab_count++] = *slab;
	for (uint64_t id = first; id < first + slab->length; id += link->buffer_size) {
		if (post(link, &id, 1))
			return -FI_EIO;
		rx->count++;
	}
	return 0;
}

uint32_t weft_rc_recv_capacity(const struct rc_link *link, uint32_t others)
{
	const struct ibv_device_attr *attr = &link->nic->attr;
	uint64_t most = CAPACITY_BASE + (uint64_t)link->link.set->config.max_qps;
	struct rlimit memlock;

	if (others < 1024)
		return 0;
	if (!getrlimit(RLIMIT_MEMLOCK, &memlock))
		most = weft_min(most, memlock.rlim_cur / MEMLOCK_SHARE / link->buffer_size);
	most = weft_min(most, (uint32_t)attr->max_srq_wr);
	return (uint32_t)weft_min(most, (uint32_t)attr->max_cqe - others);
}

int weft_rc_recv_open(struct rc_link *link, uint32_t buffers, uint32_t capacity)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = capacity, .max_sge = 1 } };
	struct rc_link_rx *rx = &link->rx;
	struct weft_pin slab;
	int err;

	rx->capacity = rx->limit = capacity;
	rx->slack = (uint32_t)weft_min(buffers / BUFFERS_PER_SLACK, RC_POLL_BATCH - 1);
	rx->reassemblies = weft_reassembly_pool(RC_MAX_PAYLOAD);
	rx->srq = ibv_create_srq(link->domain.pd, &attr);
	if (!rx->srq)
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	err = weft_slab_open(link->nic, (size_t)buffers * link->buffer_size, &slab);
	return err ? err : add_slab(link, &slab);
}

void weft_rc_recv_close(struct rc_link *link)
{
	struct rc_link_rx *rx = &link->rx;

	if (rx->growth.size) {
		pthread_join(rx->growth.thread, NULL);
		weft_slab_close(&rx->growth.pin);
	}
	if (rx->srq)
		ibv_destroy_srq(rx->srq);
	while (rx->slab_count)
		weft_slab_close(&rx->slabs[--rx->slab_count]);
	weft_freelist_clear(&rx->reassemblies);
}

static void *register_slab(void *argument)
{
	struct rc_growth *growth = argument;

	growth->error = weft_slab_open(growth->nic, growth->size, &growth->pin);
	atomic_store(&growth->done, true);
	return NULL;
}

static void end_growth(struct rc_link_rx *rx, int err)
{
	rx->growth = (struct rc_growth){ 0 };
	if (rx->slab_count == RC_RECV_SLABS_MAX)
		rx->capacity = rx->limit = rx->count;
	if (!err)
		return;
	rx->limit = rx->count;
	rx->next_growth = weft_now() + GROWTH_RETRY_TIME;
}

static void start_growth(struct rc_link *link)
{
	struct rc_link_rx *rx = &link->rx;
	size_t buffers = weft_min(weft_max(rx->count / 4, GROWTH_MIN), rx->limit - rx->count);

	rx->growth.nic = link->nic;
	rx->growth.size = buffers * link->buffer_size;
	if (weft_thread_start(&rx->growth.thread, register_slab, &rx->growth))
		end_growth(rx, -FI_EAGAIN);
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
	end_growth(rx, rx->growth.error ? rx->growth.error : add_slab(link, &rx->growth.pin));
	weft_stats_add(link->link.set->stats, WEFT_STAT_receives_added, rx->count - former);
}

void weft_rc_recv_grow(struct rc_link *link)
{
	if (link->rx.growth.size)
		collect_growth(link);
	else if (rc_recv_can_grow(&link->rx))
		start_growth(link);
}

void weft_rc_recv_tick(struct rc_link *link)
{
	struct rc_link_rx *rx = &link->rx;
	uint64_t now = weft_now();

	collect_growth(link);
	if (rx->growth.size)
		weft_progress_tick_at(link->link.set, now + GROWTH_POLL_TIME);
	if (now >= rx->next_growth)
		rx->limit = rx->capacity;
}

static WEFT_NOINLINE void refill(struct rc_link *link)
{
	uint32_t count = link->rx.used_count;

	link->rx.used_count = 0;
	if (unlikely(post(link, link->rx.used, count)))
		weft_rc_fail_all(link, "the receive queue has failed");
}

/* This comes before the buffer's credit is given again. */
static inline void recycle(struct rc_link *link, uint64_t id)
{
	link->rx.used[link->rx.used_count++] = id;
	if (link->rx.used_count > link->rx.slack)
		refill(link);
}

static WEFT_COLD void reject(struct rc_conn *conn)
{
	weft_channel_fail(conn->conn.channel, FI_EIO, "the peer sent a bad frame");
}

/* False if it is out of place. */
static bool take_fragment(struct rc_conn *conn, struct rc_header header, const void *bytes,
			  size_t length)
{
	struct weft_freelist *pool = &conn->link->rx.reassemblies;

	if (header.kind == RC_NEXT_FRAGMENT)
		return weft_reassembly_add(&conn->reassembly, pool, conn->conn.channel, bytes,
					   length);
	return weft_reassembly_start(&conn->reassembly, pool, conn->conn.channel, bytes, length,
				     header.value);
}

static bool take_payload(struct rc_conn *conn, struct rc_header header, const void *bytes,
			 size_t length)
{
	switch (header.kind) {
	case RC_DATA:
		if (conn->reassembly)
			return false;
		conn->credits.received++;
		weft_channel_deliver(conn->conn.channel, bytes, length);
		return true;
	case RC_FIRST_FRAGMENT:
	case RC_NEXT_FRAGMENT:
		conn->credits.received++;
		return take_fragment(conn, header, bytes, length);
	case RC_FIN:
		conn->peer_closed = true;
		weft_channel_fail(conn->conn.channel, FI_ECONNRESET, "the peer has closed");
		return true;
	default:
		return header.kind <= RC_CREDIT;
	}
}

/* The credits that it brings count first, so that a reply can use them. */
static WEFT_NOINLINE void handle_any(struct rc_conn *conn, uint64_t id, size_t length)
{
	const struct rc_header *start = (const void *)buffer_of(conn->link, id);
	struct rc_header header = *start;
	bool valid =
		weft_rc_credits_take(conn, header) && take_payload(conn, header, start + 1, length);

	recycle(conn->link, id);
	if (!valid || !weft_rc_credits_account(conn, header))
		reject(conn);
}

static WEFT_COLD void handle_failed(struct rc_link *link, struct rc_conn *conn,
				    const struct ibv_wc *wc)
{
	recycle(link, wc->wr_id);
	if (conn && wc->status != IBV_WC_SUCCESS)
		weft_rc_break(conn, ibv_wc_status_str(wc->status));
	else if (conn)
		reject(conn);
}

void weft_rc_handle_receive(struct rc_link *link, const struct ibv_wc *wc)
{
	const struct rc_header *header = (const void *)buffer_of(link, wc->wr_id);
	struct rc_conn *conn = weft_map_get(&link->by_qpn, wc->qp_num);

	if (unlikely(!conn || wc->status != IBV_WC_SUCCESS || wc->byte_len < sizeof(*header))) {
		handle_failed(link, conn, wc);
		return;
	}
	weft_channel_path_ok(conn->conn.channel);
	if (unlikely(header->flags || header->kind != RC_DATA || conn->reassembly ||
		     !rc_credits_may_take(&conn->credits, header->credits))) {
		handle_any(conn, wc->wr_id, wc->byte_len - sizeof(*header));
		return;
	}
	conn->credits.held += header->credits;
	conn->credits.received++;
	weft_channel_deliver(conn->conn.channel, header + 1, wc->byte_len - sizeof(*header));
	recycle(link, wc->wr_id);
	if (unlikely(!rc_credits_owe_one(&conn->credits)))
		reject(conn);
}
