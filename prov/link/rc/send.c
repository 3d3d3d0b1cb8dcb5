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

static inline bool has_room(struct rc_conn *conn, uint32_t requests, size_t copied)
{
	bool buffered = copied > RC_SMALL_SIZE;

	return likely(conn->in_flight + requests <= conn->depth &&
		      rc_is_plentiful(conn->link, buffered)) ||
	       weft_rc_find_room(conn, requests, buffered);
}

static inline struct rc_work *work_take(struct rc_link *link, enum rc_work_kind kind, void *cookie)
{
	struct rc_work *work = link->free_works;

	link->free_works = work->next;
	link->free_work_count--;
	work->kind = kind;
	work->cookie = cookie;
	return work;
}

static inline struct rc_work *work_get(struct rc_link *link, enum rc_work_kind kind, size_t copied)
{
	struct rc_work *work = work_take(link, kind, NULL);

	work->length = (uint32_t)copied;
	if (copied > RC_SMALL_SIZE) {
		work->data = link->free_buffers;
		link->free_buffers = *(void **)work->data;
		link->free_buffer_count--;
	}
	return work;
}

/*
 * Only a signalled completion frees the requests before it. Signalling all of them while the pools
 * are half empty keeps idle connections from holding more than the other half.
 */
static inline bool signal_due(const struct rc_conn *conn)
{
	const struct rc_link *link = conn->link;

	return conn->unsignalled >= SIGNAL_EVERY || link->free_work_count < link->lean_works ||
	       link->free_buffer_count < link->buffer_count / 2;
}

/* Accounts for a request that is about to be posted, and fills in what all have in common. */
WEFT_INLINE void enqueue(struct rc_conn *conn, struct rc_work *work, struct ibv_send_wr *request,
			 unsigned int flags)
{
	request->wr_id = work->id += UINT64_C(1) << 32;
	request->next = NULL;
	request->send_flags = flags & WEFT_FENCED ? IBV_SEND_FENCE : 0;
	if (likely(flags & WEFT_AWAITED) || signal_due(conn)) {
		request->send_flags |= IBV_SEND_SIGNALED;
		conn->unsignalled = 0;
		conn->owes_signal = false;
	} else {
		conn->unsignalled++;
	}
	work->conn = conn;
	work->packet = conn->packet++;
	rc_fifo_push(&conn->posted, work);
	conn->in_flight++;
}

/* After enqueue(), for data that is not inline. A read takes a number for each packet of its answer. */
static inline void count_packets(struct rc_conn *conn, size_t length)
{
	if (length > conn->mtu)
		conn->packet += (uint32_t)((length - 1) / conn->mtu);
}

static inline void point_at(struct ibv_send_wr *request, struct ibv_sge *piece,
			    const struct weft_pin *pin, const void *data, size_t length)
{
	*piece = (struct ibv_sge){ weft_pin_iova(pin, data), (uint32_t)length, pin->lkey };
	request->sg_list = piece;
	request->num_sge = 1;
}

/* The slab's iova is its address. */
static inline void point_at_slab(struct ibv_send_wr *request, struct ibv_sge *piece,
				 const struct rc_link *link, const void *data, size_t length)
{
	*piece = (struct ibv_sge){ (uintptr_t)data, (uint32_t)length, link->pin.lkey };
	request->sg_list = piece;
	request->num_sge = 1;
}

static inline void point_inline(struct ibv_send_wr *request, struct ibv_sge *piece,
				const void *data, size_t length)
{
	*piece = (struct ibv_sge){ (uintptr_t)data, (uint32_t)length, 0 };
	request->sg_list = piece;
	request->num_sge = 1;
	request->send_flags |= IBV_SEND_INLINE;
}

static inline void post_or_hold(struct rc_conn *conn, struct ibv_send_wr *request, bool patient)
{
	struct rc_link *link = conn->link;

	if (unlikely(patient || link->chain.count || weft_batch_is_open(link->link.hub)))
		weft_rc_chain(conn, request, patient);
	else
		rc_ring(conn, request);
	if (unlikely(!link->rounds.wanted))
		weft_rc_want_round(link);
}

static inline void post(struct rc_conn *conn, struct ibv_send_wr *request)
{
	post_or_hold(conn, request, false);
}

/* Whether there is room for a small request, and nothing to do for it but to ring the doorbell. */
static inline bool way_is_clear(const struct rc_conn *conn)
{
	const struct rc_link *link = conn->link;

	return conn->in_flight < conn->depth && rc_is_plentiful(link, false) &&
	       !link->chain.count && !weft_batch_is_open(link->link.hub) && link->rounds.wanted;
}

