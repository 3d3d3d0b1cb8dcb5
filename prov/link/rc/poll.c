/* Completions, and the chores that end a pass. */
#include <weft/base/iov.h>
#include "rc.h"

/* An offload that nobody waits for gets a signal of its own within this many passes. */
enum {
	SETTLE_PASSES = 1024
};

static inline char *receive_buffer(const struct rc_link *link, uint32_t index)
{
	return link->receive_buffers + (size_t)index * RC_BUFFER_SIZE;
}

int weft_rc_post_receives(struct rc_link *link, const uint32_t *indices, size_t count)
{
	struct ibv_recv_wr requests[RC_POLL_BATCH], *bad;
	struct ibv_sge pieces[RC_POLL_BATCH];

	for (size_t i = 0; i < count; i++) {
		pieces[i] = (struct ibv_sge){ weft_pin_iova(&link->pin,
							    receive_buffer(link, indices[i])),
					      RC_BUFFER_SIZE, link->pin.lkey };
		requests[i] = (struct ibv_recv_wr){ .wr_id = RC_RECEIVE_ID | indices[i],
						    .next = i + 1 < count ? &requests[i + 1] : NULL,
						    .sg_list = &pieces[i],
						    .num_sge = 1 };
	}
	return ibv_post_srq_recv(link->srq, requests, &bad) ? -FI_EIO : 0;
}

/* The work is the first. */
static inline struct rc_work *dequeue(struct rc_conn *conn, struct rc_work *work)
{
	conn->posted.first = work->next;
	conn->in_flight--;
	if (work->kind == RC_WORK_READ)
		conn->reads--;
	work->conn = NULL;
	return work;
}

static inline void report(struct rc_conn *conn, struct rc_work *work, enum weft_fate fate)
{
	struct rc_link *link = conn->link;
	void *cookie = work->cookie;

	rc_work_put(link, work);
	if (cookie)
		link->link.hub->events->offloaded(conn->conn.channel, cookie, fate);
}

/* Soft-RoCE can report success for an answer that was lost. */
static inline bool lacks_answer(const struct rc_work *work)
{
	const void *place = work->destination ? rc_canary_place(work) : NULL;

	return place && !memcmp(place, &work->canary, sizeof(work->canary));
}

WEFT_INLINE void retire_done(struct rc_conn *conn)
{
	struct rc_work *work = dequeue(conn, conn->posted.first);

	if (unlikely(lacks_answer(work))) {
		report(conn, work, work->kind == RC_WORK_READ ? WEFT_NOT_DONE : WEFT_UNKNOWN);
		return;
	}
	if (work->destination)
		weft_copy(work->destination, work->data, work->length);
	report(conn, work, WEFT_DONE);
}

/* An event may post, and reuse a record, so this looks before each one. */
static WEFT_NOINLINE void retire_before(struct rc_conn *conn, const struct rc_work *work)
{
	struct rc_work *first;

	while ((first = conn->posted.first) != work) {
		if (first->kind == RC_WORK_MESSAGE)
			rc_work_put(conn->link, dequeue(conn, first));
		else
			retire_done(conn);
	}
}

void weft_rc_retire_failed(struct rc_conn *conn)
{
	struct rc_work *work = dequeue(conn, conn->posted.first);

	conn->drain.refused |= weft_rc_is_at_horizon(conn, work);
	if (work->kind == RC_WORK_MESSAGE)
		weft_rc_keep(conn, work);
	if (work->kind == RC_WORK_MARKER)
		conn->drain.marker_back = true;
	/* A responder works in order and stops at a refusal, so it has not seen what follows. */
	report(conn, work,
	       conn->drain.refused || work->kind == RC_WORK_READ ? WEFT_NOT_DONE : WEFT_UNKNOWN);
}

