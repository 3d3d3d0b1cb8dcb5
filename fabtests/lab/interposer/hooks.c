/*
 * The verbs calls that the interposer stands in for. Objects made by the extended calls are not
 * modelled, and pass through.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

/* The data calls are inline functions, so they are caught in the context's table. */
struct driver {
	struct driver *next;
	const struct ibv_context *context;
	struct ibv_context_ops ops;
};

/* Held across the device's data calls too, so that the model sees what the device sees, in order. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct driver *drivers;
static bool holding;

void *model_real_symbol(const char *name, const char *version)
{
	void *symbol = dlvsym(RTLD_NEXT, name, version);

	if (!symbol)
		model_fatal("libibverbs has no %s", name);
	return symbol;
}

/* The index of a setting's value among the choices, or -1 when it is not set. */
static int setting(const char *name, const char *const *choices)
{
	const char *value = getenv(name);

	if (!value || !*value)
		return -1;
	for (int i = 0; choices[i]; i++) {
		if (strcasecmp(value, choices[i]) == 0)
			return i;
	}
	model_fatal("%s cannot be \"%s\"", name, value);
}

static int atomic_cap_setting(void)
{
	static const char *const caps[] = {
		[IBV_ATOMIC_NONE] = "none",
		[IBV_ATOMIC_HCA] = "hca",
		[IBV_ATOMIC_GLOB] = "glob",
		NULL,
	};

	return setting("WEFT_LAB_ATOMIC_CAP", caps);
}

enum {
	LOOPBACK_REFUSE,
	LOOPBACK_FAIL
};

static int loopback_setting(void)
{
	return setting("WEFT_LAB_LOOPBACK", (const char *const[]){ "refuse", "fail", NULL });
}

static bool order_setting(void)
{
	return setting("WEFT_LAB_ORDER", (const char *const[]){ "no", "yes", NULL }) == 1;
}

static const struct ibv_context_ops *real_ops(const struct ibv_context *context)
{
	const struct driver *driver = drivers;

	while (driver->context != context)
		driver = driver->next;
	return &driver->ops;
}

static int post_one_send(struct ibv_qp *qp, struct model_queue *queue, const struct ibv_send_wr *wr)
{
	struct ibv_send_wr copy = *wr, *bad;
	int err = model_check_send(queue, wr);

	if (err)
		return err;
	copy.next = NULL;
	copy.wr_id = model_next_id(queue);
	/* No region has the key 0, so the device itself fails the request. */
	if (queue->failing)
		memset(&copy.wr, 0, sizeof(copy.wr));
	err = real_ops(qp->context)->post_send(qp, &copy, &bad);
	if (!err)
		model_posted_send(queue, wr);
	return err;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct model_queue *queue;
	int err = 0;

	pthread_mutex_lock(&lock);
	queue = model_find_queue(qp, MODEL_SEND);
	if (!queue)
		err = real_ops(qp->context)->post_send(qp, wr, bad);
	for (; queue && wr && !err; wr = wr->next) {
		err = post_one_send(qp, queue, wr);
		if (err)
			*bad = wr;
	}
	pthread_mutex_unlock(&lock);
	return err;
}

static int real_post_receive(void *owner, bool shared, struct ibv_recv_wr *wr,
			     struct ibv_recv_wr **bad)
{
	struct ibv_srq *srq = owner;
	struct ibv_qp *qp = owner;

	if (shared)
		return real_ops(srq->context)->post_srq_recv(srq, wr, bad);
	return real_ops(qp->context)->post_recv(qp, wr, bad);
}

