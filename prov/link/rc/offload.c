#include "canary.h"
#include "offload.h"
#include "link/rc/setup/qp_life.h"
#include "sq.h"

enum {
	/* Behind this many unfinished requests, the caller is taken to be streaming. */
	STREAM_MIN = 4,
	/* A stream of writes has a flush this often, so that its cookies come back before it stalls. */
	FLUSH_EVERY = 16,
	/* Flushes in flight for a caller that waits. More would only cut a stream into small pieces. */
	WAITING_FLUSHES = 2,
};

/* Whoever streams requests for results has to poll for them, so they can wait for that. */
static inline bool is_streaming(const struct rc_conn *conn, const struct weft_offload *offload)
{
	return offload->local && conn->in_flight - conn->unsignalled > STREAM_MIN;
}

/*
 * What follows a refused request counts as not done, and is tried again. But a read can be refused
 * half way, or when it is repeated after a loss, so nothing that modifies memory may pass one.
 */
static inline unsigned int modify_flags(const struct rc_conn *conn,
					const struct weft_offload *offload)
{
	return offload->flags | (conn->reads ? WEFT_FENCED : 0);
}

static inline void set_rdma(struct ibv_send_wr *wr, enum ibv_wr_opcode opcode, uint64_t iova,
			    uint32_t rkey)
{
	wr->opcode = opcode;
	wr->wr.rdma.remote_addr = iova;
	wr->wr.rdma.rkey = rkey;
}

static inline void set_pinned_sge(struct ibv_send_wr *wr, struct ibv_sge *sge,
				  const struct weft_offload *offload)
{
	const struct weft_pin *pin = offload->pin;

	rc_set_sge(wr, sge, weft_pin_iova(pin, offload->local), offload->length, pin->lkey);
}

WEFT_INLINE bool post(struct rc_conn *conn, struct ibv_send_wr *wr, bool lazy, bool plain)
{
	if (!(wr->send_flags & IBV_SEND_SIGNALED)) {
		conn->needs_signal = true;
		rc_defer(conn);
	}
	if (plain)
		rc_post_plain(conn, wr);
	else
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
	if (conn->flushes < (waiting ? WAITING_FLUSHES : 1))
		flush_now(conn);
}

/*
 * A lone write has its flush at once. Another can leave that to a later pass, since one is either
 * running or will come for the completion of the flush in flight.
 */
static inline bool flush_can_wait(const struct rc_conn *conn)
{
	return conn->unflushed + 1 < FLUSH_EVERY &&
	       (conn->flushes || conn->link->link.set->in_pass);
}

WEFT_INLINE bool post_to_flush(struct rc_conn *conn, struct ibv_send_wr *wr, bool plain)
{
	if (!plain && !flush_can_wait(conn)) {
		post_flush(conn, rc_desc_get(conn->link, RC_DESC_FLUSH, 0, NULL), wr);
		return true;
	}
	if (!conn->unflushed++)
		rc_defer(conn);
	if (plain)
		rc_post_plain(conn, wr);
	else
		rc_post(conn, wr, false);
	return true;
}

WEFT_INLINE bool post_write(struct rc_conn *conn, const struct weft_offload *offload,
			    unsigned int flags, bool plain)
{
	struct rc_link *link = conn->link;
	bool inlined = plain || offload->length <= link->max_inline;
	bool flushed = flags & WEFT_REMOTE_FLUSH;
	size_t copied = inlined || offload->pin ? 0 : offload->length;
	struct ibv_send_wr wr;
	struct rc_desc *desc;
	struct ibv_sge sge;

	if (!plain && unlikely(!rc_sq_has_room(conn, 1 + flushed, copied)))
		return false;
	desc = rc_desc_get(link, flushed ? RC_DESC_WRITE_TO_FLUSH : RC_DESC_WRITE, copied,
			   offload->cookie);
	rc_enqueue(conn, desc, &wr, flushed ? flags & WEFT_FENCED : flags);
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
	return flushed ? post_to_flush(conn, &wr, plain) : post(conn, &wr, false, plain);
}

/* The response goes to the descriptor, and is copied out when the request completes. */
WEFT_INLINE void bounce_response(struct rc_link *link, struct rc_desc *desc, struct ibv_send_wr *wr,
				 struct ibv_sge *sge, void *destination, size_t length)
{
	desc->destination = destination;
	rc_set_slab_sge(wr, sge, link, desc->data, length);
	rc_canary_set(link, desc, length);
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
	size_t copied = offload->pin ? 0 : offload->length;
	struct ibv_send_wr wr;
	struct rc_desc *desc;
	struct ibv_sge sge;

