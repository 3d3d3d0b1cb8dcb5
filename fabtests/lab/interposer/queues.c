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
	return model_fails(__func__, EIO) ? -1 : REAL(ibv_get_cq_event)(channel, cq, cq_context);
}

/* Devices round sizes up, each in its own way. This one grants just what was asked for. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq *cq;

	if (model_fails(__func__, ENOMEM))
		return NULL;
	model_enter_device(context);
	cq = REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
	model_leave_device(context);
	if (!cq)
		return NULL;
	cq->cqe = cqe;
	pthread_mutex_lock(&model_lock);
	model_add_cq(cq, cqe);
	pthread_mutex_unlock(&model_lock);
	return model_made(INTERPOSER_CQS, cq);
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
		model_fatal(
			"a classic and an extended object on one receive path are not modelled");
	if (srq)
		err = model_attach_srq(srq, cq);
	pthread_mutex_unlock(&model_lock);
	return err;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_cap asked = qp_init_attr->cap;
	struct ibv_pd *real_pd = model_real_pd(pd);
	struct ibv_qp *qp;

	if (model_fails(__func__, ENOMEM) ||
	    (qp_init_attr->qp_type == IBV_QPT_RC && model_lacks_rc(pd->context)) ||
	    model_exhausted(INTERPOSER_QPS, "WEFT_LAB_MAX_QPS"))
		return NULL;
	if (qp_init_attr->srq && attach_srq(qp_init_attr)) {
		errno = EINVAL;
		return NULL;
	}
	model_enter_device(pd->context);
	qp = REAL(ibv_create_qp)(real_pd, qp_init_attr);
	model_leave_device(pd->context);
	if (!qp)
		return NULL;
	qp_init_attr->cap = asked;
	pthread_mutex_lock(&model_lock);
	model_qp(qp, pd, qp_init_attr);
	pthread_mutex_unlock(&model_lock);
	return model_made(INTERPOSER_QPS, qp);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct model_queue *sends, *receives;
	int err;

	pthread_mutex_lock(&model_lock);
	sends = model_find_queue(qp, MODEL_SEND);
	receives = model_find_queue(qp, MODEL_RECEIVE);
	if (sends)
		sends->ready = false;
	pthread_mutex_unlock(&model_lock);
	err = REAL(ibv_destroy_qp)(qp);
	pthread_mutex_lock(&model_lock);
	if (!err) {
		model_abandon_queue(sends);
		model_abandon_queue(receives);
	}
	pthread_mutex_unlock(&model_lock);
	return model_released(INTERPOSER_QPS, __func__, err);
}
