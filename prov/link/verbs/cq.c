#include <fcntl.h>
#include "cq.h"

#define CHECK_TIME_MAX (32 * WEFT_MILLISECOND)

/* Only the extended calls can do without the driver's lock. */
static struct ibv_cq *create(struct weft_verbs_cq *cq, const struct weft_nic *nic, uint32_t size,
			     bool extended)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = size,
		.channel = cq->comp_channel,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};

	if (extended && !(nic->quirks & WEFT_QUIRK_NO_CQ_EX)) {
		errno = 0;
		cq->ex = ibv_create_cq_ex(nic->context, &attr);
		if (cq->ex || errno == ENOMEM)
			return ibv_cq_ex_to_cq(cq->ex);
	}
	return ibv_create_cq(nic->context, (int)size, NULL, cq->comp_channel, 0);
}

int weft_verbs_cq_open(struct weft_verbs_cq *cq, struct weft_link_set *set, struct weft_nic *nic,
		       uint32_t size, bool extended)
{
	struct ibv_context *context = nic->context;
	int err;

	cq->set = set;
	cq->nic = nic;
	cq->comp_channel = ibv_create_comp_channel(context);
	if (!cq->comp_channel || fcntl(cq->comp_channel->fd, F_SETFL, O_NONBLOCK))
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	cq->cq = create(cq, nic, size, extended);
	if (!cq->cq)
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	err = weft_poller_add(&set->data_fds, cq->comp_channel->fd, EPOLLIN, NULL);
	/* Under manual progress the service thread watches the control set alone. */
	cq->wakes_control = !load_relaxed(&set->progress.automatic);
	if (!err && cq->wakes_control)
		err = weft_poller_add(&set->control_fds, cq->comp_channel->fd, EPOLLIN, NULL);
	return err;
}

static void unwatch(struct weft_verbs_cq *cq)
{
	weft_poller_remove(&cq->set->control_fds, cq->comp_channel->fd, NULL);
	weft_poller_remove(&cq->set->data_fds, cq->comp_channel->fd, NULL);
}

void weft_verbs_cq_close(struct weft_verbs_cq *cq)
{
	if (cq->cq)
		ibv_destroy_cq(cq->cq);
	if (!cq->comp_channel)
		return;
	unwatch(cq);
	ibv_destroy_comp_channel(cq->comp_channel);
}

static void take_events(struct weft_verbs_cq *cq)
{
	struct ibv_cq *notified;
	void *context;

	while (!ibv_get_cq_event(cq->comp_channel, &notified, &context)) {
		ibv_ack_cq_events(notified, 1);
		cq->armed_for_all = false;
	}
}

/* Devices differ in what a request for solicited events does to one for all that still stands. */
static int ask_for_event(struct weft_verbs_cq *cq, bool solicited_only)
{
	cq->armed_for_all |= !solicited_only;
	return ibv_req_notify_cq(cq->cq, !cq->armed_for_all);
}

/* If the descriptor cannot be watched, ticks look at the queue instead. */
void weft_verbs_cq_set_dormant(struct weft_verbs_cq *cq, bool dormant)
{
	struct weft_link_set *set = cq->set;
	int fd = cq->comp_channel->fd;

	if (atomic_load(&cq->nic->failed)) {
		unwatch(cq);
		return;
	}
	if (!dormant) {
		if (cq->dormant && !cq->wakes_control)
			weft_poller_remove(&set->control_fds, fd, NULL);
		cq->dormant = false;
		return;
	}
	cq->dormant = cq->dormant || cq->wakes_control ||
		      !weft_poller_add(&set->control_fds, fd, EPOLLIN, NULL);
	take_events(cq);
	if (!cq->dormant || ask_for_event(cq, false))
		weft_progress_tick_at(set, weft_now() + WEFT_MILLISECOND);
}

/*
 * Only this and the call above take events from the descriptor, and they always ask for the next. So a
 * sleeper is woken whoever else polls or arms after it.
 */
void weft_verbs_cq_arm(struct weft_verbs_cq *cq, bool urgent_only)
{
	if (cq->dormant)
		return;
	/* The descriptor of a device that is gone stays readable. */
	if (atomic_load(&cq->nic->failed)) {
		unwatch(cq);
		return;
	}
	if (cq->wakes_control && weft_progress_is_automatic(cq->set) && !urgent_only) {
		weft_poller_remove(&cq->set->control_fds, cq->comp_channel->fd, NULL);
		cq->wakes_control = false;
	}
	take_events(cq);
	if (urgent_only && cq->nic->quirks & WEFT_QUIRK_NO_SOLICITED) {
		/* Each completion would wake the service thread, so it only looks in while the program polls. */
		if (atomic_exchange(&cq->set->progress.polled, false)) {
			cq->check_time =
				weft_min(2 * cq->check_time + WEFT_MILLISECOND, CHECK_TIME_MAX);
			weft_progress_tick_at(cq->set, weft_now() + cq->check_time);
			return;
		}
		cq->check_time = 0;
		urgent_only = false;
	}
	if (ask_for_event(cq, urgent_only))
		weft_progress_tick_at(cq->set, weft_now() + WEFT_MILLISECOND);
}

int weft_verbs_cq_poll_on(struct ibv_cq_ex *ex, struct ibv_wc *wcs, int most, uint64_t receive_bit)
{
	struct ibv_wc *wc = wcs + 1, *end = wcs + most;

	do
		weft_verbs_cq_read(ex, wc, receive_bit);
	while (++wc != end && !ibv_next_poll(ex));
	ibv_end_poll(ex);
	return (int)(wc - wcs);
}