/* Whoever streams requests for results has to poll for them, so they can wait for that. */
static inline bool is_streaming(const struct rc_conn *conn, const struct weft_offload *offload)
{
	return offload->local && conn->in_flight - conn->unsignalled > STREAM_MIN;
}

/* Enqueues all of the request but its data. */
WEFT_INLINE void enqueue_message(struct rc_conn *conn, struct rc_work *work,
				 struct ibv_send_wr *request, enum rc_message_kind kind)
{
	*(struct rc_header *)(void *)work->data = (struct rc_header){ conn->received, kind };
	conn->reported = conn->received;
	enqueue(conn, work, request, work->flags);
	request->opcode = IBV_WR_SEND;
	if (work->flags & WEFT_URGENT)
		request->send_flags |= IBV_SEND_SOLICITED;
}

WEFT_INLINE void post_message(struct rc_conn *conn, struct rc_work *work, enum rc_message_kind kind)
{
	struct rc_link *link = conn->link;
	struct ibv_send_wr request;
	struct ibv_sge piece;

	enqueue_message(conn, work, &request, kind);
	if (work->length <= link->max_inline) {
		point_inline(&request, &piece, work->data, work->length);
	} else {
		count_packets(conn, work->length);
		point_at_slab(&request, &piece, link, work->data, work->length);
	}
	post(conn, &request);
}

static WEFT_NOINLINE bool send_any(struct rc_conn *conn, const struct weft_message *message,
				   size_t length)
{
	struct rc_work *work;
	char *payload;

	if (unlikely(!has_room(conn, 1, length)))
		return false;
	work = work_get(conn->link, RC_WORK_MESSAGE, length);
	work->sequence = conn->sent++;
	work->flags = message->flags;
	payload = weft_copy(work->data + sizeof(struct rc_header), message->head,
			    message->head_length);
	weft_iov_gather(payload, message->pieces, message->count);
	post_message(conn, work, RC_DATA);
	return true;
}

/* The way is clear. The message is inline, has at most one piece, and no flag that counts here. */
WEFT_INLINE void send_short(struct rc_conn *conn, const struct weft_message *message, size_t length)
{
	struct rc_work *work = work_take(conn->link, RC_WORK_MESSAGE, NULL);
	char *head = work->small + sizeof(struct rc_header);
	struct ibv_send_wr request;
	struct ibv_sge piece;

	weft_copy_short(head, message->head, message->head_length);
	if (message->count)
		weft_copy_short(head + message->head_length, message->pieces->iov_base,
				message->length);
	work->length = (uint32_t)length;
	work->sequence = conn->sent++;
	work->flags = 0;
	enqueue_message(conn, work, &request, RC_DATA);
	point_inline(&request, &piece, work->small, length);
	rc_ring(conn, &request);
}

bool weft_rc_send(struct weft_conn *base, const struct weft_message *message)
{
	struct rc_conn *conn = rc_conn_of(base);
	size_t length = sizeof(struct rc_header) + message->head_length + message->length;

	if (unlikely(conn->sent - conn->credited >= conn->window))
		return false;
	if (unlikely(length > SHORT_MAX || length > conn->link->max_inline || message->count > 1 ||
		     message->flags & (WEFT_URGENT | WEFT_FENCED | WEFT_AWAITED) ||
		     !way_is_clear(conn)))
		return send_any(conn, message, length);
	send_short(conn, message, length);
	return true;
}

bool weft_rc_resend(struct rc_conn *conn, const struct rc_kept *kept)
{
	struct rc_work *work;

	if (!has_room(conn, 1, kept->length))
		return false;
	work = work_get(conn->link, RC_WORK_MESSAGE, kept->length);
	work->sequence = kept->sequence;
	/* What it was fenced behind has ended with the old queue pair. */
	work->flags = (kept->flags & ~WEFT_FENCED) | WEFT_AWAITED;
	memcpy(work->data, kept->data, kept->length);
	post_message(conn, work, RC_DATA);
	return true;
}

/* The last slot of all is the marker's. */
static struct rc_work *control_work(struct rc_conn *conn, enum rc_work_kind kind, size_t length)
{
	if (conn->in_flight + (kind != RC_WORK_MARKER) >= RC_SEND_DEPTH || !conn->link->free_works)
		return NULL;
	return work_get(conn->link, kind, length);
}

