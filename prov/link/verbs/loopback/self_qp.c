#include <rdma/fi_errno.h>
#include "self_qp.h"

/* Between looks at the port. Also how long a flush may take: some devices never flush a late receive. */
#define LOOK_TIME (100 * WEFT_MILLISECOND)
#define RECEIVE_ID UINT64_MAX

enum {
	SPINS = 256
};

bool weft_loopback_port_is_down(struct weft_nic *nic)
{
	struct ibv_port_attr attr;

	return atomic_load(&nic->failed) ||
	       (!ibv_query_port(nic->context, nic->port.number, &attr) &&
		attr.state != IBV_PORT_ACTIVE);
}

void weft_loopback_disconnect(struct weft_nic *nic)
{
	struct weft_loopback *loopback = &nic->loopback;

	if (loopback->qp)
		ibv_destroy_qp(loopback->qp);
	if (loopback->cq)
		ibv_destroy_cq(loopback->cq);
	loopback->qp = NULL;
	loopback->cq = NULL;
}

int weft_loopback_create(struct weft_nic *nic, struct weft_qp_address *address)
{
	struct weft_loopback *loopback = &nic->loopback;
	struct weft_qp_attr attr = { .pd = nic->pd, .depth = WEFT_LOOPBACK_BATCH };

	weft_loopback_disconnect(nic);
	/* One more for the receive queue, which cannot be empty on every device. */
	loopback->cq = ibv_create_cq(nic->context, WEFT_LOOPBACK_BATCH + 1, NULL, NULL, 0);
	if (!loopback->cq)
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	attr.cq = loopback->cq;
	return weft_qp_create_rc(nic, &attr, &loopback->qp, address);
}

int weft_loopback_connect(struct weft_nic *nic)
{
	struct weft_loopback *loopback = &nic->loopback;
	struct weft_qp_address address = { 0 };
	int err;

	if (likely(loopback->qp && !load_relaxed(&loopback->stale)))
		return 0;
	atomic_store(&loopback->stale, false);
	err = weft_loopback_create(nic, &address) ?:
		      weft_qp_connect(nic, loopback->qp, &address, &address,
				      WEFT_LOOPBACK_TIME / 2);
	loopback->psn = address.first_psn;
	if (err)
		weft_loopback_disconnect(nic);
	return err;
}

/* Time may pass with this process stopped, so a poll comes between the verdict and giving up. */
int weft_loopback_await(struct weft_nic *nic, struct ibv_wc *wc)
{
	uint64_t start = 0, next_look = 0;
	unsigned int rounds = 0;
	int polled, err = 0;

	for (unsigned int spins = 0; !(polled = ibv_poll_cq(nic->loopback.cq, 1, wc)); spins++) {
		if (err)
			return err;
		if (spins < SPINS)
			continue;
		if (!start) {
			start = weft_now();
			next_look = start + LOOK_TIME;
		} else if (weft_now() > start + WEFT_LOOPBACK_TIME) {
			err = -FI_ETIMEDOUT;
		} else if (weft_now() > next_look) {
			err = weft_loopback_port_is_down(nic) ? -FI_ENETDOWN : 0;
			next_look = weft_now() + LOOK_TIME;
		}
		weft_back_off(&rounds);
	}
	return polled > 0 && wc->status == IBV_WC_SUCCESS ? 0 : -FI_EIO;
}

/* A receive is flushed by the responder, which is then no longer in the middle of a packet. */
int weft_loopback_stop(struct weft_nic *nic, uint32_t *psn)
{
	struct ibv_recv_wr receive = { .wr_id = RECEIVE_ID }, *bad;
	struct weft_loopback *loopback = &nic->loopback;
	bool flushed = false;
	unsigned int rounds = 0;
	uint64_t deadline;
	struct ibv_wc wc;
	int polled;

	ibv_post_recv(loopback->qp, &receive, &bad);
	weft_qp_to_error(loopback->qp);
	deadline = weft_now() + LOOK_TIME;
	while ((polled = ibv_poll_cq(loopback->cq, 1, &wc)) > 0 ||
	       (!polled && !flushed && weft_now() < deadline)) {
		flushed |= polled && wc.wr_id == RECEIVE_ID;
		if (!polled)
			weft_back_off(&rounds);
	}
	return weft_qp_query_stop_psn(loopback->qp, psn);
}

void weft_loopback_close(struct weft_nic *nic)
{
	weft_loopback_disconnect(nic);
	weft_nic_unpin(&nic->loopback.pin);
}
