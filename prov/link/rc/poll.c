/* Completions, and the chores that end a pass. */
#include <weft/base/iov.h>
#include "rc.h"

/* An offload that nobody waits for gets a signal of its own within this many passes. */
enum {
	FORCE_SIGNAL_PASSES = 1024
};

static inline char *receive_buffer(const struct rc_link *link, uint32_t index)
{
	return link->receive_buffers + (size_t)index * RC_BUFFER_SIZE;
}

int weft_rc_post_receives(struct rc_link *link, const uint32_t *indices, size_t count)
{
	struct ibv_recv_wr wrs[RC_POLL_BATCH], *bad;
	struct ibv_sge sges[RC_POLL_BATCH];

	for (size_t i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){ weft_pin_iova(&link->pin,
							  receive_buffer(link, indices[i])),
					    RC_BUFFER_SIZE, link->pin.lkey };
		wrs[i] = (struct ibv_recv_wr){ .wr_id = RC_RECEIVE_ID | indices[i],
					       .next = i + 1 < count ? &wrs[i + 1] : NULL,
					       .sg_list = &sges[i],
					       .num_sge = 1 };
	}
	return ibv_post_srq_recv(link->srq, wrs, &bad) ? -FI_EIO : 0;
}

/* The work is the first. */
static inline struct rc_desc *dequeue(struct rc_conn *conn, struct rc_desc *desc)
{
	conn->posted.first = desc->next;
	conn->in_flight--;
	if (desc->kind == RC_DESC_READ)
		conn->reads--;
	desc->conn = NULL;
	return desc;
}

static inline void report(struct rc_conn *conn, struct rc_desc *desc, enum weft_offload_status fate)
{
	struct rc_link *link = conn->link;
	void *cookie = desc->cookie;

	rc_desc_put(link, desc);
	if (cookie)
		weft_channel_offload_done(conn->conn.channel, cookie, fate);
}

/* Soft-RoCE can report success for an answer that was lost. */
static inline bool lacks_answer(const struct rc_desc *desc)
{
	const void *place = desc->destination ? rc_canary_place(desc) : NULL;

	return place && !memcmp(place, &desc->canary, sizeof(desc->canary));
}

WEFT_INLINE void retire_done(struct rc_conn *conn)
{
	struct rc_desc *desc = dequeue(conn, conn->posted.first);

	if (unlikely(lacks_answer(desc))) {
		report(conn, desc,
		       desc->kind == RC_DESC_READ ? WEFT_OFFLOAD_NOT_DONE : WEFT_OFFLOAD_UNKNOWN);
		return;
	}
	if (desc->destination)
		weft_copy(desc->destination, desc->data, desc->length);
	report(conn, desc, WEFT_OFFLOAD_DONE);
}

/* An event may post, and reuse a record, so this looks before each one. */
static WEFT_NOINLINE void retire_before(struct rc_conn *conn, const struct rc_desc *desc)
{
	struct rc_desc *first;

	while ((first = conn->posted.first) != desc) {
		if (first->kind == RC_DESC_MESSAGE)
			rc_desc_put(conn->link, dequeue(conn, first));
		else
			retire_done(conn);
	}
}

void weft_rc_retire_failed(struct rc_conn *conn)
{
	struct rc_desc *desc = dequeue(conn, conn->posted.first);

	conn->drain.refused |= weft_rc_has_resume_psn(conn, desc);
	if (desc->kind == RC_DESC_MESSAGE)
		weft_rc_save_msg(conn, desc);
	if (desc->kind == RC_DESC_MARKER)
		conn->drain.marker_back = true;
	/* A responder works in order and stops at a refusal, so it has not seen what follows. */
	report(conn, desc,
	       conn->drain.refused || desc->kind == RC_DESC_READ ? WEFT_OFFLOAD_NOT_DONE :
								   WEFT_OFFLOAD_UNKNOWN);
}

