#include "offload.h"
#include "link/rc/setup/qp_life.h"
#include "offload_impl.h"

enum {
	/* Flushes in flight for a caller that waits. More would only cut a stream into small pieces. */
	WAITING_FLUSHES = 2,
	/* So many writes are no small piece. */
	WORTH_A_FLUSH = 8,
	/* Keeps the unsignalled writes before a failure far from the 2^24 packets at which PSNs repeat. */
	UNSIGNALLED_MAX = 4 << 20,
};

static inline void set_pinned_sge(struct ibv_send_wr *wr, struct ibv_sge *sge,
				  const struct weft_offload *offload)
{
	const struct weft_pin *pin = offload->pin;

	rc_set_sge(wr, sge, weft_pin_iova(pin, offload->local), offload->length, pin->lkey);
}

WEFT_INLINE bool post(struct rc_conn *conn, struct ibv_send_wr *wr, bool lazy)
{
	want_signal(conn);
	rc_post(conn, wr, lazy);
	return true;
}

/* A read of the peer's probe page. */
static void enqueue_small_read(struct rc_conn *conn, struct rc_desc *desc, struct ibv_send_wr *wr,
			       struct ibv_sge *sge)
{
	rc_enqueue(conn, desc, wr, WEFT_SIGNALED);
	set_rdma(wr, IBV_WR_RDMA_READ, conn->page_iova, conn->page_rkey);
	rc_set_slab_sge(wr, sge, conn->link, desc->small, sizeof(uint64_t));
}

/*
 * The peer's NIC acknowledges a write before its host can see it, but answers a read only after.
 * Posts that read, behind the write if there is one that is yet to be posted.
 */
static void post_flush(struct rc_conn *conn, struct rc_desc *desc, struct ibv_send_wr *write)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	enqueue_small_read(conn, desc, &wr, &sge);
	conn->unflushed = conn->unflushed_seen = 0;
	conn->flushes++;
	if (write)
		write->next = &wr;
	rc_post(conn, write ? write : &wr, false);
}

/* A flush that has to wait is tried again in each pass. */
static void flush_now(struct rc_conn *conn)
{
	struct rc_desc *desc;

	if (conn->link->is_rxe && rc_fence_in_flight(conn)) {
		if (conn->unsignalled)
			weft_rc_post_nop(conn, RC_DESC_CONTROL);
		return;
	}
	desc = weft_rc_control_desc(conn, RC_DESC_FLUSH, 0);
	if (desc)
		post_flush(conn, desc, NULL);
}

/* A caller that has polled twice with no write in between is waiting, and no longer streaming. */
void weft_rc_flush_if_due(struct rc_conn *conn)
{
	bool waiting = conn->unflushed == conn->unflushed_seen;

	conn->unflushed_seen = conn->unflushed;
	if (conn->flushes < (waiting ? WAITING_FLUSHES : 1) ||
	    (waiting && conn->unflushed >= WORTH_A_FLUSH))
		flush_now(conn);
}

static inline bool post_to_flush(struct rc_conn *conn, struct ibv_send_wr *wr)
{
	if (flush_can_wait(conn)) {
		want_flush(conn);
		rc_post(conn, wr, false);
	} else {
		post_flush(conn, rc_desc_get(conn->link, RC_DESC_FLUSH, 0, NULL), wr);
	}
	return true;
}

static WEFT_NOINLINE bool post_write(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct rc_link *link = conn->link;
	unsigned int flags = offload->flags;
	bool inlined = offload->length <= link->max_inline, flushed = flags & WEFT_REMOTE_FLUSH;
	size_t copied = inlined || offload->pin ? 0 : offload->length;
	struct ibv_send_wr wr;
	struct rc_desc *desc;
	struct ibv_sge sge;

	if (unlikely(!rc_sq_has_room(conn, 1 + flushed, copied)))
		return false;
	desc = rc_desc_get(link, flushed ? RC_DESC_WRITE_TO_FLUSH : RC_DESC_WRITE, copied,
			   offload->cookie);
	rc_count_traffic(conn, offload->length, 0);
	desc->length = (uint32_t)offload->length;
	if (flushed)
		flags &= WEFT_FENCED;
	rc_enqueue(conn, desc, &wr,
		   offload->length > UNSIGNALLED_MAX ? flags | WEFT_SIGNALED : flags);
	set_rdma(&wr, IBV_WR_RDMA_WRITE, offload->iova, offload->rkey);
	if (inlined)
		rc_set_inline(&wr, &sge, offload->local, offload->length);
	else if (offload->pin)
		set_pinned_sge(&wr, &sge, offload);
	else
		rc_set_slab_sge(&wr, &sge, link, memcpy(desc->data, offload->local, copied),
				copied);
	if (!inlined)
		rc_count_packets(conn, offload->length);
	return flushed ? post_to_flush(conn, &wr) : post(conn, &wr, false);
}

