#include "canary.h"
#include "offload.h"
#include "sq.h"

enum {
	/* Behind this many unfinished requests, the caller is taken to be streaming. */
	STREAM_MIN = 4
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
	if (plain) {
		rc_post_now(conn, wr);
		return true;
	}
	rc_post(conn, wr, lazy);
	if (!(wr->send_flags & IBV_SEND_SIGNALED)) {
		conn->needs_signal = true;
		rc_defer(conn);
	}
	return true;
}

/* Adds a small read, which succeeds only after the request before it, and takes over its cookie. */
static bool post_flushed(struct rc_conn *conn, struct rc_desc *desc, struct ibv_send_wr *wr)
{
	struct rc_desc *flush_desc = rc_desc_get(conn->link, desc->kind, 0, desc->cookie);
	struct ibv_send_wr flush;
	struct ibv_sge sge;

	desc->cookie = NULL;
	conn->reads += desc->kind == RC_DESC_READ;
	rc_enqueue(conn, flush_desc, &flush, WEFT_SIGNALED);
	/* Its packet counts as the last of that request, which is not over without it. */
	flush_desc->psn = conn->psn;
	set_rdma(&flush, IBV_WR_RDMA_READ, conn->page_iova, conn->page_rkey);
	rc_set_slab_sge(&flush, &sge, conn->link, flush_desc->small, sizeof(uint64_t));
	wr->next = &flush;
	rc_post(conn, wr, false);
	return true;
}

WEFT_INLINE bool post_write(struct rc_conn *conn, const struct weft_offload *offload, bool plain)
{
	struct rc_link *link = conn->link;
	unsigned int flags = plain ? WEFT_SIGNALED : modify_flags(conn, offload);
	bool inlined = plain || offload->length <= link->max_inline;
	bool flushed = flags & WEFT_REMOTE_FLUSH;
	size_t copied = inlined || offload->pin ? 0 : offload->length;
	struct ibv_send_wr wr;
	struct rc_desc *desc;
	struct ibv_sge sge;

	if (!plain && unlikely(!rc_sq_has_room(conn, 1 + flushed, copied)))
		return false;
	desc = rc_desc_get(link, RC_DESC_MODIFY, copied, offload->cookie);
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
	/* The peer's NIC acknowledges a write before its host can see it, but answers a read after. */
	return flushed ? post_flushed(conn, desc, &wr) : post(conn, &wr, false, plain);
}

/* The response goes to the descriptor, and is copied out when the request completes. */
WEFT_INLINE void bounce_response(struct rc_link *link, struct rc_desc *desc, struct ibv_send_wr *wr,
				 struct ibv_sge *sge, void *destination, size_t length)
{
	desc->destination = destination;
	rc_set_slab_sge(wr, sge, link, desc->data, length);
	rc_canary_set(link, desc, length);
}

WEFT_NOINLINE bool weft_rc_post_read(struct rc_conn *conn, const struct weft_offload *offload,
				     bool flushed)
{
	size_t copied = offload->pin ? 0 : offload->length;
	struct ibv_send_wr wr;
	struct rc_desc *desc;
	struct ibv_sge sge;

	if (unlikely(!rc_sq_has_room(conn, 1 + flushed, copied)))
		return false;
	desc = rc_desc_get(conn->link, RC_DESC_READ, copied, offload->cookie);
	conn->reads++;
	rc_enqueue(conn, desc, &wr, flushed ? offload->flags & WEFT_FENCED : offload->flags);
	rc_count_packets(conn, offload->length);
	set_rdma(&wr, IBV_WR_RDMA_READ, offload->iova, offload->rkey);
	if (offload->pin)
		set_pinned_sge(&wr, &sge, offload);
	else
		bounce_response(conn->link, desc, &wr, &sge, offload->local, copied);
	return flushed ? post_flushed(conn, desc, &wr) :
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
	desc = rc_desc_get(link, RC_DESC_MODIFY, sizeof(uint64_t), offload->cookie);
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
	if (offload->kind == WEFT_OFFLOAD_READ)
		return weft_rc_post_read(conn, offload, false);
	return offload->kind == WEFT_OFFLOAD_WRITE ? post_write(conn, offload, false) :
						     post_atomic(conn, offload, false);
}

/* Signalled and unfenced, and either an inline write or an atomic that is not part of a stream. */
static inline bool is_plain(const struct rc_conn *conn, const struct weft_offload *offload)
{
	if (offload->flags != WEFT_SIGNALED || conn->reads || !rc_sq_is_clear(conn))
		return false;
	if (offload->kind == WEFT_OFFLOAD_WRITE)
		return offload->length <= conn->link->max_inline;
	return offload->kind != WEFT_OFFLOAD_READ && conn->in_flight <= STREAM_MIN;
}

bool weft_rc_offload(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (unlikely(!is_plain(conn, offload)))
		return post_any(conn, offload);
	return offload->kind == WEFT_OFFLOAD_WRITE ? post_write(conn, offload, true) :
						     post_atomic(conn, offload, true);
}

void weft_rc_force_signal(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->needs_signal)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
}