static int post_receives(void *owner, bool shared, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct ibv_pd *pd = shared ? ((struct ibv_srq *)owner)->pd : ((struct ibv_qp *)owner)->pd;
	struct model_queue *queue;
	int err = 0;

	pthread_mutex_lock(&lock);
	queue = model_find_queue(owner, MODEL_RECEIVE);
	if (!queue)
		err = real_post_receive(owner, shared, wr, bad);
	for (; queue && wr && !err; wr = wr->next) {
		struct ibv_recv_wr copy = *wr;

		copy.next = NULL;
		copy.wr_id = model_next_id(queue);
		err = model_check_room(queue) ?: model_check_receive(pd, wr);
		if (!err)
			err = real_post_receive(owner, shared, &copy, bad);
		if (err)
			*bad = wr;
		else
			model_posted_receive(queue, wr);
	}
	pthread_mutex_unlock(&lock);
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

static int poll_cq(struct ibv_cq *cq, int entries, struct ibv_wc *wc)
{
	int polled;

	pthread_mutex_lock(&lock);
	polled = holding ? 0 : real_ops(cq->context)->poll_cq(cq, entries, wc);
	if (polled > 0 && model_find_cq(cq)) {
		for (int i = 0; i < polled; i++)
			model_polled(&wc[i]);
	}
	pthread_mutex_unlock(&lock);
	return polled;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);
	struct driver *driver;

	if (!context)
		return NULL;
	/* Never removed: the newest record of an address comes first. */
	driver = model_allocate(sizeof(*driver));
	pthread_mutex_lock(&lock);
	*driver = (struct driver){ .next = drivers, .context = context, .ops = context->ops };
	drivers = driver;
	pthread_mutex_unlock(&lock);
	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	context->ops.post_srq_recv = post_srq_recv;
	context->ops.poll_cq = poll_cq;
	return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int err = REAL(ibv_query_device)(context, device_attr);
	int cap = atomic_cap_setting();

	if (!err && cap >= 0)
		device_attr->atomic_cap = cap;
	return err;
}

/* Devices round sizes up, each in its own way. This one grants just what was asked for. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq *cq = REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);

	if (!cq)
		return NULL;
	cq->cqe = cqe;
	pthread_mutex_lock(&lock);
	model_add_cq(cq, cqe);
	pthread_mutex_unlock(&lock);
	return cq;
}

/*
 * Destroying waits for events to be acknowledged, so it runs unlocked. The record is found first,
 * since another thread's new object may have the same address by the time the call returns.
 */
int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct model_cq *model;
	int err;

	pthread_mutex_lock(&lock);
	model = model_find_cq(cq);
	pthread_mutex_unlock(&lock);
	err = REAL(ibv_destroy_cq)(cq);
	pthread_mutex_lock(&lock);
	if (!err && model)
		model_remove_cq(model);
	pthread_mutex_unlock(&lock);
	return err;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	uint32_t depth = srq_init_attr->attr.max_wr;
	struct ibv_srq *srq = REAL(ibv_create_srq)(pd, srq_init_attr);

	if (!srq)
		return NULL;
	srq_init_attr->attr.max_wr = depth;
	pthread_mutex_lock(&lock);
	model_add_queue(srq, MODEL_RECEIVE, NULL, depth);
	pthread_mutex_unlock(&lock);
	return srq;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	struct model_queue *queue;
	int err;

	pthread_mutex_lock(&lock);
	queue = model_find_queue(srq, MODEL_RECEIVE);
	pthread_mutex_unlock(&lock);
	err = REAL(ibv_destroy_srq)(srq);
	pthread_mutex_lock(&lock);
	if (!err)
		model_abandon_queue(queue);
	pthread_mutex_unlock(&lock);
	return err;
}

