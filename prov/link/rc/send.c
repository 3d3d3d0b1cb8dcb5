/* Filling send queues: messages, offloads and the link's own requests. */
#include <weft/base/iov.h>
#include "rc.h"

enum {
	SIGNAL_EVERY = 16,
	/* Behind this many unfinished requests, the caller is taken to be streaming. */
	STREAM_MIN = 4,
	/* What weft_copy_short() takes. */
	SHORT_MAX = sizeof(struct rc_header) + 64,
};

static inline bool has_room(struct rc_conn *conn, uint32_t wrs, size_t copied)
{
	bool buffered = copied > RC_SMALL_SIZE;

	return likely(conn->in_flight + wrs <= conn->depth &&
		      rc_pools_high(conn->link, buffered)) ||
	       weft_rc_find_room(conn, wrs, buffered);
}

static inline struct rc_desc *desc_take(struct rc_link *link, enum rc_desc_kind kind, void *cookie)
{
	struct rc_desc *desc = link->free_descs;

	link->free_descs = desc->next;
	link->free_desc_count--;
	desc->kind = kind;
	desc->cookie = cookie;
	return desc;
}

static inline struct rc_desc *desc_get(struct rc_link *link, enum rc_desc_kind kind, size_t copied)
{
	struct rc_desc *desc = desc_take(link, kind, NULL);

	desc->length = (uint32_t)copied;
	if (copied > RC_SMALL_SIZE) {
		desc->data = link->free_buffers;
		link->free_buffers = *(void **)desc->data;
		link->free_buffer_count--;
	}
	return desc;
}

/*
 * Only a signalled completion frees the requests before it. Signalling all of them while the pools
 * are half empty keeps idle connections from holding more than the other half.
 */
static inline bool signal_due(const struct rc_conn *conn)
{
	const struct rc_link *link = conn->link;

	return conn->unsignalled >= SIGNAL_EVERY ||
	       link->free_desc_count < link->signal_all_descs ||
	       link->free_buffer_count < link->buffer_count / 2;
}

/* Accounts for a request that is about to be posted, and fills in what all have in common. */
WEFT_INLINE void enqueue(struct rc_conn *conn, struct rc_desc *desc, struct ibv_send_wr *wr,
			 unsigned int flags)
{
	wr->wr_id = desc->id += UINT64_C(1) << 32;
	wr->next = NULL;
	wr->send_flags = flags & WEFT_FENCED ? IBV_SEND_FENCE : 0;
	if (likely(flags & WEFT_SIGNALED) || signal_due(conn)) {
		wr->send_flags |= IBV_SEND_SIGNALED;
		conn->unsignalled = 0;
		conn->needs_signal = false;
	} else {
		conn->unsignalled++;
	}
	desc->conn = conn;
	desc->psn = conn->psn++;
	rc_fifo_push(&conn->posted, desc);
	conn->in_flight++;
}

/* After enqueue(), for data that is not inline. A read takes a number for each packet of its answer. */
static inline void count_packets(struct rc_conn *conn, size_t length)
{
	if (length > conn->mtu)
		conn->psn += (uint32_t)((length - 1) / conn->mtu);
}

static inline void set_sge(struct ibv_send_wr *wr, struct ibv_sge *sge, const struct weft_pin *pin,
			   const void *data, size_t length)
{
	*sge = (struct ibv_sge){ weft_pin_iova(pin, data), (uint32_t)length, pin->lkey };
	wr->sg_list = sge;
	wr->num_sge = 1;
}

/* The slab's iova is its address. */
static inline void set_slab_sge(struct ibv_send_wr *wr, struct ibv_sge *sge,
				const struct rc_link *link, const void *data, size_t length)
{
	*sge = (struct ibv_sge){ (uintptr_t)data, (uint32_t)length, link->pin.lkey };
	wr->sg_list = sge;
	wr->num_sge = 1;
}

static inline void set_inline(struct ibv_send_wr *wr, struct ibv_sge *sge, const void *data,
			      size_t length)
{
	*sge = (struct ibv_sge){ (uintptr_t)data, (uint32_t)length, 0 };
	wr->sg_list = sge;
	wr->num_sge = 1;
	wr->send_flags |= IBV_SEND_INLINE;
}

static inline void post_or_hold(struct rc_conn *conn, struct ibv_send_wr *wr, bool lazy)
{
	struct rc_link *link = conn->link;

	if (unlikely(lazy || link->batch.count || weft_batch_is_open(link->link.set)))
		weft_rc_wr_batch(conn, wr, lazy);
	else
		rc_post_now(conn, wr);
	if (unlikely(!link->keepalive.wanted))
		weft_rc_keepalive_arm(link);
}

static inline void post(struct rc_conn *conn, struct ibv_send_wr *wr)
{
	post_or_hold(conn, wr, false);
}