/* The small read succeeds only after the first, and takes over its cookie. */
static bool post_vouched(struct rc_conn *conn, struct rc_desc *first, struct ibv_send_wr *first_wr)
{
	struct rc_desc *desc = rc_desc_get(conn->link, RC_DESC_READ, 0, first->cookie);
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	first->cookie = NULL;
	conn->reads++;
	enqueue_small_read(conn, desc, &wr, &sge);
	first_wr->next = &wr;
	rc_post(conn, first_wr, false);
	return true;
}

WEFT_NOINLINE bool weft_rc_post_read(struct rc_conn *conn, const struct weft_offload *offload,
				     bool vouched)
{
	struct ibv_send_wr wr;
	struct rc_desc *desc;
	struct ibv_sge sge;

	if (unlikely(!rc_sq_has_room(conn, 1 + vouched, offload->pin ? 0 : offload->length)))
		return false;
	if (offload->pin) {
		desc = rc_desc_get(conn->link, RC_DESC_READ, 0, offload->cookie);
		conn->reads++;
		set_pinned_sge(&wr, &sge, offload);
	} else {
		desc = get_bounce(conn, RC_DESC_READ, offload, offload->length);
		rc_set_slab_sge(&wr, &sge, conn->link, desc->data, offload->length);
	}
	rc_count_traffic(conn, 0, offload->length);
	rc_enqueue(conn, desc, &wr, vouched ? offload->flags & WEFT_FENCED : offload->flags);
	rc_count_packets(conn, offload->length);
	set_rdma(&wr, IBV_WR_RDMA_READ, offload->iova, offload->rkey);
	return vouched ? post_vouched(conn, desc, &wr) :
			 post(conn, &wr, is_streaming(conn, offload));
}

static WEFT_NOINLINE bool post_atomic(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct ibv_send_wr wr;
	struct rc_desc *desc;
	struct ibv_sge sge;

	if (unlikely(!rc_sq_has_room(conn, 1, sizeof(uint64_t))))
		return false;
	desc = get_bounce(conn, RC_DESC_ATOMIC, offload, sizeof(uint64_t));
	rc_count_traffic(conn, sizeof(uint64_t), 0);
	rc_enqueue(conn, desc, &wr, offload->flags);
	set_atomic(&wr, offload);
	rc_set_slab_sge(&wr, &sge, conn->link, desc->small, sizeof(uint64_t));
	return post(conn, &wr, is_streaming(conn, offload));
}

bool weft_rc_offload(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (offload->kind == WEFT_OFFLOAD_READ)
		return weft_rc_post_read(conn, offload, false);
	return offload->kind == WEFT_OFFLOAD_WRITE ? post_write(conn, offload) :
						     post_atomic(conn, offload);
}

void weft_rc_force_signal(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->unflushed)
		flush_now(conn);
	if (conn->needs_signal)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
}

struct weft_mw *weft_rc_bind(struct weft_conn *base, const struct weft_pin *pin, const void *start,
			     size_t length, bool *again)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct ibv_send_wr wr = { 0 };
	struct weft_mw *mw;

	*again = !rc_sq_has_room(conn, 1, 0);
	mw = *again || length > WEFT_MW_MAX ? NULL : weft_mw_get(&conn->link->windows);
	if (!mw)
		return NULL;
	weft_mw_bind(mw, &conn->windows, pin, start, length, &wr);
	/* Signalled, so that a window which the peer has not invalidated can close without a break. */
	rc_enqueue(conn, rc_desc_get(conn->link, RC_DESC_BIND, 0, NULL), &wr, WEFT_SIGNALED);
	conn->psn--;
	mw->bind_id = wr.wr_id;
	weft_rc_post_with_next(conn, &wr);
	return mw;
}

void weft_rc_abort_bind(struct weft_mw_pool *pool, uint64_t id)
{
	struct rc_link *link = weft_container(pool, struct rc_link, windows);
	struct rc_conn *conn = rc_posted_on(link, id);

	if (!conn)
		return;
	/* A request that waits for its doorbell points to the window and the pin. */
	weft_rc_send_batch(&link->link);
	weft_rc_break(conn, "a message was withdrawn before its memory window was bound");
}
