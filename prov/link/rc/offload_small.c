/* The offloads of the fast path. One that is not plain, and cannot join a batch, takes the general form. */
#include "offload.h"
#include "offload_impl.h"

/* The flags are a constant. */
WEFT_INLINE bool post_plain_write(struct rc_conn *conn, const struct weft_offload *offload,
				  unsigned int flags)
{
	enum rc_desc_kind kind = flags & WEFT_REMOTE_FLUSH ? RC_DESC_WRITE_TO_FLUSH : RC_DESC_WRITE;
	struct rc_desc *desc = rc_desc_get(conn->link, kind, 0, offload->cookie);
	struct ibv_qp_ex *qp;

	rc_count_traffic(conn, offload->length, 0);
	desc->length = (uint32_t)offload->length;
	qp = rc_plain_start(conn, desc, flags == WEFT_SIGNALED, IBV_SEND_INLINE);
	ibv_wr_rdma_write(qp, offload->rkey, offload->iova);
	ibv_wr_set_inline_data(qp, offload->local, offload->length);
	if (flags & WEFT_REMOTE_FLUSH)
		want_flush(conn);
	else if (!flags)
		want_signal(conn);
	return rc_plain_complete(conn, qp);
}

WEFT_INLINE size_t response_length(const struct weft_offload *offload, enum weft_offload_kind kind)
{
	if (kind != WEFT_OFFLOAD_READ)
		return sizeof(uint64_t);
	if (offload->length > RC_SMALL_SIZE)
		__builtin_unreachable();
	return offload->length;
}

WEFT_INLINE struct rc_desc *get_small_bounce(struct rc_conn *conn,
					     const struct weft_offload *offload,
					     enum weft_offload_kind kind)
{
	if (kind == WEFT_OFFLOAD_READ)
		rc_count_traffic(conn, 0, offload->length);
	else
		rc_count_traffic(conn, sizeof(uint64_t), 0);
	return get_bounce(conn, kind == WEFT_OFFLOAD_READ ? RC_DESC_READ : RC_DESC_ATOMIC, offload,
			  response_length(offload, kind));
}

/* A signalled read or atomic. */
WEFT_INLINE bool post_plain_fetch(struct rc_conn *conn, const struct weft_offload *offload,
				  enum weft_offload_kind kind)
{
	struct rc_desc *desc = get_small_bounce(conn, offload, kind);
	struct ibv_qp_ex *qp = rc_plain_start(conn, desc, true, 0);

	if (kind == WEFT_OFFLOAD_READ)
		ibv_wr_rdma_read(qp, offload->rkey, offload->iova);
	else if (kind == WEFT_OFFLOAD_ADD)
		ibv_wr_atomic_fetch_add(qp, offload->rkey, offload->iova, offload->operand);
	else
		ibv_wr_atomic_cmp_swp(qp, offload->rkey, offload->iova, offload->compare,
				      offload->operand);
	ibv_wr_set_sge(qp, conn->link->pin.lkey, (uintptr_t)desc->small, desc->length);
	return rc_plain_complete(conn, qp);
}

/* The same in a stream. It is built where it waits for the doorbell. */
WEFT_INLINE bool batch_fetch(struct rc_conn *conn, const struct weft_offload *offload,
			     enum weft_offload_kind kind)
{
	struct rc_desc *desc = get_small_bounce(conn, offload, kind);
	struct ibv_send_wr *wr = rc_batch_add(conn->link);

	rc_enqueue(conn, desc, wr, WEFT_SIGNALED);
	wr->next = wr + 1;
	rc_set_slab_sge(wr, wr->sg_list, conn->link, desc->small, desc->length);
	if (kind == WEFT_OFFLOAD_READ)
		set_rdma(wr, IBV_WR_RDMA_READ, offload->iova, offload->rkey);
	else
		set_atomic(wr, offload);
	return true;
}

static WEFT_NOINLINE bool post_unsignalled_write(struct rc_conn *conn,
						 const struct weft_offload *offload)
{
	if (!offload->flags)
		return post_plain_write(conn, offload, 0);
	if (offload->flags == (WEFT_SIGNALED | WEFT_REMOTE_FLUSH) && flush_can_wait(conn))
		return post_plain_write(conn, offload, WEFT_REMOTE_FLUSH);
	return weft_rc_offload(&conn->conn, offload);
}

static WEFT_NOINLINE bool post_signalled_write(struct rc_conn *conn,
					       const struct weft_offload *offload)
{
	return post_plain_write(conn, offload, WEFT_SIGNALED);
}

bool weft_rc_write_small(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (unlikely(offload->length > conn->link->max_inline || !rc_sq_is_clear(conn)))
		return weft_rc_offload(base, offload);
	return likely(offload->flags == WEFT_SIGNALED) ? post_signalled_write(conn, offload) :
							 post_unsignalled_write(conn, offload);
}

WEFT_INLINE bool is_small_fetch(const struct weft_offload *offload, enum weft_offload_kind kind)
{
	return offload->flags == WEFT_SIGNALED &&
	       (kind != WEFT_OFFLOAD_READ || (!offload->pin && offload->length <= RC_SMALL_SIZE));
}

static inline bool can_be_batched(const struct rc_conn *conn)
{
	return rc_batch_has_room(conn) && rc_sq_fits(conn, 1, false);
}

/* Each way has a frame of its own, so that the choice between them needs none. */
#define DEFINE_FETCH(name, plain, batched, kind)                                                  \
	static WEFT_NOINLINE bool plain(struct rc_conn *conn, const struct weft_offload *offload) \
	{                                                                                         \
		return post_plain_fetch(conn, offload, kind);                                     \
	}                                                                                         \
	static WEFT_NOINLINE bool batched(struct rc_conn *conn,                                   \
					  const struct weft_offload *offload)                     \
	{                                                                                         \
		return can_be_batched(conn) ? batch_fetch(conn, offload, kind) :                  \
					      weft_rc_offload(&conn->conn, offload);              \
	}                                                                                         \
	bool name(struct weft_conn *base, const struct weft_offload *offload)                     \
	{                                                                                         \
		struct rc_conn *conn = rc_conn_of(base);                                          \
                                                                                                  \
		if (unlikely(!is_small_fetch(offload, kind)))                                     \
			return weft_rc_offload(base, offload);                                    \
		if (is_streaming(conn, offload))                                                  \
			return batched(conn, offload);                                            \
		return likely(rc_sq_is_clear(conn)) ? plain(conn, offload) :                      \
						      weft_rc_offload(base, offload);             \
	}

DEFINE_FETCH(weft_rc_read_small, post_plain_read, batch_read, WEFT_OFFLOAD_READ)
DEFINE_FETCH(weft_rc_add_small, post_plain_add, batch_add, WEFT_OFFLOAD_ADD)
DEFINE_FETCH(weft_rc_swap_small, post_plain_swap, batch_swap, WEFT_OFFLOAD_SWAP)