/* Whether there is room for a small request, and nothing to do for it but to ring the doorbell. */
static inline bool way_is_clear(const struct rc_conn *conn)
{
	const struct rc_link *link = conn->link;

	return conn->in_flight < conn->depth && rc_pools_high(link, false) && !link->batch.count &&
	       !weft_batch_is_open(link->link.set) && link->keepalive.wanted;
}

/* Whoever streams requests for results has to poll for them, so they can wait for that. */
static inline bool is_streaming(const struct rc_conn *conn, const struct weft_offload *offload)
{
	return offload->local && conn->in_flight - conn->unsignalled > STREAM_MIN;
}

/* Enqueues all of the request but its data. */
WEFT_INLINE void enqueue_message(struct rc_conn *conn, struct rc_desc *desc, struct ibv_send_wr *wr,
				 enum rc_message_kind kind)
{
	*(struct rc_header *)(void *)desc->data = (struct rc_header){ conn->received, kind };
	conn->reported = conn->received;
	enqueue(conn, desc, wr, desc->flags);
	wr->opcode = IBV_WR_SEND;
	if (desc->flags & WEFT_URGENT)
		wr->send_flags |= IBV_SEND_SOLICITED;
}

WEFT_INLINE void post_message(struct rc_conn *conn, struct rc_desc *desc, enum rc_message_kind kind)
{
	struct rc_link *link = conn->link;
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	enqueue_message(conn, desc, &wr, kind);
	if (desc->length <= link->max_inline) {
		set_inline(&wr, &sge, desc->data, desc->length);
	} else {
		count_packets(conn, desc->length);
		set_slab_sge(&wr, &sge, link, desc->data, desc->length);
	}
	post(conn, &wr);
}

static WEFT_NOINLINE bool send_any(struct rc_conn *conn, const struct weft_message *message,
				   size_t length)
{
	struct rc_desc *desc;
	char *payload;

	if (unlikely(!has_room(conn, 1, length)))
		return false;
	desc = desc_get(conn->link, RC_DESC_MESSAGE, length);
	desc->sequence = conn->sent++;
	desc->flags = message->flags;
	payload =
		weft_copy(desc->data + sizeof(struct rc_header), message->hdr, message->hdr_length);
	weft_iov_gather(payload, message->pieces, message->count);
	post_message(conn, desc, RC_DATA);
	return true;
}

/* The way is clear. The message is inline, has at most one piece, and no flag that counts here. */
WEFT_INLINE void send_short(struct rc_conn *conn, const struct weft_message *message, size_t length)
{
	struct rc_desc *desc = desc_take(conn->link, RC_DESC_MESSAGE, NULL);
	char *hdr = desc->small + sizeof(struct rc_header);
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	weft_copy_short(hdr, message->hdr, message->hdr_length);
	if (message->count)
		weft_copy_short(hdr + message->hdr_length, message->pieces->iov_base,
				message->length);
	desc->length = (uint32_t)length;
	desc->sequence = conn->sent++;
	desc->flags = 0;
	enqueue_message(conn, desc, &wr, RC_DATA);
	set_inline(&wr, &sge, desc->small, length);
	rc_post_now(conn, &wr);
}

bool weft_rc_send(struct weft_conn *base, const struct weft_message *message)
{
	struct rc_conn *conn = rc_conn_of(base);
	size_t length = sizeof(struct rc_header) + message->hdr_length + message->length;

	if (unlikely(conn->sent - conn->credited >= conn->window))
		return false;
	if (unlikely(length > SHORT_MAX || length > conn->link->max_inline || message->count > 1 ||
		     message->flags & (WEFT_URGENT | WEFT_FENCED | WEFT_SIGNALED) ||
		     !way_is_clear(conn)))
		return send_any(conn, message, length);
	send_short(conn, message, length);
	return true;
}

bool weft_rc_resend(struct rc_conn *conn, const struct rc_saved_msg *saved)
{
	struct rc_desc *desc;

	if (!has_room(conn, 1, saved->length))
		return false;
	desc = desc_get(conn->link, RC_DESC_MESSAGE, saved->length);
	desc->sequence = saved->sequence;
	/* What it was fenced behind has ended with the old queue pair. */
	desc->flags = (saved->flags & ~WEFT_FENCED) | WEFT_SIGNALED;
	memcpy(desc->data, saved->data, saved->length);
	post_message(conn, desc, RC_DATA);
	return true;
}

/* The last slot of all is the marker's. */
static struct rc_desc *control_desc(struct rc_conn *conn, enum rc_desc_kind kind, size_t length)
{
	if (conn->in_flight + (kind != RC_DESC_MARKER) >= RC_SEND_DEPTH || !conn->link->free_descs)
		return NULL;
	return desc_get(conn->link, kind, length);
}

