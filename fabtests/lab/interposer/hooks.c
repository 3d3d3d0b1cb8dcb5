/* The calls on queues that the interposer stands in for. */
#include <errno.h>
#include <string.h>

#include "model.h"

pthread_mutex_t model_lock = PTHREAD_MUTEX_INITIALIZER;
static bool holding;
static _Atomic uint64_t retry_time;

static void take_lock(void)
{
	pthread_mutex_lock(&model_lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&model_lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(take_lock, drop_lock, drop_lock);
}

enum {
	LOOPBACK_REFUSE,
	LOOPBACK_FAIL
};

static int loopback_setting(void)
{
	return model_setting("WEFT_LAB_LOOPBACK", (const char *const[]){ "refuse", "fail", NULL });
}

bool model_demands_order(void)
{
	return model_setting("WEFT_LAB_ORDER", (const char *const[]){ "no", "yes", NULL }) == 1;
}

static bool rnr_is_fatal(void)
{
	return !model_setting("WEFT_LAB_RNR", (const char *const[]){ "fatal", NULL });
}

static void set_rules(struct model_queue *sends, bool loopback)
{
	sends->loopback = loopback;
	sends->failing = loopback && loopback_setting() == LOOPBACK_FAIL;
	/* The order that a caller asks for says nothing about the target's own loops. */
	sends->ordered = !loopback && model_demands_order();
	sends->rnr_is_fatal = rnr_is_fatal();
	sends->no_atomics = model_atomic_cap() == IBV_ATOMIC_NONE;
}

static struct {
	bool planned, executes_next;
	unsigned int answered;
} cut;

void interposer_cut_loopback(unsigned int answered, bool executes_next)
{
	pthread_mutex_lock(&model_lock);
	cut.planned = true;
	cut.executes_next = executes_next;
	cut.answered = answered;
	pthread_mutex_unlock(&model_lock);
}

/* Whether the request reaches the device. Soft-RoCE looks at an atomic's own key only for the answer. */
static bool passes_loopback(struct ibv_send_wr *wr, struct ibv_sge *nowhere)
{
	if (!cut.planned || cut.answered--)
		return !model_ports_down;
	cut.planned = false;
	model_ports_down = true;
	*nowhere = (struct ibv_sge){ .addr = wr->sg_list->addr, .length = wr->sg_list->length };
	wr->sg_list = nowhere;
	return cut.executes_next;
}

static int post_one_send(struct ibv_qp *qp, struct model_queue *queue, const struct ibv_send_wr *wr)
{
	struct ibv_send_wr copy = *wr, *bad;
	struct ibv_sge nowhere;
	int err;

	/* There the kernel takes a queue pair to RTS, so its first request is the only sign. */
	if (queue->iwarp && !queue->ready && !queue->failed) {
		set_rules(queue, false);
		queue->ready = true;
	}
	err = model_check_send(queue, wr);
	if (!err && queue->iwarp && wr->opcode == IBV_WR_RDMA_READ)
		err = model_check_sink(qp->pd, wr);
	if (err)
		return err;
	if (model_fails("ibv_post_send", EIO))
		return errno;
	copy.next = NULL;
	copy.wr_id = model_next_id(queue);
	/* No region has the key 0, so the device itself fails the request. */
	if (queue->failing)
		memset(&copy.wr, 0, sizeof(copy.wr));
	if (queue->loopback && !passes_loopback(&copy, &nowhere))
		return 0;
	err = model_real_ops(qp->context)->post_send(qp, &copy, &bad);
	if (!err)
		model_posted_send(queue, wr);
	return err;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int err = model_check_chain(wr);
	struct model_queue *queue;

	if (err) {
		*bad = wr;
		return err;
	}
	pthread_mutex_lock(&model_lock);
	queue = model_find_queue(qp, MODEL_SEND);
	if (!queue)
		err = model_real_ops(qp->context)->post_send(qp, wr, bad);
	for (; queue && wr && !err; wr = wr->next) {
		err = post_one_send(qp, queue, wr);
		if (err)
			*bad = wr;
	}
	pthread_mutex_unlock(&model_lock);
	return err;
}

static int real_post_receive(void *owner, bool shared, struct ibv_recv_wr *wr,
			     struct ibv_recv_wr **bad)
{
	struct ibv_srq *srq = owner;
	struct ibv_qp *qp = owner;

	if (shared)
		return model_real_ops(srq->context)->post_srq_recv(srq, wr, bad);
	return model_real_ops(qp->context)->post_recv(qp, wr, bad);
}

/* Whether the next receive is kept from the device. */
static bool loses_receive(struct model_queue *queue, bool shared)
{
	long holds = shared ? model_number_setting("WEFT_LAB_SRQ_HOLDS") : -1;

	if (queue->to_lose)
		queue->to_lose--;
	else if (holds < 0 || queue->used - queue->lost < holds)
		return false;
	queue->lost++;
	return true;
}

static int post_receives(void *owner, bool shared, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct ibv_pd *pd = shared ? ((struct ibv_srq *)owner)->pd : ((struct ibv_qp *)owner)->pd;
	struct model_queue *queue;
	int err = 0;

	pthread_mutex_lock(&model_lock);
	queue = model_find_queue(owner, MODEL_RECEIVE);
	if (!queue)
		err = real_post_receive(owner, shared, wr, bad);
	for (; queue && wr && !err; wr = wr->next) {
		struct ibv_recv_wr copy = *wr;

		copy.next = NULL;
		copy.wr_id = model_next_id(queue);
		err = model_check_room(queue) ?: model_check_receive(pd, wr);
		if (!err && model_fails(shared ? "ibv_post_srq_recv" : "ibv_post_recv", EIO))
			err = errno;
		if (!err && !loses_receive(queue, shared))
			err = real_post_receive(owner, shared, &copy, bad);
		if (err)
			*bad = wr;
		else
			model_posted_receive(queue, wr);
	}
	pthread_mutex_unlock(&model_lock);
	return err;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_receives(qp, false, wr, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_receives(srq, true, wr, bad);
}

static bool refusing_read;
static uint32_t refused_qpn;

void interposer_refuse_read_late(void)
{
	pthread_mutex_lock(&model_lock);
	refusing_read = true;
	pthread_mutex_unlock(&model_lock);
}

static void refuse_late(struct ibv_wc *wc)
{
	if (wc->status != IBV_WC_SUCCESS || wc->opcode & IBV_WC_RECV)
		return;
	if (wc->qp_num == refused_qpn) {
		wc->status = IBV_WC_WR_FLUSH_ERR;
	} else if (refusing_read && wc->opcode == IBV_WC_RDMA_READ) {
		wc->status = IBV_WC_REM_ACCESS_ERR;
		refused_qpn = wc->qp_num;
		refusing_read = false;
	}
}

static int poll_cq(struct ibv_cq *cq, int entries, struct ibv_wc *wc)
{
	struct model_cq *model;
	int polled = 0;

	pthread_mutex_lock(&model_lock);
	model = model_find_cq(cq);
	model_check_poll(model);
	if (model && !model->idle && model_fails("ibv_poll_cq", EIO))
		polled = -1;
	else if (!holding)
		polled = model ? model_poll_device(model, entries, wc) :
				 model_real_ops(cq->context)->poll_cq(cq, entries, wc);
	for (int i = 0; model && i < polled; i++)
		model_polled(&wc[i]);
	for (int i = 0; i < polled; i++)
		refuse_late(&wc[i]);
	if (model)
		model->idle = !polled;
	if (model && !polled && !holding && model_is_iwarp(cq->context))
		model_forget_abandoned(model);
	pthread_mutex_unlock(&model_lock);
	return polled;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	struct model_cq *model;
	int err;

	if (model_fails("ibv_req_notify_cq", EIO))
		return errno;
	pthread_mutex_lock(&model_lock);
	model = model_find_cq(cq);
	if (model && model->armed_for_all && solicited_only)
		err = model_violation("arming for solicited events may undo the arming for all");
	else
		err = model_real_ops(cq->context)->req_notify_cq(cq, solicited_only);
	if (model && !err)
		model->armed_for_all = !solicited_only;
	pthread_mutex_unlock(&model_lock);
	return err;
}

void model_hook_data_calls(struct ibv_context_ops *ops)
{
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->post_srq_recv = post_srq_recv;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
}

/* Two devices hand out the same queue pair numbers, so the address must match too. */
static bool connects_to_itself(struct ibv_qp *qp, const struct ibv_qp_attr *attr)
{
	const struct ibv_ah_attr *path = &attr->ah_attr;
	struct ibv_port_attr port;
	union ibv_gid gid;

	if (attr->dest_qp_num != qp->qp_num)
		return false;
	if (!path->is_global)
		return !model_query_port(qp->context, path->port_num, &port) &&
		       port.lid == path->dlid;
	return !ibv_query_gid(qp->context, path->port_num, path->grh.sgid_index, &gid) &&
	       memcmp(gid.raw, path->grh.dgid.raw, sizeof(gid.raw)) == 0;
}

static void empty_queue(struct ibv_qp *qp, enum model_kind kind)
{
	struct model_queue *old = model_find_queue(qp, kind), *queue;

	if (!old)
		return;
	queue = model_add_queue(qp, kind, old->cq, old->depth);
	queue->pd = old->pd;
	queue->iwarp = old->iwarp;
	queue->pin = old->pin;
	queue->was_reset = true;
	queue->datagram = old->datagram;
	queue->mtu = old->mtu;
	queue->max_inline = old->max_inline;
	queue->send_ops = old->send_ops;
	queue->signal_all = old->signal_all;
	model_abandon_queue(old);
}

static void model_transition(struct ibv_qp *qp, enum ibv_qp_state state, bool loopback)
{
	struct model_queue *sends = model_find_queue(qp, MODEL_SEND);

	if (sends)
		sends->ready = state == IBV_QPS_RTS;
	if (sends && state == IBV_QPS_RTR)
		set_rules(sends, loopback);
	if (sends && state == IBV_QPS_ERR)
		model_qp_failed(sends);
	if (state == IBV_QPS_RESET) {
		empty_queue(qp, MODEL_SEND);
		empty_queue(qp, MODEL_RECEIVE);
	}
}

static unsigned int inits_to_refuse;

void interposer_refuse_inits(unsigned int count)
{
	pthread_mutex_lock(&model_lock);
	inits_to_refuse = count;
	pthread_mutex_unlock(&model_lock);
}

static int check_transition(struct ibv_qp *qp, enum ibv_qp_state state)
{
	const struct model_queue *sends;
	int err = 0;

	pthread_mutex_lock(&model_lock);
	sends = model_find_queue(qp, MODEL_SEND);
	if (state == IBV_QPS_RESET)
		err = model_check_unbound(qp, "queue pair reset");
	else if (state == IBV_QPS_INIT && inits_to_refuse && inits_to_refuse--)
		err = errno = EIO;
	else if (sends && sends->was_reset && model_driver()->reset_is_final)
		err = errno = EINVAL;
	else if (sends && sends->was_reset && model_driver()->reset_spoils)
		err = model_violation("bnxt_re cannot use a queue pair after a reset");
	pthread_mutex_unlock(&model_lock);
	return err;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct ibv_port_attr port = { 0 };
	struct ibv_qp_attr own = *attr;
	struct model_queue *sends;
	bool loopback;
	int err;

	if (model_fails(__func__, EIO))
		return errno;
	err = model_subnet_qp(qp->context, &own, attr_mask);
	if (err)
		return errno = err;
	loopback = (attr_mask & IBV_QP_DEST_QPN) && connects_to_itself(qp, &own);
	if (attr_mask & IBV_QP_PORT)
		model_query_port(qp->context, attr->port_num, &port);
	if (loopback && loopback_setting() == LOOPBACK_REFUSE)
		return errno = ENETUNREACH;
	if (rnr_is_fatal())
		own.rnr_retry = 0;
	err = attr_mask & IBV_QP_STATE ? check_transition(qp, attr->qp_state) : 0;
	err = err ?: REAL(ibv_modify_qp)(qp, &own, attr_mask);
	if (err || !(attr_mask & IBV_QP_STATE))
		return err;
	pthread_mutex_lock(&model_lock);
	model_transition(qp, attr->qp_state, loopback);
	sends = model_find_queue(qp, MODEL_SEND);
	if (sends && model_reaches_peer(sends) && attr_mask & IBV_QP_TIMEOUT)
		retry_time = !attr->timeout || attr->retry_cnt == 7 ?
				     UINT64_MAX :
				     (UINT64_C(4096) << attr->timeout) * (attr->retry_cnt + 1);
	if (sends && attr_mask & IBV_QP_RQ_PSN)
		sends->first_rq_psn = attr->rq_psn;
	if (sends && port.active_mtu)
		sends->mtu = 128U << port.active_mtu;
	pthread_mutex_unlock(&model_lock);
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		 struct ibv_qp_init_attr *init_attr)
{
	const struct model_queue *sends;
	int err = model_fails(__func__, EIO) ? errno :
					       REAL(ibv_query_qp)(qp, attr, attr_mask, init_attr);

	pthread_mutex_lock(&model_lock);
	sends = model_find_queue(qp, MODEL_SEND);
	if (!err && sends && model_driver()->first_psn_only)
		attr->rq_psn = sends->first_rq_psn;
	pthread_mutex_unlock(&model_lock);
	return err;
}

uint64_t interposer_retry_time(void)
{
	return retry_time;
}

static int break_queue_pairs(bool datagram)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	int broken = 0;

	pthread_mutex_lock(&model_lock);
	for (struct model_queue *queue = model_queues; queue; queue = queue->next) {
		if (datagram ? !queue->ready || !queue->datagram : !model_reaches_peer(queue))
			continue;
		if (REAL(ibv_modify_qp)(queue->owner, &attr, IBV_QP_STATE))
			model_fatal("a queue pair would not enter the error state");
		queue->ready = false;
		model_qp_failed(queue);
		broken++;
	}
	pthread_mutex_unlock(&model_lock);
	return broken;
}

int interposer_break_peers(void)
{
	return break_queue_pairs(false);
}

int interposer_break_datagrams(void)
{
	return break_queue_pairs(true);
}

void interposer_hold_completions(bool hold)
{
	pthread_mutex_lock(&model_lock);
	holding = hold;
	pthread_mutex_unlock(&model_lock);
}

static struct interposer_counts snapshot(const struct interposer_counts *counts)
{
	struct interposer_counts copy;

	pthread_mutex_lock(&model_lock);
	copy = *counts;
	pthread_mutex_unlock(&model_lock);
	return copy;
}

struct interposer_counts interposer_peer_counts(void)
{
	return snapshot(&model_peer_counts);
}

struct interposer_counts interposer_loopback_counts(void)
{
	return snapshot(&model_loopback_counts);
}

struct interposer_totals interposer_totals(void)
{
	struct interposer_totals copy;

	pthread_mutex_lock(&model_lock);
	copy = model_totals;
	pthread_mutex_unlock(&model_lock);
	return copy;
}