/* Unsignalled requests fail aloud, so those before the first failure have succeeded. */
static WEFT_COLD void send_failed(struct rc_conn *conn, struct rc_desc *desc,
				  enum ibv_wc_status status)
{
	if (!conn->drain.failure_seen) {
		conn->drain.failure_seen = true;
		weft_rc_break(conn, ibv_wc_status_str(status));
		retire_before(conn, desc);
		conn->drain.refused = status == IBV_WC_REM_ACCESS_ERR;
		if (conn->drain.refused) {
			weft_count(conn->link->link.set->stats, nic_refusals);
			/* The refusal crossed the path, so the path works. */
			weft_channel_path_ok(conn->conn.channel);
		}
	}
	while (desc->conn)
		weft_rc_retire_failed(conn);
}

static WEFT_NOINLINE void any_sent(struct rc_conn *conn, struct rc_desc *desc,
				   enum ibv_wc_status status)
{
	if (unlikely(status != IBV_WC_SUCCESS || desc->kind == RC_DESC_MARKER)) {
		send_failed(conn, desc, status);
		return;
	}
	if (unlikely(conn->state == RC_JOINED)) {
		retire_done(conn);
		weft_rc_note_passage(conn);
		return;
	}
	weft_channel_path_ok(conn->conn.channel);
	if (conn->posted.first != desc)
		retire_before(conn, desc);
	retire_done(conn);
}

/* The first in the queue is a write or an atomic that has succeeded. An answer is one word. */
WEFT_INLINE void modified(struct rc_conn *conn, struct rc_desc *desc)
{
	enum weft_offload_status fate = WEFT_OFFLOAD_DONE;
	uint64_t answer;

	dequeue(conn, desc);
	weft_channel_path_ok(conn->conn.channel);
	if (desc->destination) {
		memcpy(&answer, desc->small, sizeof(answer));
		if (likely(answer != desc->canary))
			memcpy(desc->destination, &answer, sizeof(answer));
		else
			fate = WEFT_OFFLOAD_UNKNOWN;
	}
	report(conn, desc, fate);
}

WEFT_INLINE void sent(struct rc_link *link, const struct ibv_wc *wc)
{
	struct rc_desc *desc = &link->descs[(uint32_t)wc->wr_id];
	struct rc_conn *conn = desc->conn;

	/* Some devices keep the completions of a queue pair that was destroyed. */
	if (unlikely(!conn || desc->id != wc->wr_id))
		return;
	if (likely(wc->status == IBV_WC_SUCCESS && desc->kind == RC_DESC_MODIFY &&
		   conn->posted.first == desc))
		modified(conn, desc);
	else
		any_sent(conn, desc, wc->status);
}

static inline bool credits_due(const struct rc_conn *conn)
{
	return conn->received - conn->reported >= conn->link->window / 2;
}

static WEFT_NOINLINE void received(struct rc_link *link, const struct ibv_wc *wc, uint32_t index)
{
	const struct rc_header *header = (const void *)receive_buffer(link, index);
	struct rc_conn *conn = weft_map_get(&link->by_qpn, wc->qp_num);
	struct weft_channel *channel;

	if (unlikely(!conn))
		return;
	channel = conn->conn.channel;
	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		weft_rc_break(conn, ibv_wc_status_str(wc->status));
		return;
	}
	if (unlikely(wc->byte_len < sizeof(*header) || header->kind > RC_FIN ||
		     header->received - conn->credited > conn->sent - conn->credited)) {
		weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
		return;
	}

	weft_channel_path_ok(channel);
	conn->credited = header->received;
	if (likely(header->kind == RC_DATA)) {
		conn->received++;
		weft_channel_deliver(channel, header + 1, wc->byte_len - sizeof(*header));
		if (credits_due(conn))
			rc_defer(conn);
	} else if (header->kind == RC_FIN) {
		conn->peer_closed = true;
		weft_channel_fail(channel, FI_ECONNRESET, "the peer has closed");
	}
}