bool weft_rc_send_control(struct rc_conn *conn, enum rc_message_kind kind)
{
	struct rc_work *work = control_work(conn, RC_WORK_CONTROL, sizeof(struct rc_header));

	if (!work)
		return false;
	work->flags = kind == RC_FAREWELL ? WEFT_AWAITED | WEFT_URGENT : WEFT_AWAITED;
	post_message(conn, work, kind);
	return true;
}

/* A write of no bytes needs no key, and raises nothing at the peer. */
bool weft_rc_post_nothing(struct rc_conn *conn, enum rc_work_kind kind)
{
	struct rc_work *work = control_work(conn, kind, 0);
	struct ibv_send_wr request = { .opcode = IBV_WR_RDMA_WRITE };

	if (!work)
		return false;
	enqueue(conn, work, &request, WEFT_AWAITED);
	post(conn, &request);
	return true;
}

void weft_rc_post_full_packets(struct rc_conn *conn)
{
	const struct weft_pin *page = &conn->link->nic->open_pin;
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE,
				     .wr.rdma = { conn->page_iova, conn->page_rkey } };
	struct ibv_send_wr read;
	struct ibv_sge piece;

	if (conn->link->free_work_count < 2)
		return;
	point_at(&write, &piece, page, page->base, conn->mtu);
	read = write;
	read.opcode = IBV_WR_RDMA_READ;
	enqueue(conn, work_get(conn->link, RC_WORK_CONTROL, 0), &write, WEFT_AWAITED);
	enqueue(conn, work_get(conn->link, RC_WORK_CONTROL, 0), &read, WEFT_AWAITED);
	write.next = &read;
	post(conn, &write);
}

void weft_rc_settle(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->owes_signal)
		weft_rc_post_nothing(conn, RC_WORK_CONTROL);
}

/* A small read, which succeeds only after the request before it, and brings back its cookie. */
static void chain_flush(struct rc_conn *conn, enum rc_work_kind kind, void *cookie,
			struct ibv_send_wr *request, struct ibv_sge *piece)
{
	struct rc_work *work = work_get(conn->link, kind, 0);