bool weft_rc_send_control(struct rc_conn *conn, enum rc_message_kind kind)
{
	struct rc_desc *desc = control_desc(conn, RC_DESC_CONTROL, sizeof(struct rc_header));

	if (!desc)
		return false;
	desc->flags = kind == RC_FIN ? WEFT_SIGNALED | WEFT_URGENT : WEFT_SIGNALED;
	post_message(conn, desc, kind);
	return true;
}

/* A write of no bytes needs no key, and raises nothing at the peer. */
bool weft_rc_post_nop(struct rc_conn *conn, enum rc_desc_kind kind)
{
	struct rc_desc *desc = control_desc(conn, kind, 0);
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE };

	if (!desc)
		return false;
	enqueue(conn, desc, &wr, WEFT_SIGNALED);
	post(conn, &wr);
	return true;
}

void weft_rc_post_full_packets(struct rc_conn *conn)
{
	const struct weft_pin *page = &conn->link->nic->probe_pin;
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE,
				     .wr.rdma = { conn->page_iova, conn->page_rkey } };
	struct ibv_send_wr read;
	struct ibv_sge sge;

	if (conn->link->free_desc_count < 2)
		return;
	set_sge(&write, &sge, page, page->base, conn->mtu);
	read = write;
	read.opcode = IBV_WR_RDMA_READ;
	enqueue(conn, desc_get(conn->link, RC_DESC_CONTROL, 0), &write, WEFT_SIGNALED);
	enqueue(conn, desc_get(conn->link, RC_DESC_CONTROL, 0), &read, WEFT_SIGNALED);
	write.next = &read;
	post(conn, &write);
}

void weft_rc_settle(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->needs_signal)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
}

/* A small read, which succeeds only after the request before it, and brings back its cookie. */
static void enqueue_flush(struct rc_conn *conn, enum rc_desc_kind kind, void *cookie,
			  struct ibv_send_wr *wr, struct ibv_sge *sge)
{
	struct rc_desc *desc = desc_get(conn->link, kind, 0);

	desc->cookie = cookie;
	enqueue(conn, desc, wr, WEFT_SIGNALED);
	/* Its packet counts as the last of that request, which is not over without it. */
	desc->psn = conn->psn;
	wr->opcode = IBV_WR_RDMA_READ;
	wr->wr.rdma.remote_addr = conn->page_iova;
	wr->wr.rdma.rkey = conn->page_rkey;
	set_slab_sge(wr, sge, conn->link, desc->small, sizeof(uint64_t));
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

static inline void set_rdma(struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
			    const struct weft_offload *offload)
{
	wr->opcode = opcode;
	wr->wr.rdma.remote_addr = offload->iova;
	wr->wr.rdma.rkey = offload->rkey;
}

/* Ends the posting of an offload. */
static inline bool posted(struct rc_conn *conn, const struct ibv_send_wr *last)
{
	if (!(last->send_flags & IBV_SEND_SIGNALED)) {
		conn->needs_signal = true;
		rc_defer(conn);
	}
	return true;
}

static WEFT_NOINLINE bool post_write(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct rc_link *link = conn->link;
	bool inlined = offload->length <= link->max_inline;
	bool visible = offload->flags & WEFT_REMOTE_FLUSH;
	size_t copied = inlined || offload->pin ? 0 : offload->length;
	struct ibv_send_wr wr, flush;
	struct ibv_sge sge, flush_sge;
	struct rc_desc *desc;

	if (unlikely(!has_room(conn, 1 + visible, copied)))
		return false;
	desc = desc_get(link, RC_DESC_MODIFY, copied);
	enqueue(conn, desc, &wr, modify_flags(conn, offload) & (visible ? WEFT_FENCED : ~0U));
	count_packets(conn, offload->length);
	set_rdma(&wr, IBV_WR_RDMA_WRITE, offload);
	if (inlined)
		set_inline(&wr, &sge, offload->local, offload->length);
	else if (offload->pin)
		set_sge(&wr, &sge, offload->pin, offload->local, offload->length);
	else
		set_slab_sge(&wr, &sge, link, memcpy(desc->data, offload->local, copied), copied);

	/* The peer's NIC acknowledges a write before its host can see it, but answers a read after. */
	if (visible) {
		enqueue_flush(conn, RC_DESC_MODIFY, offload->cookie, &flush, &flush_sge);
		wr.next = &flush;
	} else {
		desc->cookie = offload->cookie;
	}
	post(conn, &wr);
	return visible || posted(conn, &wr);
}

/*
 * No canary is used twice: an old one may have got into the peer's memory, say in uninitialised
 * bytes that were written there. The stride is odd, and unlike a counter's.
 */
static inline void await_answer(struct rc_link *link, struct rc_desc *desc, void *place,
				void *destination)
{
	desc->destination = destination;
	if (!place)
		return;
	desc->canary = link->canary += UINT64_C(0x9e3779b97f4a7c15);
	memcpy(place, &desc->canary, sizeof(desc->canary));
}

static inline size_t copied_by_read(const struct weft_offload *offload)
{
	return offload->pin ? 0 : offload->length;
}

WEFT_INLINE struct rc_desc *enqueue_read(struct rc_conn *conn, const struct weft_offload *offload,
					 struct ibv_send_wr *wr, struct ibv_sge *sge,
					 unsigned int flags)
{
	struct rc_link *link = conn->link;
	struct rc_desc *desc = desc_get(link, RC_DESC_READ, copied_by_read(offload));

	conn->reads++;
	enqueue(conn, desc, wr, flags);
	count_packets(conn, offload->length);
	set_rdma(wr, IBV_WR_RDMA_READ, offload);
	if (offload->pin) {
		set_sge(wr, sge, offload->pin, offload->local, offload->length);
	} else {
		await_answer(link, desc, rc_canary_place(desc), offload->local);
		set_slab_sge(wr, sge, link, desc->data, offload->length);
	}
	return desc;
}

static WEFT_NOINLINE bool post_read(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	if (unlikely(!has_room(conn, 1, copied_by_read(offload))))
		return false;
	enqueue_read(conn, offload, &wr, &sge, offload->flags)->cookie = offload->cookie;
	post_or_hold(conn, &wr, is_streaming(conn, offload));
	return posted(conn, &wr);
}

bool weft_rc_post_flushed_read(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct ibv_send_wr wr, flush;
	struct ibv_sge sge, flush_sge;

	if (!has_room(conn, 2, copied_by_read(offload)))
		return false;
	enqueue_read(conn, offload, &wr, &sge, offload->flags & WEFT_FENCED);
	conn->reads++;
	enqueue_flush(conn, RC_DESC_READ, offload->cookie, &flush, &flush_sge);
	wr.next = &flush;
	post(conn, &wr);
	return true;
}

WEFT_INLINE void enqueue_atomic(struct rc_conn *conn, const struct weft_offload *offload,
				struct ibv_send_wr *wr, struct ibv_sge *sge, unsigned int flags)
{
	struct rc_link *link = conn->link;
	struct rc_desc *desc = desc_take(link, RC_DESC_MODIFY, offload->cookie);
	bool swap = offload->kind == WEFT_OFFLOAD_SWAP;

