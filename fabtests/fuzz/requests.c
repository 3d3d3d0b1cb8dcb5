#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include "device.h"

enum {
	PIECES_MAX = 4,
	INLINE_MAX = 256,
	DATAGRAM_MAX = 2048,
	OWN_RECEIVES_MAX = 128,
	/* Not a status: the receiver has no buffer yet, or cannot be reached. */
	NOT_READY = -1,
};

struct request {
	struct weft_list node;
	struct ibv_send_wr wr;
	struct ibv_sge pieces[PIECES_MAX];
	size_t length;
	char inlined[INLINE_MAX];
};

struct buffer {
	struct weft_list node;
	uint64_t id;
	struct ibv_sge piece;
};

bool mock_flushes_receives;

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	require(memory, "there is memory");
	return memory;
}

/* NULL if the key does not allow it. */
static char *reach(const struct mock_qp *qp, uint32_t key, uint64_t iova, size_t length,
		   unsigned int access)
{
	const struct mock_mr *mr;

	weft_list_for_each(mr, &mock_mrs, node) {
		if (mr->mr.rkey == key && mr->mr.context == qp->qp.context &&
		    (mr->access & access) == access &&
		    weft_within(iova, length, mr->iova, mr->mr.length))
			return (char *)mr->mr.addr + (iova - mr->iova);
	}
	return NULL;
}

static char *own(const struct mock_qp *qp, const struct ibv_sge *piece, unsigned int access)
{
	char *memory = reach(qp, piece->lkey, piece->addr, piece->length, access);

	require(memory, "a request's own memory stays registered until it is done");
	return memory;
}

static void gather(const struct mock_qp *qp, const struct request *request, char *to)
{
	if (request->wr.send_flags & IBV_SEND_INLINE) {
		memcpy(to, request->inlined, request->length);
		return;
	}
	for (int i = 0; i < request->wr.num_sge; to += request->pieces[i++].length)
		memmove(to, own(qp, &request->pieces[i], 0), request->pieces[i].length);
}

static void complete(struct ibv_cq *base, const struct ibv_wc *wc)
{
	struct mock_completion *completion = allocate(sizeof(*completion));
	struct mock_cq *cq = (struct mock_cq *)base;

	require(cq->count++ < base->cqe, "a completion queue does not overrun");
	completion->wc = *wc;
	cq->solicited |= wc->status != IBV_WC_SUCCESS;
	weft_list_add_tail(&cq->completions, &completion->node);
}

static void flush_receives(struct mock_qp *qp)
{
	struct buffer *buffer;

	while ((buffer = weft_list_pop(&qp->own.buffers, struct buffer, node))) {
		complete(qp->qp.recv_cq, &(struct ibv_wc){ .wr_id = buffer->id,
							   .status = IBV_WC_WR_FLUSH_ERR,
							   .qp_num = qp->qp.qp_num });
		free(buffer);
	}
}

void mock_qp_fail(struct mock_qp *qp)
{
	if (qp->qp.state == IBV_QPS_ERR)
		return;
	qp->qp.state = IBV_QPS_ERR;
	if (qp->qp.srq) {
		qp->events |= 1U << IBV_EVENT_QP_LAST_WQE_REACHED;
		eventfd_write(qp->qp.context->async_fd, 1);
	} else if (qp->qp.qp_type == IBV_QPT_RC && mock_flushes_receives) {
		flush_receives(qp);
	}
}

void mock_receives_clear(struct mock_receives *receives)
{
	struct buffer *buffer;

	while ((buffer = weft_list_pop(&receives->buffers, struct buffer, node)))
		free(buffer);
}

void mock_qp_clear(struct mock_qp *qp)
{
	struct request *request;

	while ((request = weft_list_pop(&qp->requests, struct request, node)))
		free(request);
	mock_receives_clear(&qp->own);
	qp->sending = 0;
	qp->doomed = qp->stuck = false;
}

static struct weft_list *buffers_of(struct mock_qp *qp)
{
	return &(qp->qp.srq ? (struct mock_receives *)qp->qp.srq : &qp->own)->buffers;
}