/* Unsignalled requests fail aloud, so those before the first failure have succeeded. */
static WEFT_COLD void send_failed(struct rc_conn *conn, struct rc_work *work,
				  enum ibv_wc_status status)
{
	if (!conn->drain.failure_seen) {
		conn->drain.failure_seen = true;
		weft_rc_break(conn, ibv_wc_status_str(status));
		retire_before(conn, work);
		conn->drain.refused = status == IBV_WC_REM_ACCESS_ERR;
		if (conn->drain.refused) {
			weft_count(conn->link->link.hub->stats, nic_refusals);
			/* The refusal crossed the path, so the path works. */
			conn->conn.channel->mends = 0;
		}
	}
	while (work->conn)
		weft_rc_retire_failed(conn);
}

static WEFT_NOINLINE void any_sent(struct rc_conn *conn, struct rc_work *work,
				   enum ibv_wc_status status)
{
	if (unlikely(status != IBV_WC_SUCCESS || work->kind == RC_WORK_MARKER)) {
		send_failed(conn, work, status);
		return;
	}
	if (unlikely(conn->state == RC_JOINED)) {
		retire_done(conn);
		weft_rc_note_passage(conn);
		return;
	}
	conn->conn.channel->mends = 0;
	if (conn->posted.first != work)
		retire_before(conn, work);
	retire_done(conn);
}

/* The first in the queue is a write or an atomic that has succeeded. An answer is one word. */
WEFT_INLINE void modified(struct rc_conn *conn, struct rc_work *work)
{
	enum weft_fate fate = WEFT_DONE;
	uint64_t answer;

	dequeue(conn, work);
	conn->conn.channel->mends = 0;
	if (work->destination) {
		memcpy(&answer, work->small, sizeof(answer));
		if (likely(answer != work->canary))
			memcpy(work->destination, &answer, sizeof(answer));
		else
			fate = WEFT_UNKNOWN;
	}
	report(conn, work, fate);
}

WEFT_INLINE void sent(struct rc_link *link, const struct ibv_wc *completion)
{
	struct rc_work *work = &link->works[(uint32_t)completion->wr_id];
	struct rc_conn *conn = work->conn;

	/* Some devices keep the completions of a queue pair that was destroyed. */
	if (unlikely(!conn || work->id != completion->wr_id))
		return;
	if (likely(completion->status == IBV_WC_SUCCESS && work->kind == RC_WORK_MODIFY &&
		   conn->posted.first == work))
		modified(conn, work);
	else
		any_sent(conn, work, completion->status);
}

static inline bool owes_credits(const struct rc_conn *conn)
{
	return conn->received - conn->reported >= conn->link->window / 2;
}

static WEFT_NOINLINE void received(struct rc_link *link, const struct ibv_wc *completion,
				   uint32_t index)
{
	const struct rc_header *header = (const void *)receive_buffer(link, index);
	struct rc_conn *conn = weft_map_get(&link->by_number, completion->qp_num);
	struct weft_channel *channel;

	if (unlikely(!conn))
		return;
	channel = conn->conn.channel;
	if (unlikely(completion->status != IBV_WC_SUCCESS)) {
		weft_rc_break(conn, ibv_wc_status_str(completion->status));
		return;
	}
	if (unlikely(completion->byte_len < sizeof(*header) || header->kind > RC_FAREWELL ||
		     header->received - conn->credited > conn->sent - conn->credited)) {
		weft_channel_fail(channel, FI_EIO, "the peer sent a bad frame");
		return;
	}

	channel->mends = 0;
	conn->credited = header->received;
	if (likely(header->kind == RC_DATA)) {
		conn->received++;
		weft_channel_deliver(channel, header + 1, completion->byte_len - sizeof(*header));
		if (owes_credits(conn))
			rc_add_chore(conn);
	} else if (header->kind == RC_FAREWELL) {
		conn->peer_closed = true;
		weft_channel_fail(channel, FI_ECONNRESET, "the peer has closed");
	}
}

