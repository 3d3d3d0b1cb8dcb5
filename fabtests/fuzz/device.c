#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include "link/port/port.h"
#include "device.h"

#undef ibv_query_port

struct weft_list mock_mrs = WEFT_LIST_INIT(mock_mrs), mock_qps = WEFT_LIST_INIT(mock_qps);

bool mock_port_is_down;

static struct ibv_device device = { .name = DEVICE_NAME };
static uint32_t last_key, last_number;
static size_t objects;
static struct ibv_context *last_context;
static bool has_port_event;

void device_reset(void)
{
	require(!objects, "every verbs object is destroyed");
	mock_port_is_down = has_port_event = false;
	last_key = 0;
	/* The first two are for management. */
	last_number = 1;
}

static void *create(size_t size)
{
	void *object = calloc(1, size);

	require(object, "there is memory");
	objects++;
	return object;
}

static int destroy(void *object)
{
	objects--;
	free(object);
	return 0;
}

WRAP(ibv_get_device_list);
struct ibv_device **__wrap_ibv_get_device_list(int *count)
{
	static struct ibv_device *list[] = { &device, NULL };

	if (count)
		*count = 1;
	return list;
}

WRAP(ibv_free_device_list);
void __wrap_ibv_free_device_list(struct ibv_device **list)
{
}

WRAP(ibv_open_device);
struct ibv_context *__wrap_ibv_open_device(struct ibv_device *opened)
{
	struct ibv_context *context = create(sizeof(*context));

	context->device = opened;
	context->ops = mock_ops;
	context->async_fd = eventfd(0, EFD_NONBLOCK);
	return last_context = context;
}

WRAP(ibv_close_device);
int __wrap_ibv_close_device(struct ibv_context *context)
{
	if (context == last_context)
		last_context = NULL;
	close(context->async_fd);
	return destroy(context);
}

WRAP(ibv_is_fork_initialized);
enum ibv_fork_status __wrap_ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

WRAP(ibv_query_device);
int __wrap_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.vendor_id = 0x02c9, /* mlx5, which has no quirks */
		.max_mr_size = UINT64_MAX,
		.max_qp = 1 << 16,
		.max_qp_wr = 128,
		.max_sge = 4,
		.max_cqe = 1 << 16,
		.max_ah = 1 << 16,
		.max_srq = 16,
		.max_srq_wr = RECEIVES_MAX,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 16,
		.atomic_cap = IBV_ATOMIC_HCA,
		.phys_port_cnt = 1,
	};
	return 0;
}

WRAP(ibv_query_port);
int __wrap_ibv_query_port(struct ibv_context *context, uint8_t number,
			  struct _compat_ibv_port_attr *attr)
{
	((struct ibv_port_attr *)attr)->state = IBV_PORT_ACTIVE;
	return 0;
}

WRAP(weft_port_query);
int __wrap_weft_port_query(struct ibv_context *context, uint8_t number,
			   const struct weft_settings *settings, struct weft_nic_port *port)
{
	*port = (struct weft_nic_port){ .number = number,
					.lid = 1,
					.mtu = IBV_MTU_2048,
					.max_message = 1 << 18,
					.pkey = 0xffff };
	return 0;
}

WRAP(weft_port_refresh);
int __wrap_weft_port_refresh(struct ibv_context *context, const struct weft_nic_port *first,
			     struct weft_nic_port *port)
{
	port->down = mock_port_is_down;
	return 0;
}

void device_set_port(bool up)
{
	mock_port_is_down = !up;
	has_port_event = last_context;
	if (last_context)
		eventfd_write(last_context->async_fd, 1);
}

WRAP(ibv_alloc_pd);
struct ibv_pd *__wrap_ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = create(sizeof(*pd));

	pd->context = context;
	return pd;
}

WRAP(ibv_dealloc_pd);
int __wrap_ibv_dealloc_pd(struct ibv_pd *pd)
{
	return destroy(pd);
}

WRAP(ibv_reg_mr_iova2);
struct ibv_mr *__wrap_ibv_reg_mr_iova2(struct ibv_pd *pd, void *base, size_t length, uint64_t iova,
				       unsigned int access)
{
	const struct block *block = block_find(base, length);
	struct mock_mr *mr;

	if (block && block->kind == BLOCK_SPARSE) {
		errno = EFAULT;
		return NULL;
	}
	mr = create(sizeof(*mr));
	last_key++;
	mr->mr = (struct ibv_mr){ pd->context, pd, base, length, 0, last_key, last_key };
	mr->iova = iova;
	mr->access = access;
	weft_list_add_tail(&mock_mrs, &mr->node);
	return &mr->mr;
}

WRAP(ibv_dereg_mr);
int __wrap_ibv_dereg_mr(struct ibv_mr *mr)
{
	weft_list_remove(&((struct mock_mr *)mr)->node);
	return destroy(mr);
}

/* The script polls, so no completion needs to wake anybody. */
WRAP(ibv_create_comp_channel);
struct ibv_comp_channel *__wrap_ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = create(sizeof(*channel));

	*channel = (struct ibv_comp_channel){ context, eventfd(0, EFD_NONBLOCK), 0 };
	return channel;
}

