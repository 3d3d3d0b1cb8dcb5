#include "link/verbs/slab.h"
#include "qp_life.h"
#include "recv.h"
#include "send.h"
#include "sq.h"

static inline const char *receive_buffer(const struct rc_link *link, uint32_t index)
{
	return link->rx.pin.base + (size_t)index * RC_BUFFER_SIZE;
}

int weft_rc_refill(struct rc_link *link)
{
	struct ibv_recv_wr wrs[RC_POLL_BATCH], *bad;
	struct ibv_sge sges[RC_POLL_BATCH];
	struct rc_link_rx *rx = &link->rx;
	uint32_t count = rx->used_count;

	if (!count)
		return 0;
	rx->used_count = 0;
	for (uint32_t i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){ (uintptr_t)receive_buffer(link, rx->used[i]),
					    RC_BUFFER_SIZE, rx->pin.lkey };
		wrs[i] = (struct ibv_recv_wr){ .wr_id = RC_RECEIVE_ID | rx->used[i],
					       .next = i + 1 < count ? &wrs[i + 1] : NULL,
					       .sg_list = &sges[i],
					       .num_sge = 1 };
	}
	return ibv_post_srq_recv(rx->srq, wrs, &bad) ? -FI_EIO : 0;
}

int weft_rc_recv_open(struct rc_link *link, uint32_t buffers)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = buffers, .max_sge = 1 } };
	struct rc_link_rx *rx = &link->rx;
	int err = weft_slab_open(link->nic, (size_t)buffers * RC_BUFFER_SIZE, &rx->pin);

	if (err)
		return err;
	rx->count = buffers;
	rx->window = (uint32_t)weft_min(weft_max(buffers / 2, 2), RC_WINDOW_MAX);
	rx->srq = ibv_create_srq(link->domain.pd, &attr);
	if (!rx->srq)
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	for (uint32_t i = 0; i < buffers && !err; i++) {
		rx->used[rx->used_count++] = i;
		err = weft_rc_refill(link);
	}
	return err;
}

void weft_rc_recv_close(struct rc_link *link)
{
	if (link->rx.srq)
		ibv_destroy_srq(link->rx.srq);
	weft_slab_close(&link->rx.pin);
}

static inline bool credits_due(const struct rc_conn *conn)
{
	return conn->credits.received - conn->credits.reported >= conn->link->rx.window / 2;
}

void weft_rc_handle_receive(struct rc_link *link, const struct ibv_wc *wc)
{
	uint32_t index = (uint32_t)(wc->wr_id & ~RC_RECEIVE_ID);
	const struct rc_header *header = (const void *)receive_buffer(link, index);
	struct rc_conn *conn = weft_map_get(&link->by_qpn, wc->qp_num);
	struct weft_channel *channel;

	link->rx.used[link->rx.used_count++] = index;
	if (unlikely(!conn))
		return;
	channel = conn->conn.channel;
	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		weft_rc_break(conn, ibv_wc_status_str(wc->status));
		return;
	}
	if (unlikely(wc->byte_len < sizeof(*header) || header->kind > RC_FIN ||
		     header->received - conn->credits.credited >
			     conn->credits.sent - conn->credits.credited)) {
		weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
		return;
	}

	weft_channel_path_ok(channel);
	conn->credits.credited = header->received;
	if (likely(header->kind == RC_DATA)) {
		conn->credits.received++;
		weft_channel_deliver(channel, header + 1, wc->byte_len - sizeof(*header));
		if (credits_due(conn))
			rc_defer(conn);
	} else if (header->kind == RC_FIN) {
		conn->peer_closed = true;
		weft_channel_fail(channel, FI_ECONNRESET, "the peer has closed");
	}
}

/* A stuck queue takes no more descriptors once the pool is low. */
bool weft_rc_return_credits(struct rc_conn *conn)
{
	if (!credits_due(conn))
		return true;
	return (rc_pools_high(conn->link, false) || !rc_awaits_completion(conn)) &&
	       weft_rc_send_control(conn, RC_CREDIT);
}
