/* A connection's send queue: descriptors, room, signalling, and the parts of every request. */
#pragma once

#include "keepalive.h"
#include "wr_batch.h"

enum {
	/* For requests that nobody waits for: a completion costs the NIC a write, and us a poll. */
	RC_SIGNAL_EVERY = 16
};

/* For requests that rc_sq_fits() does not admit. */
bool weft_rc_find_room(struct rc_conn *conn, uint32_t wrs, bool buffered);
/* A descriptor for the link's own use, which may come from the reserve; or NULL. */
struct rc_desc *weft_rc_control_desc(struct rc_conn *conn, enum rc_desc_kind kind, size_t length);
/* A signalled request that does nothing. False when there is no room. */
bool weft_rc_post_nop(struct rc_conn *conn, enum rc_desc_kind kind);

/* The caller has made sure of room. Its data holds that many bytes. */
static inline struct rc_desc *rc_desc_get(struct rc_link *link, enum rc_desc_kind kind,
					  size_t length, void *cookie)
{
	struct rc_desc *desc = link->free_descs;

	link->free_descs = desc->next;
	link->free_desc_count--;
	desc->kind = kind;
	desc->cookie = cookie;
	desc->length = (uint32_t)length;
	if (length > RC_SMALL_SIZE) {
		desc->data = link->free_buffers;
		link->free_buffers = *(void **)desc->data;
		link->free_buffer_count--;
	}
	return desc;
}

static inline void rc_desc_put(struct rc_link *link, struct rc_desc *desc)
{
	if (unlikely(desc->data != desc->small)) {
		*(void **)desc->data = link->free_buffers;
		link->free_buffers = desc->data;
		link->free_buffer_count++;
		desc->data = desc->small;
	}
	desc->destination = NULL;
	desc->next = link->free_descs;
	link->free_descs = desc;
	link->free_desc_count++;
}

static inline bool rc_awaits_completion(const struct rc_conn *conn)
{
	return conn->in_flight > conn->unsignalled;
}

/* The connection in whose send queue the request with that id is, or NULL. */
static inline struct rc_conn *rc_posted_on(const struct rc_link *link, uint64_t id)
{
	const struct rc_desc *desc = &link->descs[(uint32_t)id];

	return desc->id == id ? desc->conn : NULL;
}

/* See soft_roce.h for why this matters there. */
static inline bool rc_fence_in_flight(const struct rc_conn *conn)
{
	return rc_posted_on(conn->link, conn->rxe.last_fenced) == conn;
}

static inline bool rc_pools_high(const struct rc_link *link, bool buffered)
{
	return link->free_desc_count > link->low_descs &&
	       (!buffered || link->free_buffer_count > link->low_buffers);
}

static inline bool rc_sq_fits(const struct rc_conn *conn, uint32_t wrs, bool buffered)
{
	return conn->in_flight + (wrs - 1) < conn->depth && rc_pools_high(conn->link, buffered);
}

/* For that many requests, one of which has that many bytes copied into its descriptor. */
static inline bool rc_sq_has_room(struct rc_conn *conn, uint32_t wrs, size_t copied)
{
	bool buffered = copied > RC_SMALL_SIZE;

	return likely(rc_sq_fits(conn, wrs, buffered)) || weft_rc_find_room(conn, wrs, buffered);
}

/*
 * Only a signalled completion frees the requests before it. Signalling all of them while the pools
 * are half empty keeps idle connections from holding more than the other half.
 */
static inline bool rc_signal_due(const struct rc_conn *conn)
{
	const struct rc_link *link = conn->link;

	return conn->unsignalled >= RC_SIGNAL_EVERY ||
	       link->free_desc_count < link->signal_all_descs ||
	       link->free_buffer_count < link->buffer_count / 2;
}

/* For each message, write, read and atomic, but not for what only the link needs. */
static inline void rc_count_traffic(struct rc_conn *conn, size_t sent, size_t received)
{
	weft_traffic_add(&conn->link->link.traffic, sent, received);
}

