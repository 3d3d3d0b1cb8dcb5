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
	struct ibv_cq *cq;
	struct ibv_cq_ex *ex; /* the same queue, if it has the extended calls; else NULL */
	struct ibv_comp_channel *comp_channel;
	bool wakes_control; /* the channel's descriptor is among the set's control_fds too */
};

/* The object is zeroed. Close it after a failure too. */
int weft_verbs_cq_open(struct weft_verbs_cq *cq, struct weft_link_set *set, uint32_t size,
		       bool extended);
void weft_verbs_cq_close(struct weft_verbs_cq *cq);
/* For a link's arm call, which is also where the descriptor of a lost device is dropped. */
void weft_verbs_cq_arm(struct weft_verbs_cq *cq, bool urgent_only);
void weft_verbs_cq_read_receive(struct ibv_cq_ex *ex, struct ibv_wc *wc);

/*
 * As ibv_poll_cq(). It need give only wr_id and status, and for a receive, which has that bit in its
 * wr_id, also qp_num, byte_len, wc_flags and invalidated_rkey.
 */
WEFT_INLINE int weft_verbs_cq_poll(struct weft_verbs_cq *cq, struct ibv_wc *wcs, int most,
				   uint64_t receive_bit)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_cq_ex *ex = cq->ex;
	int err, count = 0;

	if (!ex)
		return ibv_poll_cq(cq->cq, most, wcs);
	err = ibv_start_poll(ex, &attr);
	if (err)
		return err == ENOENT ? 0 : -1;
	/* A failure of the queue itself shows again at the next start. */
	do {
		wcs[count].wr_id = ex->wr_id;
		wcs[count].status = ex->status;
		if (ex->wr_id & receive_bit)
			weft_verbs_cq_read_receive(ex, &wcs[count]);
	} while (++count < most && !ibv_next_poll(ex));
	ibv_end_poll(ex);
	return count;
}