static WEFT_NOINLINE void take_batch(struct rc_link *link, const struct ibv_wc *wcs, int count)
{
	uint32_t used[RC_POLL_BATCH];
	size_t used_count = 0;

	for (int i = 0; i < count; i++) {
		if (wcs[i].wr_id & RC_RECEIVE_ID) {
			used[used_count] = (uint32_t)(wcs[i].wr_id & ~RC_RECEIVE_ID);
			received(link, &wcs[i], used[used_count++]);
		} else {
			sent(link, &wcs[i]);
		}
	}
	if (used_count && unlikely(weft_rc_post_receives(link, used, used_count)))
		weft_rc_fail_all(link, "the receive queue has failed");
}

/* Returns how many completions it took. */
WEFT_INLINE unsigned int poll_batch(struct rc_link *link)
{
	struct ibv_wc wcs[RC_POLL_BATCH];
	int count = ibv_poll_cq(link->cq.cq, RC_POLL_BATCH, wcs);

	if (count == 1 && !(wcs->wr_id & RC_RECEIVE_ID)) {
		sent(link, wcs);
		return 1;
	}
	if (count > 0) {
		take_batch(link, wcs, count);
		return (unsigned int)count;
	}
	if (unlikely(count))
		weft_rc_fail_all(link, "the completion queue has failed");
	return 0;
}

/* A stuck queue takes no more of the records once they are scarce. */
static bool return_credits(struct rc_conn *conn)
{
	return (rc_pools_high(conn->link, false) || !rc_awaits_completion(conn)) &&
	       weft_rc_send_control(conn, RC_CREDIT);
}

/* Returns whether a chore is left for later. */
static bool do_deferred(struct rc_conn *conn, bool settle)
{
	if (conn->state != RC_STARTED)
		return conn->state == RC_DRAINING;
	if (credits_due(conn) && !return_credits(conn))
		return true;
	if (settle && conn->state == RC_STARTED)
		weft_rc_settle(&conn->conn);
	return conn->needs_signal || conn->unacked || conn->rxe.waiter ||
	       conn->state == RC_DRAINING;
}

static unsigned int run_deferred(struct rc_link *link, bool settle)
{
	struct rc_conn *conn, *next;
	unsigned int count = 0;

	weft_list_for_each_safe(conn, next, &link->deferred, deferred_node) {
		if (unlikely(conn->state == RC_DRAINING))
			count += weft_rc_drain(conn, link->was_empty);
		else if (unlikely(conn->rxe.waiter))
			count += weft_rc_rxe_end_wait(conn);
		if (!do_deferred(conn, settle))
			weft_list_remove(&conn->deferred_node);
	}
	return count;
}

unsigned int weft_rc_progress(struct weft_link *base)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);
	unsigned int count = poll_batch(link);

	link->was_empty = count < RC_POLL_BATCH;
	/* A farewell that is still in the queue explains the failure, and spares a call. */
	if (unlikely(load_relaxed(&link->has_events)) && link->was_empty)
		weft_rc_take_events(link);
	/* Before newer messages to other peers take what this pass has freed. */
	if (unlikely(link->replaying))
		weft_rc_replay_all(link);
	return count;
}

static WEFT_NOINLINE unsigned int end_pass(struct rc_link *link)
{
	unsigned int count = 0;

	if (!weft_list_empty(&link->deferred))
		count = run_deferred(link, ++link->passes % FORCE_SIGNAL_PASSES == 0);
	return count + weft_rc_push(&link->link);
}

unsigned int weft_rc_flush(struct weft_link *base)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);

	if (!weft_list_empty(&link->deferred) || link->batch.count)
		return end_pass(link);
	base->set->flushing &= ~WEFT_LINK_BIT(WEFT_LINK_RC);
	return 0;
}

void weft_rc_arm(struct weft_link *base, bool urgent_only)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);

	/* The next pass settles, and so a sleeper waits for no unsignalled request. */
	if (!urgent_only)
		link->passes = FORCE_SIGNAL_PASSES - 1;
	weft_verbs_cq_arm(&link->cq, urgent_only);
}
