/* Making and destroying queues. */
#include <errno.h>

#include "model.h"

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (model_fails(__func__, EMFILE))
		return NULL;
	return model_made(INTERPOSER_CHANNELS,
			  REAL_SINCE(ibv_create_comp_channel, "IBVERBS_1.0")(context));
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return model_released(INTERPOSER_CHANNELS, __func__,
			      REAL_SINCE(ibv_destroy_comp_channel, "IBVERBS_1.0")(channel));
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct model_cq *model;

	if (model_fails(__func__, EIO) || REAL(ibv_get_cq_event)(channel, cq, cq_context))
		return -1;
	pthread_mutex_lock(&model_lock);
	model = model_find_cq(*cq);
	if (model)
		model->armed_for_all = false;
	pthread_mutex_unlock(&model_lock);
	return 0;
}

/* Devices round sizes up, each in its own way. This one grants just what was asked for. */
static void *model_cq(struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr)
{
	struct model_cq *model;

	if (!cq)
		return NULL;
	cq->cqe = (int)attr->cqe;
	model_note_pin();
	pthread_mutex_lock(&model_lock);
	model_add_cq(cq, attr->cqe);
	model = model_find_cq(cq);
	model->wc_flags = attr->wc_flags;
	model->single_threaded = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS &&
				 attr->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	pthread_mutex_unlock(&model_lock);
	return model_made(INTERPOSER_CQS, cq);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq *cq;

	if (model_fails(__func__, ENOMEM))
		return NULL;
	model_enter_device(context);
	cq = REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
	model_leave_device(context);
	return model_cq(cq, &(struct ibv_cq_init_attr_ex){ .cqe = (uint32_t)cqe });
}

static bool lacks_extended_calls(void)
{
	if (model_setting("WEFT_LAB_EXTENDED", (const char *const[]){ "no", "yes", NULL }))
		return false;
	errno = EOPNOTSUPP;
	return true;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq;

	if (lacks_extended_calls() || model_fails("ibv_create_cq", ENOMEM))
		return NULL;
	model_enter_device(context);
	cq = model_real_context(context)->create_cq_ex(context, attr);
	model_leave_device(context);
	if (cq)
		model_extend_cq(cq);
	return model_cq(ibv_cq_ex_to_cq(cq), attr);
}

/*
 * Destroying waits for events to be acknowledged, so it runs unlocked. The record is found first,
 * since another thread's new object may have the same address by the time the call returns.
 */
int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct model_cq *model;
	int err;

	pthread_mutex_lock(&model_lock);
	model = model_find_cq(cq);
	pthread_mutex_unlock(&model_lock);
	err = REAL(ibv_destroy_cq)(cq);
	pthread_mutex_lock(&model_lock);
	if (!err && model)
		model_remove_cq(model);
	pthread_mutex_unlock(&model_lock);
	return model_released(INTERPOSER_CQS, __func__, err);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	uint32_t depth = srq_init_attr->attr.max_wr;
	struct ibv_pd *real_pd = model_real_pd(pd);
	struct ibv_srq *srq;

	if (model_fails(__func__, ENOMEM) || model_lacks_rc(pd->context))
		return NULL;
	if (model_driver()->no_srq) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	model_enter_device(pd->context);
	srq = REAL(ibv_create_srq)(real_pd, srq_init_attr);
	model_leave_device(pd->context);
	if (!srq)
		return NULL;
	srq_init_attr->attr.max_wr = depth;
	pthread_mutex_lock(&model_lock);
	model_add_queue(srq, MODEL_RECEIVE, NULL, depth)->pd = pd;
	pthread_mutex_unlock(&model_lock);
	return model_made(INTERPOSER_SRQS, srq);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	struct model_queue *queue;
	int err;

	pthread_mutex_lock(&model_lock);
	queue = model_find_queue(srq, MODEL_RECEIVE);
	pthread_mutex_unlock(&model_lock);
	err = REAL(ibv_destroy_srq)(srq);
	pthread_mutex_lock(&model_lock);
	if (!err)
		model_abandon_queue(queue);
	pthread_mutex_unlock(&model_lock);
	return model_released(INTERPOSER_SRQS, __func__, err);
}

