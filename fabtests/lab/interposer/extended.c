/*
 * ibv_wr_*() and ibv_start_poll(), on top of the classic calls so that the same rules hold. A thread
 * builds one request at a time, and polls one queue at a time.
 */
#include <errno.h>
#include <string.h>

#include "model.h"

static _Thread_local struct {
	bool started, built;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	char inlined[1024];
} posting;

static _Thread_local struct {
	const struct model_cq *cq; /* NULL outside a poll */
	struct ibv_wc wc;
} polling;

static void wr_start(struct ibv_qp_ex *qp)
{
	if (posting.started)
		model_violation("ibv_wr_start() before the last ibv_wr_complete()");
	posting.started = true;
	posting.built = false;
}

static struct ibv_send_wr *build(const struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode)
{
	if (!posting.started || posting.built)
		model_fatal("only one request between ibv_wr_start() and its end is modelled");
	posting.built = true;
	/* The setter decides whether the data is inline. */
	posting.wr = (struct ibv_send_wr){ .wr_id = qp->wr_id,
					   .opcode = opcode,
					   .send_flags = qp->wr_flags & ~IBV_SEND_INLINE };
	return &posting.wr;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	build(qp, IBV_WR_SEND);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	struct ibv_send_wr *wr = build(qp, IBV_WR_RDMA_WRITE);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = rkey;
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	wr_rdma_write(qp, rkey, address);
	posting.wr.opcode = IBV_WR_RDMA_READ;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	struct ibv_send_wr *wr = build(qp, IBV_WR_ATOMIC_CMP_AND_SWP);

	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.rkey = rkey;
	wr->wr.atomic.compare_add = compare;
	wr->wr.atomic.swap = swap;
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
	wr_atomic_cmp_swp(qp, rkey, address, add, 0);
	posting.wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	posting.sge = (struct ibv_sge){ address, length, lkey };
	posting.wr.sg_list = &posting.sge;
	posting.wr.num_sge = 1;
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *data, size_t length)
{
	if (length > sizeof(posting.inlined))
		model_fatal("%zu bytes of inline data are not modelled", length);
	wr_set_sge(qp, 0, (uintptr_t)memcpy(posting.inlined, data, length), (uint32_t)length);
	posting.wr.send_flags |= IBV_SEND_INLINE;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	struct ibv_send_wr *bad;
	int err = posting.built ? ibv_post_send(&qp->qp_base, &posting.wr, &bad) : 0;

	pthread_mutex_lock(&model_lock);
	model_peer_counts.extended += posting.built && !err;
	pthread_mutex_unlock(&model_lock);
	posting.started = false;
	return err;
}

/* The calls that are not modelled become NULL. */
void model_extend_qp(struct ibv_qp_ex *qp)
{
	memset(&qp->wr_atomic_cmp_swp, 0,
	       offsetof(struct ibv_qp_ex, wr_start) -
		       offsetof(struct ibv_qp_ex, wr_atomic_cmp_swp));
	qp->wr_start = wr_start;
	qp->wr_send = wr_send;
	qp->wr_rdma_write = wr_rdma_write;
	qp->wr_rdma_read = wr_rdma_read;
	qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
	qp->wr_set_sge = wr_set_sge;
	qp->wr_set_inline_data = wr_set_inline_data;
	qp->wr_complete = wr_complete;
	qp->wr_abort = NULL;
}

static int take_completion(struct ibv_cq_ex *cq)
{
	int polled = ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &polling.wc);

	if (polled <= 0)
		return polled ? EIO : ENOENT;
	cq->wr_id = polling.wc.wr_id;
	cq->status = polling.wc.status;
	pthread_mutex_lock(&model_lock);
	polling.cq = model_find_cq(ibv_cq_ex_to_cq(cq));
	model_totals.lockless_completions += polling.cq->single_threaded;
	pthread_mutex_unlock(&model_lock);
	return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return polling.cq ? model_violation("a poll has not ended") : take_completion(cq);
}

static int next_poll(struct ibv_cq_ex *cq)
{
	return polling.cq ? take_completion(cq) : model_violation("no poll has started");
}

static void end_poll(struct ibv_cq_ex *cq)
{
	if (!polling.cq)
		model_violation("no poll has started");
	polling.cq = NULL;
}

/* Of a failed completion only the queue pair's number can be read. */
static const struct ibv_wc *current(uint64_t field)
{
	if (!polling.cq || field & ~polling.cq->wc_flags ||
	    (polling.wc.status != IBV_WC_SUCCESS && field != IBV_WC_EX_WITH_QP_NUM))
		model_violation("that field of the completion is not valid");
	return &polling.wc;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
	return current(IBV_WC_EX_WITH_BYTE_LEN)->byte_len;
}

static __be32 read_imm_data(struct ibv_cq_ex *cq)
{
	return current(IBV_WC_EX_WITH_IMM)->imm_data;
}

static uint32_t read_qp_num(struct ibv_cq_ex *cq)
{
	return current(IBV_WC_EX_WITH_QP_NUM)->qp_num;
}

static unsigned int read_wc_flags(struct ibv_cq_ex *cq)
{
	return current(0)->wc_flags;
}

void model_extend_cq(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_wc_flags = read_wc_flags;
	cq->read_opcode = NULL;
	cq->read_vendor_err = NULL;
}