/* Accounts for a request that is about to be posted. Returns its wr_id. */
WEFT_INLINE uint64_t rc_sq_push(struct rc_conn *conn, struct rc_desc *desc, bool signalled)
{
	if (signalled) {
		conn->unsignalled = 0;
		conn->needs_signal = false;
	} else {
		conn->unsignalled++;
	}
	desc->conn = conn;
	desc->psn = conn->psn++;
	rc_fifo_push(&conn->posted, desc);
	conn->in_flight++;
	return desc->id += UINT64_C(1) << 32;
}

/* The same, and fills in what all requests have in common. */
WEFT_INLINE void rc_enqueue(struct rc_conn *conn, struct rc_desc *desc, struct ibv_send_wr *wr,
			    unsigned int flags)
{
	bool signalled = likely(flags & WEFT_SIGNALED) || rc_signal_due(conn);

	wr->wr_id = rc_sq_push(conn, desc, signalled);
	wr->next = NULL;
	wr->send_flags =
		(signalled ? IBV_SEND_SIGNALED : 0) | (flags & WEFT_FENCED ? IBV_SEND_FENCE : 0);
	if (flags & WEFT_FENCED)
		conn->rxe.last_fenced = desc->id;
}

/* After rc_enqueue(), for data that is not inline. A read takes a PSN for each packet of its response. */
static inline void rc_count_packets(struct rc_conn *conn, size_t length)
{
	if (length > conn->mtu)
		conn->psn += (uint32_t)((length - 1) / conn->mtu);
}

static inline void rc_set_sge(struct ibv_send_wr *wr, struct ibv_sge *sge, uint64_t iova,
			      size_t length, uint32_t lkey)
{
	*sge = (struct ibv_sge){ iova, (uint32_t)length, lkey };
	wr->sg_list = sge;
	wr->num_sge = 1;
}

/* The slab's iova is its address. */
static inline void rc_set_slab_sge(struct ibv_send_wr *wr, struct ibv_sge *sge,
				   const struct rc_link *link, const void *data, size_t length)
{
	rc_set_sge(wr, sge, (uintptr_t)data, length, link->pin.lkey);
}

static inline void rc_set_inline(struct ibv_send_wr *wr, struct ibv_sge *sge, const void *data,
				 size_t length)
{
	rc_set_sge(wr, sge, (uintptr_t)data, length, 0);
	wr->send_flags |= IBV_SEND_INLINE;
}

/* Posts one or two linked requests. Lazy ones may wait for the next poll, to share a doorbell. */
static inline void rc_post(struct rc_conn *conn, struct ibv_send_wr *wr, bool lazy)
{
	struct rc_link *link = conn->link;

	if (unlikely(lazy || rc_is_batching(link)))
		weft_rc_post_batched(conn, wr, lazy);
	else
		rc_post_now(conn, wr);
	if (unlikely(!link->keepalive.wanted))
		weft_rc_keepalive_arm(link);
}

/*
 * A plain request is unfenced, needs no send buffer, and leaves at once by the extended calls, so no
 * struct ibv_send_wr is built for it. This says whether one may be posted by a caller who is neither
 * in a pass nor corking.
 */
static inline bool rc_sq_is_clear(const struct rc_conn *conn)
{
	const struct rc_link *link = conn->link;

	return conn->in_flight < conn->depth && link->free_desc_count > link->signal_all_descs &&
	       !link->batch.count && link->keepalive.wanted && conn->qp_ex;
}

/* The caller then gives the operation and its data, and completes it. */
WEFT_INLINE struct ibv_qp_ex *rc_plain_start(struct rc_conn *conn, struct rc_desc *desc,
					     bool signalled, unsigned int send_flags)
{
	struct ibv_qp_ex *qp = conn->qp_ex;

	if (signalled || unlikely(conn->unsignalled >= RC_SIGNAL_EVERY)) {
		qp->wr_id = rc_sq_push(conn, desc, true);
		qp->wr_flags = send_flags | IBV_SEND_SIGNALED;
	} else {
		qp->wr_id = rc_sq_push(conn, desc, false);
		qp->wr_flags = send_flags;
	}
	ibv_wr_start(qp);
	return qp;
}

WEFT_INLINE bool rc_plain_complete(struct rc_conn *conn, struct ibv_qp_ex *qp)
{
	if (unlikely(ibv_wr_complete(qp)))
		weft_rc_post_failed(conn);
	return true;
}