static void model_qp(struct ibv_qp *qp, struct ibv_pd *pd, const struct ibv_qp_init_attr *attr)
{
	struct model_cq *send_cq = model_find_cq(attr->send_cq);
	struct model_cq *recv_cq = model_find_cq(attr->recv_cq);

	if (send_cq) {
		struct model_queue *sends =
			model_add_queue(qp, MODEL_SEND, send_cq, attr->cap.max_send_wr);

		sends->pd = pd;
		sends->iwarp = model_is_iwarp(qp->context);
		sends->datagram = attr->qp_type == IBV_QPT_UD;
		sends->max_inline = attr->cap.max_inline_data;
		sends->signal_all = attr->sq_sig_all;
	}
	if (recv_cq && !attr->srq)
		model_add_queue(qp, MODEL_RECEIVE, recv_cq, attr->cap.max_recv_wr);
}

static int attach_srq(const struct ibv_qp_init_attr *attr)
{
	struct model_queue *srq;
	struct model_cq *cq;
	int err = 0;

	pthread_mutex_lock(&model_lock);
	srq = model_find_queue(attr->srq, MODEL_RECEIVE);
	cq = model_find_cq(attr->recv_cq);
	if (!srq != !cq)
		model_fatal("an extended shared receive queue is not modelled");
	if (srq)
		err = model_attach_srq(srq, cq);
	pthread_mutex_unlock(&model_lock);
	return err;
}

static bool grant_inline(struct ibv_qp_cap *cap)
{
	long most = model_number_setting("WEFT_LAB_MAX_INLINE");

	if (most < 0)
		return model_grant_inline(cap);
	errno = EINVAL;
	if (cap->max_inline_data > most)
		return false;
	cap->max_inline_data = (uint32_t)most;
	return true;
}

/* The attributes are the first of the extended ones, if there are such. */
static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr,
				struct ibv_qp_init_attr_ex *extended)
{
	struct ibv_pd *real_pd = model_real_pd(pd);
	struct ibv_qp_cap granted;
	struct ibv_mr *pin = NULL;
	struct ibv_qp *qp;

	if (model_fails("ibv_create_qp", ENOMEM) ||
	    (attr->qp_type == IBV_QPT_RC && model_lacks_rc(pd->context)) ||
	    model_exhausted(INTERPOSER_QPS, "WEFT_LAB_MAX_QPS") || !grant_inline(&attr->cap))
		return NULL;
	if (attr->srq && attach_srq(attr)) {
		errno = EINVAL;
		return NULL;
	}
	granted = attr->cap;
	if (model_driver()->pins_queues && !(pin = model_pin_queue(real_pd, &granted)))
		return NULL;
	model_enter_device(pd->context);
	if (extended) {
		extended->pd = real_pd;
		qp = model_real_context(pd->context)->create_qp_ex(pd->context, extended);
		extended->pd = pd;
	} else {
		qp = REAL(ibv_create_qp)(real_pd, attr);
	}
	model_leave_device(pd->context);
	if (!qp && pin)
		model_unpin_queue(pin);
	if (!qp)
		return NULL;
	attr->cap = granted;
	pthread_mutex_lock(&model_lock);
	model_qp(qp, pd, attr);
	if (pin)
		model_find_queue(qp, MODEL_SEND)->pin = pin;
	pthread_mutex_unlock(&model_lock);
	return model_made(INTERPOSER_QPS, qp);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	return create_qp(pd, qp_init_attr, NULL);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp;

	if (lacks_extended_calls())
		return NULL;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD))
		model_fatal("a queue pair without a protection domain is not modelled");
	qp = create_qp(attr->pd, (void *)attr, attr);
	if (!qp || !(attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		return qp;
	model_extend_qp(ibv_qp_to_qp_ex(qp));
	pthread_mutex_lock(&model_lock);
	model_find_queue(qp, MODEL_SEND)->send_ops = attr->send_ops_flags;
	pthread_mutex_unlock(&model_lock);
	return qp;
}

void model_hook_queues(struct verbs_context *context)
{
	context->create_cq_ex = create_cq_ex;
	context->create_qp_ex = create_qp_ex;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct model_queue *sends, *receives;
	int err;

	pthread_mutex_lock(&model_lock);
	sends = model_find_queue(qp, MODEL_SEND);
	receives = model_find_queue(qp, MODEL_RECEIVE);
	err = model_check_unbound(qp, "queue pair destroyed");
	if (sends && !err)
		sends->ready = false;
	pthread_mutex_unlock(&model_lock);
	err = err ?: REAL(ibv_destroy_qp)(qp);
	pthread_mutex_lock(&model_lock);
	if (!err) {
		if (sends && sends->pin)
			model_unpin_queue(sends->pin);
		model_abandon_queue(sends);
		model_abandon_queue(receives);
	}
	pthread_mutex_unlock(&model_lock);
	return model_released(INTERPOSER_QPS, __func__, err);
}