static void model_qp(struct ibv_qp *qp, const struct ibv_qp_init_attr *attr)
{
	struct model_cq *send_cq = model_find_cq(attr->send_cq);
	struct model_cq *recv_cq = model_find_cq(attr->recv_cq);

	if (send_cq) {
		struct model_queue *sends =
			model_add_queue(qp, MODEL_SEND, send_cq, attr->cap.max_send_wr);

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

	pthread_mutex_lock(&lock);
	srq = model_find_queue(attr->srq, MODEL_RECEIVE);
	cq = model_find_cq(attr->recv_cq);
	if (!srq != !cq)
		model_fatal(
			"a classic and an extended object on one receive path are not modelled");
	if (srq)
		err = model_attach_srq(srq, cq);
	pthread_mutex_unlock(&lock);
	return err;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_cap asked = qp_init_attr->cap;
	struct ibv_qp *qp;

	if (qp_init_attr->srq && attach_srq(qp_init_attr)) {
		errno = EINVAL;
		return NULL;
	}
	qp = REAL(ibv_create_qp)(pd, qp_init_attr);
	if (!qp)
		return NULL;
	qp_init_attr->cap = asked;
	pthread_mutex_lock(&lock);
	model_qp(qp, qp_init_attr);
	pthread_mutex_unlock(&lock);
	return qp;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct model_queue *sends, *receives;
	int err;

	pthread_mutex_lock(&lock);
	sends = model_find_queue(qp, MODEL_SEND);
	receives = model_find_queue(qp, MODEL_RECEIVE);
	if (sends)
		sends->ready = false;
	pthread_mutex_unlock(&lock);
	err = REAL(ibv_destroy_qp)(qp);
	pthread_mutex_lock(&lock);
	if (!err) {
		model_abandon_queue(sends);
		model_abandon_queue(receives);
	}
	pthread_mutex_unlock(&lock);
	return err;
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
		return !ibv_query_port(qp->context, path->port_num, &port) &&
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
	queue->max_inline = old->max_inline;
	queue->signal_all = old->signal_all;
	model_abandon_queue(old);
}

static void model_transition(struct ibv_qp *qp, enum ibv_qp_state state, bool loopback)
{
	struct model_queue *sends = model_find_queue(qp, MODEL_SEND);

	if (sends)
		sends->ready = state == IBV_QPS_RTS;
	if (sends && state == IBV_QPS_RTR) {
		sends->loopback = loopback;
		sends->failing = loopback && loopback_setting() == LOOPBACK_FAIL;
		/* The order that a caller asks for says nothing about the target's own loops. */
		sends->ordered = !loopback && order_setting();
		sends->no_atomics = atomic_cap_setting() == IBV_ATOMIC_NONE;
	}
	if (state == IBV_QPS_RESET) {
		empty_queue(qp, MODEL_SEND);
		empty_queue(qp, MODEL_RECEIVE);
	}
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	bool loopback = (attr_mask & IBV_QP_DEST_QPN) && connects_to_itself(qp, attr);
	int err;

	if (loopback && loopback_setting() == LOOPBACK_REFUSE)
		return errno = ENETUNREACH;
	err = REAL(ibv_modify_qp)(qp, attr, attr_mask);
	if (err || !(attr_mask & IBV_QP_STATE))
		return err;
	pthread_mutex_lock(&lock);
	model_transition(qp, attr->qp_state, loopback);
	pthread_mutex_unlock(&lock);
	return 0;
}

int interposer_break_peers(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	int broken = 0;

	pthread_mutex_lock(&lock);
	for (struct model_queue *queue = model_queues; queue; queue = queue->next) {
		if (!queue->ready || queue->loopback)
			continue;
		if (REAL(ibv_modify_qp)(queue->owner, &attr, IBV_QP_STATE))
			model_fatal("a queue pair would not enter the error state");
		queue->ready = false;
		broken++;
	}
	pthread_mutex_unlock(&lock);
	return broken;
}

void interposer_hold_completions(bool hold)
{
	pthread_mutex_lock(&lock);
	holding = hold;
	pthread_mutex_unlock(&lock);
}

static struct interposer_counts snapshot(const struct interposer_counts *counts)
{
	struct interposer_counts copy;

	pthread_mutex_lock(&lock);
	copy = *counts;
	pthread_mutex_unlock(&lock);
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