/* Returns whether it is to arrive again. A datagram lands behind the room for a routing header. */
static bool arrive(struct mock_qp *from, struct mock_qp *to, const struct request *request)
{
	size_t lead = to->qp.qp_type == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0;
	struct buffer *buffer = weft_list_first(buffers_of(to), struct buffer, node);
	size_t length = request->length;
	enum passage passage;
	char *bytes;

	if (!buffer)
		return false;
	require(lead + length <= buffer->piece.length && (!lead || length <= DATAGRAM_MAX),
		"a send fits a receive buffer");
	bytes = own(to, &buffer->piece, IBV_ACCESS_LOCAL_WRITE) + lead;
	gather(from, request, bytes);
	passage = tamper(AT_PACKET, 0, bytes, &length, buffer->piece.length - lead);
	if (passage == PASS_NEVER)
		return false;
	complete(to->qp.recv_cq, &(struct ibv_wc){ .wr_id = buffer->id,
						   .opcode = IBV_WC_RECV,
						   .byte_len = (uint32_t)(lead + length),
						   .qp_num = to->qp.qp_num,
						   .src_qp = from->qp.qp_num,
						   .slid = 1 });
	if (request->wr.send_flags & IBV_SEND_SOLICITED)
		((struct mock_cq *)to->qp.recv_cq)->solicited = true;
	free(weft_list_pop(buffers_of(to), struct buffer, node));
	return passage == PASS_TWICE;
}

