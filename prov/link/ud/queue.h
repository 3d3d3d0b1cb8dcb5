/*
 * The one datagram queue pair of a link, and its pinned buffers. A buffer is in use only while the
 * NIC has it, so no peer can keep one from the others.
 *
 * Locking: the hub's lock.
 */
#pragma once

#include "link/verbs/path.h"
#include "link/verbs/thread_domain.h"
#include "link/verbs/completions.h"

enum {
	UD_BATCH = 16,
	UD_GRH_SIZE = 40,
	/* Keys with the top bit set are privileged. */
	UD_QKEY = 0x77656674,
};

struct ud_queue {
	struct weft_nic *nic;
	struct ibv_qp *qp;
	struct ibv_cq *sends;
	struct weft_completions receives;
	bool failed; /* until it is reset */

	/* One slab: a ring of send buffers, then the receive buffers. */
	struct weft_pin pin;
	char *send_buffers, *receive_buffers;
	uint32_t mtu, max_inline;
	uint32_t send_count, receive_count; /* powers of two */

	/* Sends, in the order of their lives. */
	uint64_t staged, posted, signalled, completed;
	struct ibv_send_wr requests[UD_BATCH];
	struct ibv_sge pieces[UD_BATCH];

	struct weft_thread_domain domain;
	struct weft_qp_address address;
};

/* The queue is zeroed. Close it after a failure too. */
int weft_ud_queue_open(struct ud_queue *queue, struct weft_hub *hub, struct weft_qp_owner *owner);
void weft_ud_queue_close(struct ud_queue *queue);
/* Empties it and takes it to RTS again. It keeps its number, so peers notice only losses. */
int weft_ud_queue_reset(struct ud_queue *queue);

/* Posts the staged sends. */
void weft_ud_queue_post(struct ud_queue *queue);
/* Takes the completions of sends. */
void weft_ud_queue_reap(struct ud_queue *queue);
/* Gives the buffers of those completions back to the NIC. */
void weft_ud_queue_refill(struct ud_queue *queue, const struct ibv_wc *completions, int count);

static inline char *ud_receive_buffer(const struct ud_queue *queue, uint64_t index)
{
	return queue->receive_buffers + index * (queue->mtu + WEFT_CACHE_LINE);
}

static inline char *ud_next_send_buffer(const struct ud_queue *queue)
{
	return queue->send_buffers + (queue->staged & (queue->send_count - 1)) * queue->mtu;
}

/* The buffer for the next send, or NULL if there is no room. */
static inline void *ud_queue_reserve(struct ud_queue *queue)
{
	if (unlikely(queue->staged - queue->completed == queue->send_count)) {
		weft_ud_queue_post(queue);
		weft_ud_queue_reap(queue);
		if (queue->staged - queue->completed == queue->send_count)
			return NULL;
	}
	return unlikely(queue->failed) ? NULL : ud_next_send_buffer(queue);
}

/* Sends the reserved buffer with the next post. The flags are of enum ibv_send_flags. */
static inline void ud_queue_stage(struct ud_queue *queue, struct ibv_ah *handle, uint32_t number,
				  size_t length, unsigned int flags)
{
	uint64_t index = queue->staged - queue->posted;
	struct ibv_send_wr *request = &queue->requests[index];

	queue->pieces[index] = (struct ibv_sge){ (uintptr_t)ud_next_send_buffer(queue),
						 (uint32_t)length, queue->pin.lkey };
	request->wr_id = ++queue->staged;
	if (flags & IBV_SEND_SIGNALED ||
	    queue->staged - queue->signalled >= queue->send_count / 4) {
		flags |= IBV_SEND_SIGNALED;
		queue->signalled = queue->staged;
	}
	request->next = request + 1;
	request->sg_list = &queue->pieces[index];
	request->num_sge = 1;
	request->opcode = IBV_WR_SEND;
	request->send_flags = flags | (length <= queue->max_inline ? IBV_SEND_INLINE : 0);
	request->wr.ud.ah = handle;
	request->wr.ud.remote_qpn = number;
	request->wr.ud.remote_qkey = UD_QKEY;
	if (index == UD_BATCH - 1)
		weft_ud_queue_post(queue);
}
