/*
 * The one datagram queue pair of a link, and its pinned buffers. A buffer is in use only while the
 * NIC has it, so no peer can keep one from the others.
 *
 * Locking: the worker's lock.
 */
#pragma once

#include "link/verbs/path.h"
#include "link/verbs/thread_domain.h"
#include "link/verbs/cq.h"

enum {
	UD_BATCH = 16,
	UD_GRH_SIZE = 40,
	/* Keys with the top bit set are privileged. */
	UD_QKEY = 0x77656674,
};

struct ud_qp {
	struct weft_nic *nic;
	struct weft_qp_handler *handler;
	struct ibv_qp *qp; /* NULL only while it has failed */
	struct ibv_cq *sends;
	struct weft_verbs_cq receives;
	bool failed; /* until it is reset or replaced */

	/* One slab: a ring of send buffers, then the receive buffers. */
	struct weft_pin pin;
	char *send_buffers, *receive_buffers;
	uint32_t mtu, max_inline;
	uint32_t send_count, receive_count; /* powers of two */

	/* Counts of the sends that have reached each stage. */
	uint64_t staged, posted, signalled, completed;
	struct ibv_send_wr wrs[UD_BATCH];
	struct ibv_sge sges[UD_BATCH];

	struct weft_thread_domain domain;
	struct weft_qp_address address;
	uint16_t pkey_index; /* that it was brought up with */
};

/* It is zeroed. Close it after a failure too. */
int weft_ud_qp_open(struct ud_qp *qp, struct weft_link_set *set, struct weft_nic *nic,
		    struct weft_qp_handler *handler);
void weft_ud_qp_close(struct ud_qp *qp);
/* Empties one that has failed, and takes it to RTS again. It keeps its number, so peers notice only losses. */
int weft_ud_qp_reset(struct ud_qp *qp);
/* Where that does not work. Even after a failure, it has lost its address. */
int weft_ud_qp_replace(struct ud_qp *qp);

/* Posts the staged sends. */
void weft_ud_qp_post(struct ud_qp *qp);
/* Takes the completions of sends. */
void weft_ud_qp_reap(struct ud_qp *qp);
/* Gives the buffers of those completions back to the NIC. */
void weft_ud_qp_refill(struct ud_qp *qp, const struct ibv_wc *wcs, int count);

static inline char *ud_receive_buffer(const struct ud_qp *qp, uint64_t index)
{
	return qp->receive_buffers + index * (qp->mtu + WEFT_CACHE_LINE);
}

static inline char *ud_next_send_buffer(const struct ud_qp *qp)
{
	return qp->send_buffers + (qp->staged & (qp->send_count - 1)) * qp->mtu;
}

/* The buffer for the next send, or NULL if there is no room. */
static inline void *ud_qp_reserve(struct ud_qp *qp)
{
	if (unlikely(qp->staged - qp->completed == qp->send_count)) {
		weft_ud_qp_post(qp);
		weft_ud_qp_reap(qp);
		if (qp->staged - qp->completed == qp->send_count)
			return NULL;
	}
	return unlikely(qp->failed) ? NULL : ud_next_send_buffer(qp);
}

/* Sends the reserved buffer with the next post. The flags are of enum ibv_send_flags. */
static inline void ud_qp_stage(struct ud_qp *qp, struct ibv_ah *handle, uint32_t qpn, size_t length,
			       unsigned int flags)
{
	uint64_t index = qp->staged - qp->posted;
	struct ibv_send_wr *wr = &qp->wrs[index];

	qp->sges[index] = (struct ibv_sge){ (uintptr_t)ud_next_send_buffer(qp), (uint32_t)length,
					    qp->pin.lkey };
	wr->wr_id = ++qp->staged;
	if (flags & IBV_SEND_SIGNALED || qp->staged - qp->signalled >= qp->send_count / 4) {
		flags |= IBV_SEND_SIGNALED;
		qp->signalled = qp->staged;
	}
	wr->next = wr + 1;
	wr->sg_list = &qp->sges[index];
	wr->num_sge = 1;
	wr->opcode = IBV_WR_SEND;
	wr->send_flags = flags | (length <= qp->max_inline ? IBV_SEND_INLINE : 0);
	wr->wr.ud.ah = handle;
	wr->wr.ud.remote_qpn = qpn;
	wr->wr.ud.remote_qkey = UD_QKEY;
	if (index == UD_BATCH - 1)
		weft_ud_qp_post(qp);
}