	work->cookie = cookie;
	enqueue(conn, work, request, WEFT_AWAITED);
	/* Its packet counts as the last of that request, which is not over without it. */
	work->packet = conn->packet;
	request->opcode = IBV_WR_RDMA_READ;
	request->wr.rdma.remote_addr = conn->page_iova;
	request->wr.rdma.rkey = conn->page_rkey;
	point_at_slab(request, piece, conn->link, work->small, sizeof(uint64_t));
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

static inline void aim(struct ibv_send_wr *request, enum ibv_wr_opcode opcode,
		       const struct weft_offload *offload)
{
	request->opcode = opcode;
	request->wr.rdma.remote_addr = offload->iova;
	request->wr.rdma.rkey = offload->rkey;
}

/* Ends the posting of an offload. */
static inline bool posted(struct rc_conn *conn, const struct ibv_send_wr *last)
{
	if (!(last->send_flags & IBV_SEND_SIGNALED)) {
		conn->owes_signal = true;
		rc_add_chore(conn);
	}
	return true;
}

static WEFT_NOINLINE bool post_write(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct rc_link *link = conn->link;
	bool inlined = offload->length <= link->max_inline;
	bool visible = offload->flags & WEFT_VISIBLE;
	size_t copied = inlined || offload->pin ? 0 : offload->length;
	struct ibv_send_wr request, flush;
	struct ibv_sge piece, flush_piece;
	struct rc_work *work;

	if (unlikely(!has_room(conn, 1 + visible, copied)))
		return false;
	work = work_get(link, RC_WORK_MODIFY, copied);
	enqueue(conn, work, &request, modify_flags(conn, offload) & (visible ? WEFT_FENCED : ~0U));
	count_packets(conn, offload->length);
	aim(&request, IBV_WR_RDMA_WRITE, offload);
	if (inlined)
		point_inline(&request, &piece, offload->local, offload->length);
	else if (offload->pin)
		point_at(&request, &piece, offload->pin, offload->local, offload->length);
	else
		point_at_slab(&request, &piece, link, memcpy(work->data, offload->local, copied),
			      copied);

	/* The peer's NIC acknowledges a write before its host can see it, but answers a read after. */
	if (visible) {
		chain_flush(conn, RC_WORK_MODIFY, offload->cookie, &flush, &flush_piece);
		request.next = &flush;
	} else {
		work->cookie = offload->cookie;
	}
	post(conn, &request);
	return visible || posted(conn, &request);
}

/*
 * No canary is used twice: an old one may have got into the peer's memory, say in uninitialised
 * bytes that were written there. The stride is odd, and unlike a counter's.
 */
static inline void await_answer(struct rc_link *link, struct rc_work *work, void *place,
				void *destination)
{
	work->destination = destination;
	if (!place)
		return;
	work->canary = link->canary += UINT64_C(0x9e3779b97f4a7c15);
	memcpy(place, &work->canary, sizeof(work->canary));
}

static inline size_t copied_by_read(const struct weft_offload *offload)
{
	return offload->pin ? 0 : offload->length;
}

WEFT_INLINE struct rc_work *enqueue_read(struct rc_conn *conn, const struct weft_offload *offload,
					 struct ibv_send_wr *request, struct ibv_sge *piece,
					 unsigned int flags)
{
	struct rc_link *link = conn->link;
	struct rc_work *work = work_get(link, RC_WORK_READ, copied_by_read(offload));

	conn->reads++;
	enqueue(conn, work, request, flags);
	count_packets(conn, offload->length);
	aim(request, IBV_WR_RDMA_READ, offload);
	if (offload->pin) {
		point_at(request, piece, offload->pin, offload->local, offload->length);
	} else {
		await_answer(link, work, rc_canary_place(work), offload->local);
		point_at_slab(request, piece, link, work->data, offload->length);
	}
	return work;
}

static WEFT_NOINLINE bool post_read(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct ibv_send_wr request;
	struct ibv_sge piece;

	if (unlikely(!has_room(conn, 1, copied_by_read(offload))))
		return false;
	enqueue_read(conn, offload, &request, &piece, offload->flags)->cookie = offload->cookie;
	post_or_hold(conn, &request, is_streaming(conn, offload));
	return posted(conn, &request);
}

bool weft_rc_post_witnessed_read(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct ibv_send_wr request, witness;
	struct ibv_sge piece, witness_piece;

	if (!has_room(conn, 2, copied_by_read(offload)))
		return false;
	enqueue_read(conn, offload, &request, &piece, offload->flags & WEFT_FENCED);
	conn->reads++;
	chain_flush(conn, RC_WORK_READ, offload->cookie, &witness, &witness_piece);
	request.next = &witness;
	post(conn, &request);
	return true;
}

WEFT_INLINE void enqueue_atomic(struct rc_conn *conn, const struct weft_offload *offload,
				struct ibv_send_wr *request, struct ibv_sge *piece,
				unsigned int flags)
{
	struct rc_link *link = conn->link;
	struct rc_work *work = work_take(link, RC_WORK_MODIFY, offload->cookie);
	bool swap = offload->kind == WEFT_OFFLOAD_SWAP;

	work->length = sizeof(uint64_t);
	await_answer(link, work, work->small, offload->local);
	enqueue(conn, work, request, flags);
	request->opcode = swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
	request->wr.atomic.remote_addr = offload->iova;
	request->wr.atomic.rkey = offload->rkey;
	request->wr.atomic.compare_add = swap ? offload->compare : offload->operand;
	request->wr.atomic.swap = offload->operand;
	point_at_slab(request, piece, link, work->small, sizeof(uint64_t));
}

static WEFT_NOINLINE bool post_atomic(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct ibv_send_wr request;
	struct ibv_sge piece;

	if (unlikely(!has_room(conn, 1, sizeof(uint64_t))))
		return false;
	enqueue_atomic(conn, offload, &request, &piece, modify_flags(conn, offload));
	post_or_hold(conn, &request, is_streaming(conn, offload));
	return posted(conn, &request);
}

/* These two are for a plain request. */
static WEFT_NOINLINE bool post_plain_atomic(struct rc_conn *conn,
					    const struct weft_offload *offload)
{
	struct ibv_send_wr request;
	struct ibv_sge piece;

	enqueue_atomic(conn, offload, &request, &piece, WEFT_AWAITED);
	rc_ring(conn, &request);
	return true;
}

static WEFT_NOINLINE bool post_inline_write(struct rc_conn *conn,
					    const struct weft_offload *offload)
{
	struct ibv_send_wr request;
	struct ibv_sge piece;

	enqueue(conn, work_take(conn->link, RC_WORK_MODIFY, offload->cookie), &request,
		WEFT_AWAITED);
	aim(&request, IBV_WR_RDMA_WRITE, offload);
	point_inline(&request, &piece, offload->local, offload->length);
	rc_ring(conn, &request);
	return true;
}

/* Signalled, unfenced, and with a doorbell of its own. */
static inline bool is_plain(const struct rc_conn *conn, const struct weft_offload *offload)
{
	return offload->flags == WEFT_AWAITED && !conn->reads && way_is_clear(conn);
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