	if (unlikely(!rc_sq_has_room(conn, 1 + vouched, copied)))
		return false;
	desc = rc_desc_get(conn->link, RC_DESC_READ, copied, offload->cookie);
	conn->reads++;
	rc_enqueue(conn, desc, &wr, vouched ? offload->flags & WEFT_FENCED : offload->flags);
	rc_count_packets(conn, offload->length);
	set_rdma(&wr, IBV_WR_RDMA_READ, offload->iova, offload->rkey);
	if (offload->pin)
		set_pinned_sge(&wr, &sge, offload);
	else
		bounce_response(conn->link, desc, &wr, &sge, offload->local, copied);
	return vouched ? post_vouched(conn, desc, &wr) :
			 post(conn, &wr, is_streaming(conn, offload), false);
}

WEFT_INLINE bool post_atomic(struct rc_conn *conn, const struct weft_offload *offload, bool plain)
{
	bool swap = offload->kind == WEFT_OFFLOAD_SWAP;
	struct rc_link *link = conn->link;
	struct ibv_send_wr wr;
	struct rc_desc *desc;
	struct ibv_sge sge;

	if (!plain && unlikely(!rc_sq_has_room(conn, 1, sizeof(uint64_t))))
		return false;
	desc = rc_desc_get(link, RC_DESC_ATOMIC, sizeof(uint64_t), offload->cookie);
	rc_enqueue(conn, desc, &wr, plain ? WEFT_SIGNALED : modify_flags(conn, offload));
	wr.opcode = swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
	wr.wr.atomic.remote_addr = offload->iova;
	wr.wr.atomic.rkey = offload->rkey;
	wr.wr.atomic.compare_add = swap ? offload->compare : offload->operand;
	wr.wr.atomic.swap = offload->operand;
	bounce_response(link, desc, &wr, &sge, offload->local, sizeof(uint64_t));
	return post(conn, &wr, is_streaming(conn, offload), plain);
}

static WEFT_NOINLINE bool post_any(struct rc_conn *conn, const struct weft_offload *offload)
{
	return offload->kind == WEFT_OFFLOAD_WRITE ?
		       post_write(conn, offload, modify_flags(conn, offload), false) :
		       post_atomic(conn, offload, false);
}

/* These have a frame each, so that the choice between them needs none. */
static WEFT_NOINLINE bool post_plain_write(struct rc_conn *conn, const struct weft_offload *offload)
{
	return post_write(conn, offload, WEFT_SIGNALED, true);
}

static WEFT_NOINLINE bool post_plain_inject(struct rc_conn *conn,
					    const struct weft_offload *offload)
{
	return post_write(conn, offload, 0, true);
}

static WEFT_NOINLINE bool post_plain_to_flush(struct rc_conn *conn,
					      const struct weft_offload *offload)
{
	return post_write(conn, offload, WEFT_REMOTE_FLUSH, true);
}

static WEFT_NOINLINE bool post_plain_atomic(struct rc_conn *conn,
					    const struct weft_offload *offload)
{
	return post_atomic(conn, offload, true);
}

/* Plain is unfenced, and either an inline write alone, or a signalled atomic outside a stream. */
bool weft_rc_offload(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);
	unsigned int flags = offload->flags;

	if (offload->kind == WEFT_OFFLOAD_READ)
		return weft_rc_post_read(conn, offload, false);
	if (unlikely(conn->reads || !rc_sq_is_clear(conn)))
		return post_any(conn, offload);
	if (offload->kind != WEFT_OFFLOAD_WRITE) {
		if (likely(flags == WEFT_SIGNALED && conn->in_flight <= STREAM_MIN))
			return post_plain_atomic(conn, offload);
	} else if (likely(offload->length <= conn->link->max_inline)) {
		if (flags == WEFT_SIGNALED)
			return post_plain_write(conn, offload);
		if (!flags)
			return post_plain_inject(conn, offload);
		if (flags == (WEFT_SIGNALED | WEFT_REMOTE_FLUSH) && flush_can_wait(conn))
			return post_plain_to_flush(conn, offload);
	}
	return post_any(conn, offload);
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