static enum ibv_wc_status update(struct mock_qp *from, struct mock_qp *to,
				 const struct request *request)
{
	const struct ibv_send_wr *wr = &request->wr;
	uint64_t *word = (void *)reach(to, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				       sizeof(*word), IBV_ACCESS_REMOTE_ATOMIC);

	if (wr->wr.atomic.remote_addr % sizeof(*word))
		return IBV_WC_REM_INV_REQ_ERR;
	if (!word)
		return IBV_WC_REM_ACCESS_ERR;
	memcpy(own(from, request->pieces, IBV_ACCESS_LOCAL_WRITE), word, sizeof(*word));
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		*word += wr->wr.atomic.compare_add;
	else if (*word == wr->wr.atomic.compare_add)
		*word = wr->wr.atomic.swap;
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status transfer(struct mock_qp *from, struct mock_qp *to,
				   const struct request *request)
{
	const struct ibv_send_wr *wr = &request->wr;
	bool reads = wr->opcode == IBV_WR_RDMA_READ;
	char *remote = reach(to, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, request->length,
			     reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);

	if (!request->length)
		return IBV_WC_SUCCESS;
	if (!remote)
		return IBV_WC_REM_ACCESS_ERR;
	if (!reads)
		gather(from, request, remote);
	for (int i = 0; reads && i < wr->num_sge; remote += request->pieces[i++].length)
		memmove(own(from, &request->pieces[i], IBV_ACCESS_LOCAL_WRITE), remote,
			request->pieces[i].length);
	return IBV_WC_SUCCESS;
}

static struct mock_qp *receiver(const struct mock_qp *from, uint32_t number)
{
	struct mock_qp *qp;

	weft_list_for_each(qp, &mock_qps, node) {
		if (qp->qp.qp_num == number && qp->qp.qp_type == from->qp.qp_type &&
		    (qp->qp.state == IBV_QPS_RTR || qp->qp.state == IBV_QPS_RTS) &&
		    (qp->qp.qp_type == IBV_QPT_UD || qp->peer == from->qp.qp_num))
			break;
	}
	return qp;
}

static enum ibv_wc_status count_packets(struct mock_qp *to, const struct request *request)
{
	if (to->mtu)
		to->rq_psn += request->length ? (uint32_t)((request->length - 1) / to->mtu) + 1 : 1;
	return IBV_WC_SUCCESS;
}

static int execute(struct mock_qp *from, const struct request *request)
{
	bool datagram = from->qp.qp_type == IBV_QPT_UD;
	struct mock_qp *to = receiver(from, datagram ? request->wr.wr.ud.remote_qpn : from->peer);
	enum ibv_wr_opcode opcode = request->wr.opcode;
	enum ibv_wc_status status;

	if (mock_port_is_down && to != from)
		return datagram ? IBV_WC_SUCCESS : NOT_READY;
	if (from->stuck)
		return NOT_READY;
	if (!to)
		return datagram ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
	if (opcode == IBV_WR_SEND) {
		if (!datagram && weft_list_empty(buffers_of(to))) {
			require(!honest, "an honest send finds a receive");
			return NOT_READY;
		}
		while (arrive(from, to, request))
			;
		return count_packets(to, request);
	}
	if (opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_RDMA_WRITE)
		status = transfer(from, to, request);
	else
		status = update(from, to, request);
	if (!status)
		return count_packets(to, request);
	mock_qp_fail(to);
	return (int)status;
}

static void work(struct mock_qp *qp)
{
	struct request *request, *next;

	weft_list_for_each_safe(request, next, &qp->requests, node) {
		int status =
			qp->qp.state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : execute(qp, request);

		if (status == NOT_READY)
			return;
		if (!status && qp->doomed)
			status = IBV_WC_RETRY_EXC_ERR;
		if (status)
			mock_qp_fail(qp);
		if (status || request->wr.send_flags & IBV_SEND_SIGNALED)
			complete(qp->qp.send_cq, &(struct ibv_wc){ .wr_id = request->wr.wr_id,
								   .status = status,
								   .qp_num = qp->qp.qp_num });
		qp->sending--;
		weft_list_remove(&request->node);
		free(request);
	}
}

void mock_work(void)
{
	struct mock_qp *qp;

	weft_list_for_each(qp, &mock_qps, node)
		work(qp);
}

static int poll_cq(struct ibv_cq *base, int most, struct ibv_wc *taken)
{
	struct mock_cq *cq = (struct mock_cq *)base;
	int count;

	mock_work();
	for (count = 0; count < most && cq->count; count++, cq->count--) {
		struct mock_completion *completion =
			weft_list_pop(&cq->completions, struct mock_completion, node);

		taken[count] = completion->wc;
		free(completion);
	}
	return count;
}

static int post_send(struct ibv_qp *base, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct mock_qp *qp = (struct mock_qp *)base;

	for (; wr; wr = wr->next) {
		struct request *request = allocate(sizeof(*request));

		require(qp->sending++ < qp->depth && wr->num_sge <= PIECES_MAX,
			"a send queue does not overrun");
		request->wr = *wr;
		for (int i = 0; i < wr->num_sge; request->length += wr->sg_list[i++].length) {
			const struct ibv_sge *piece = &wr->sg_list[i];

			request->pieces[i] = *piece;
			if (!(wr->send_flags & IBV_SEND_INLINE))
				continue;
			require(request->length + piece->length <= INLINE_MAX, "inline data fits");
			memcpy(request->inlined + request->length, (void *)piece->addr,
			       piece->length);
		}
		weft_list_add_tail(&qp->requests, &request->node);
	}
	return 0;
}

static int post_buffers(struct mock_receives *receives, const struct ibv_recv_wr *wr)
{
	for (; wr; wr = wr->next) {
		struct buffer *buffer = allocate(sizeof(*buffer));

		buffer->id = wr->wr_id;
		if (wr->num_sge)
			buffer->piece = *wr->sg_list;
		weft_list_add_tail(&receives->buffers, &buffer->node);
	}
	return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct mock_receives *own = &((struct mock_qp *)qp)->own;
	const struct buffer *buffer;
	size_t count = 0;

	post_buffers(own, wr);
	if (qp->qp_type != IBV_QPT_RC)
		return 0;
	weft_list_for_each(buffer, &own->buffers, node)
		count++;
	require(!qp->srq && count <= OWN_RECEIVES_MAX, "a receive queue does not overrun");
	return 0;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_buffers((struct mock_receives *)srq, wr);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return 0;
}

const struct ibv_context_ops mock_ops = {
	.poll_cq = poll_cq,
	.req_notify_cq = req_notify_cq,
	.post_srq_recv = post_srq_recv,
	.post_send = post_send,
	.post_recv = post_recv,
};