WRAP(ibv_destroy_comp_channel);
int __wrap_ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	close(channel->fd);
	return destroy(channel);
}

WRAP(ibv_get_cq_event);
int __wrap_ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
	errno = EAGAIN;
	return -1;
}

WRAP(ibv_create_cq);
struct ibv_cq *__wrap_ibv_create_cq(struct ibv_context *context, int size, void *owner,
				    struct ibv_comp_channel *channel, int vector)
{
	struct mock_cq *cq = create(sizeof(*cq));

	cq->cq.context = context;
	cq->cq.cq_context = owner;
	cq->cq.cqe = size;
	weft_list_init(&cq->completions);
	return &cq->cq;
}

WRAP(ibv_destroy_cq);
int __wrap_ibv_destroy_cq(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	while (((struct mock_cq *)cq)->count)
		ibv_poll_cq(cq, 1, &completion);
	return destroy(cq);
}

WRAP(ibv_create_srq);
struct ibv_srq *__wrap_ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct mock_receives *receives = create(sizeof(*receives));

	receives->srq.context = pd->context;
	receives->srq.srq_context = attr->srq_context;
	weft_list_init(&receives->buffers);
	return &receives->srq;
}

WRAP(ibv_destroy_srq);
int __wrap_ibv_destroy_srq(struct ibv_srq *srq)
{
	mock_receives_clear((struct mock_receives *)srq);
	return destroy(srq);
}

WRAP(ibv_create_ah);
struct ibv_ah *__wrap_ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return create(sizeof(struct ibv_ah));
}

WRAP(ibv_destroy_ah);
int __wrap_ibv_destroy_ah(struct ibv_ah *ah)
{
	return destroy(ah);
}

WRAP(ibv_create_qp);
struct ibv_qp *__wrap_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct mock_qp *qp = create(sizeof(*qp));

	qp->qp = (struct ibv_qp){ .context = pd->context,
				  .qp_context = attr->qp_context,
				  .pd = pd,
				  .send_cq = attr->send_cq,
				  .recv_cq = attr->recv_cq,
				  .srq = attr->srq,
				  .qp_num = ++last_number,
				  .qp_type = attr->qp_type };
	qp->depth = attr->cap.max_send_wr;
	weft_list_init(&qp->requests);
	weft_list_init(&qp->own.buffers);
	weft_list_add_tail(&mock_qps, &qp->node);
	return &qp->qp;
}

WRAP(ibv_modify_qp);
int __wrap_ibv_modify_qp(struct ibv_qp *base, struct ibv_qp_attr *attr, int mask)
{
	struct mock_qp *qp = (struct mock_qp *)base;

	if (mask & IBV_QP_PATH_MTU &&
	    (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096))
		broken("the device is given a valid MTU");
	if (mask & IBV_QP_DEST_QPN)
		qp->peer = attr->dest_qp_num;
	if (mask & IBV_QP_PATH_MTU)
		qp->mtu = 128U << attr->path_mtu;
	if (mask & IBV_QP_RQ_PSN)
		qp->rq_psn = attr->rq_psn;
	if (!(mask & IBV_QP_STATE))
		return 0;
	if (attr->qp_state == IBV_QPS_RESET)
		mock_qp_clear(qp);
	else if (attr->qp_state == IBV_QPS_ERR)
		mock_qp_fail(qp);
	else if (base->state == IBV_QPS_ERR)
		return EINVAL;
	base->state = attr->qp_state;
	return 0;
}

WRAP(ibv_query_qp);
int __wrap_ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
			struct ibv_qp_init_attr *init)
{
	*attr = (struct ibv_qp_attr){ .qp_state = qp->state,
				      .rq_psn = ((struct mock_qp *)qp)->rq_psn };
	return 0;
}

WRAP(ibv_destroy_qp);
int __wrap_ibv_destroy_qp(struct ibv_qp *base)
{
	struct mock_qp *qp = (struct mock_qp *)base;

	mock_qp_clear(qp);
	weft_list_remove(&qp->node);
	return destroy(qp);
}

WRAP(ibv_get_async_event);
int __wrap_ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct mock_qp *qp;
	eventfd_t rings;

	eventfd_read(context->async_fd, &rings);
	if (has_port_event && context == last_context) {
		has_port_event = false;
		event->event_type = mock_port_is_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE;
		return 0;
	}
	weft_list_for_each(qp, &mock_qps, node) {
		if (qp->qp.context == context && qp->events) {
			event->element.qp = &qp->qp;
			event->event_type = (enum ibv_event_type)__builtin_ctz(qp->events);
			qp->events &= qp->events - 1;
			return 0;
		}
	}
	errno = EAGAIN;
	return -1;
}

WRAP(ibv_ack_async_event);
void __wrap_ibv_ack_async_event(struct ibv_async_event *event)
{
}

void device_break(void)
{
	unsigned int choice = take_byte(), skip = choice / 2 % 4;
	struct mock_qp *qp;

	weft_list_for_each(qp, &mock_qps, node) {
		if (skip-- || qp->qp.state != IBV_QPS_RTS)
			continue;
		honest = false;
		if (choice % 2)
			qp->doomed = true;
		else
			mock_qp_fail(qp);
	}
}
