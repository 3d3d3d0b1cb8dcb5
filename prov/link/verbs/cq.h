/*
 * A completion queue that wakes a link set's sleepers, and the service thread.
 *
 * Locking: the worker's lock.
 */
#pragma once

#include "link/core/link_impl.h"
#include "nic_impl.h"

struct weft_verbs_cq {
	struct weft_link_set *set;
	struct weft_nic *nic;
	struct ibv_cq *cq;
	struct ibv_cq_ex *ex; /* the same queue, if it has the extended calls; else NULL */
	struct ibv_comp_channel *comp_channel;
	uint64_t check_time; /* until the next look at a program that polls; see the arm call */
	bool wakes_control;  /* the channel's descriptor is among the set's control_fds too */
	bool dormant;	     /* and so it is meanwhile */
	bool armed_for_all;  /* and no event has been taken since */
};

/* The object is zeroed. Close it after a failure too. */
int weft_verbs_cq_open(struct weft_verbs_cq *cq, struct weft_link_set *set, struct weft_nic *nic,
		       uint32_t size, bool extended);
void weft_verbs_cq_close(struct weft_verbs_cq *cq);
/* For a link's arm call, which is also where the descriptor of a lost device is dropped. */
void weft_verbs_cq_arm(struct weft_verbs_cq *cq, bool urgent_only);
void weft_verbs_cq_set_dormant(struct weft_verbs_cq *cq, bool dormant);
/* The rest of an extended poll. The first is in wcs, and the queue is at the second. */
int weft_verbs_cq_poll_on(struct ibv_cq_ex *ex, struct ibv_wc *wcs, int most, uint64_t receive_bit);

WEFT_INLINE void weft_verbs_cq_read(struct ibv_cq_ex *ex, struct ibv_wc *wc, uint64_t receive_bit)
{
	wc->wr_id = ex->wr_id;
	wc->status = ex->status;
	if (!(ex->wr_id & receive_bit))
		return;
	wc->qp_num = ibv_wc_read_qp_num(ex);
	if (unlikely(wc->status != IBV_WC_SUCCESS))
		return;
	wc->byte_len = ibv_wc_read_byte_len(ex);
	wc->wc_flags = ibv_wc_read_wc_flags(ex);
	if (unlikely(wc->wc_flags & IBV_WC_WITH_INV))
		wc->invalidated_rkey = ibv_wc_read_invalidated_rkey(ex);
}

/*
 * As ibv_poll_cq(). It need give only wr_id and status, and for a receive, which has that bit in its
 * wr_id, also qp_num, byte_len, wc_flags and invalidated_rkey.
 */
WEFT_INLINE int weft_verbs_cq_poll(struct weft_verbs_cq *cq, struct ibv_wc *wcs, int most,
				   uint64_t receive_bit)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_cq_ex *ex = cq->ex;
	int err;

	if (!ex)
		return ibv_poll_cq(cq->cq, most, wcs);
	err = ibv_start_poll(ex, &attr);
	if (err)
		return err == ENOENT ? 0 : -1;
	weft_verbs_cq_read(ex, wcs, receive_bit);
	/* A failure of the queue itself shows again at the next start. */
	if (most > 1 && !ibv_next_poll(ex))
		return weft_verbs_cq_poll_on(ex, wcs, most, receive_bit);
	ibv_end_poll(ex);
	return 1;
}