	desc->length = sizeof(uint64_t);
	await_answer(link, desc, desc->small, offload->local);
	enqueue(conn, desc, wr, flags);
	wr->opcode = swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
	wr->wr.atomic.remote_addr = offload->iova;
	wr->wr.atomic.rkey = offload->rkey;
	wr->wr.atomic.compare_add = swap ? offload->compare : offload->operand;
	wr->wr.atomic.swap = offload->operand;
	set_slab_sge(wr, sge, link, desc->small, sizeof(uint64_t));
}

static WEFT_NOINLINE bool post_atomic(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	if (unlikely(!has_room(conn, 1, sizeof(uint64_t))))
		return false;
	enqueue_atomic(conn, offload, &wr, &sge, modify_flags(conn, offload));
	post_or_hold(conn, &wr, is_streaming(conn, offload));
	return posted(conn, &wr);
}

/* These two are for a plain request. */
static WEFT_NOINLINE bool post_plain_atomic(struct rc_conn *conn,
					    const struct weft_offload *offload)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	enqueue_atomic(conn, offload, &wr, &sge, WEFT_SIGNALED);
	rc_post_now(conn, &wr);
	return true;
}

static WEFT_NOINLINE bool post_inline_write(struct rc_conn *conn,
					    const struct weft_offload *offload)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	enqueue(conn, desc_take(conn->link, RC_DESC_MODIFY, offload->cookie), &wr, WEFT_SIGNALED);
	set_rdma(&wr, IBV_WR_RDMA_WRITE, offload);
	set_inline(&wr, &sge, offload->local, offload->length);
	rc_post_now(conn, &wr);
	return true;
}

/* Signalled, unfenced, and with a doorbell of its own. */
static inline bool is_plain(const struct rc_conn *conn, const struct weft_offload *offload)
{
	return offload->flags == WEFT_SIGNALED && !conn->reads && way_is_clear(conn);
}

bool weft_rc_offload(struct weft_conn *base, const struct weft_offload *offload)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (offload->kind == WEFT_OFFLOAD_WRITE)
		return likely(offload->length <= conn->link->max_inline &&
			      is_plain(conn, offload)) ?
			       post_inline_write(conn, offload) :
			       post_write(conn, offload);
	if (offload->kind == WEFT_OFFLOAD_READ)
		return post_read(conn, offload);
	return likely(conn->in_flight <= STREAM_MIN && is_plain(conn, offload)) ?
		       post_plain_atomic(conn, offload) :
		       post_atomic(conn, offload);
}