static WEFT_NOINLINE void take_batch(struct rc_link *link, const struct ibv_wc *completions,
				     int count)
{
	uint32_t used[RC_POLL_BATCH];
	size_t used_count = 0;

	for (int i = 0; i < count; i++) {
		if (completions[i].wr_id & RC_RECEIVE_ID) {
			used[used_count] = (uint32_t)(completions[i].wr_id & ~RC_RECEIVE_ID);
			received(link, &completions[i], used[used_count++]);
		} else {
			sent(link, &completions[i]);
		}
	}
	if (used_count && unlikely(weft_rc_post_receives(link, used, used_count)))
		weft_rc_fail_all(link, "the receive queue has failed");
}

/* Returns how many completions it took. */
WEFT_INLINE unsigned int poll_batch(struct rc_link *link)
{
	struct ibv_wc completions[RC_POLL_BATCH];
	int count = ibv_poll_cq(link->completions.cq, RC_POLL_BATCH, completions);

	if (count == 1 && !(completions->wr_id & RC_RECEIVE_ID)) {
		sent(link, completions);
		return 1;
	}
	if (count > 0) {
		take_batch(link, completions, count);
		return (unsigned int)count;
	}
	if (unlikely(count))
		weft_rc_fail_all(link, "the completion queue has failed");
	return 0;
}

/* A stuck queue takes no more of the records once they are scarce. */
static bool return_credits(struct rc_conn *conn)
{
	return (rc_is_plentiful(conn->link, false) || !rc_awaits_completion(conn)) &&
	       weft_rc_send_control(conn, RC_CREDIT);
}

/* Returns whether a chore is left for later. */
static bool do_chores(struct rc_conn *conn, bool settle)
{
	if (conn->state != RC_STARTED)
		return conn->state == RC_DRAINING;
	if (owes_credits(conn) && !return_credits(conn))
		return true;
	if (settle && conn->state == RC_STARTED)
		weft_rc_settle(&conn->conn);
	return conn->owes_signal || conn->unconfirmed || conn->soft.waiter ||
	       conn->state == RC_DRAINING;
}

static unsigned int run_chores(struct rc_link *link, bool settle)
{
	struct rc_conn *conn, *next;
	unsigned int work = 0;

	weft_list_for_each_safe(conn, next, &link->chores, chore_node) {
		if (unlikely(conn->state == RC_DRAINING))
			work += weft_rc_drain(conn, link->was_empty);
		else if (unlikely(conn->soft.waiter))
			work += weft_rc_end_wait(conn);
		if (!do_chores(conn, settle))
			weft_list_remove(&conn->chore_node);
	}
	return work;
}

unsigned int weft_rc_progress(struct weft_link *base)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);
	unsigned int work = poll_batch(link);

	link->was_empty = work < RC_POLL_BATCH;
	/* A farewell that is still in the queue explains the failure, and spares a call. */
	if (unlikely(load_relaxed(&link->has_events)) && link->was_empty)
		weft_rc_take_events(link);
	/* Before newer messages to other peers take what this pass has freed. */
	if (unlikely(link->replaying))
		weft_rc_replay_all(link);
	return work;
}

static WEFT_NOINLINE unsigned int end_pass(struct rc_link *link)
{
	unsigned int work = 0;

	if (!weft_list_empty(&link->chores))
		work = run_chores(link, ++link->passes % SETTLE_PASSES == 0);
	return work + weft_rc_push(&link->link);
}

unsigned int weft_rc_flush(struct weft_link *base)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);

	if (!weft_list_empty(&link->chores) || link->chain.count)
		return end_pass(link);
	base->hub->flushing &= ~WEFT_LINK_BIT(WEFT_LINK_RC);
	return 0;
}

void weft_rc_arm(struct weft_link *base, bool urgent_only)
{
	struct rc_link *link = weft_container(base, struct rc_link, link);

	/* The next pass settles, and so a sleeper waits for no unsignalled request. */
	if (!urgent_only)
		link->passes = SETTLE_PASSES - 1;
	weft_completions_arm(&link->completions, urgent_only);
}
