#include "post.h"

/* No descriptor has the id that this gives, so the completion counts as stale. */
#define UNHEEDED (UINT64_C(1) << 63)

enum {
	/* The smallest page. */
	BY_REFERENCE_MIN = 4096
};

/* Nobody wants the answer, and the probe page is open to peers anyway. */
static void sink_in_probe_page(const struct rc_link *link, struct ibv_sge *sge)
{
	sge->addr = link->nic->probe_pin.iova;
	sge->lkey = link->nic->probe_pin.lkey;
}

/* A read after a read is in order without a fence, and Soft-iWARP refuses one. */
static void adapt_read(const struct rc_link *link, struct ibv_send_wr *wr)
{
	wr->send_flags = IBV_SEND_SIGNALED;
	if (wr->sg_list->lkey == link->pin.lkey)
		sink_in_probe_page(link, wr->sg_list);
}

static void adapt_other(const struct rc_link *link, struct ibv_send_wr *wr)
{
	wr->wr_id ^= UNHEEDED;
	wr->send_flags &= ~(unsigned int)IBV_SEND_SIGNALED;
	if (link->nic->quirks & WEFT_QUIRK_SENDS_BY_REFERENCE &&
	    wr->sg_list->length >= BY_REFERENCE_MIN)
		wr->send_flags |= IBV_SEND_SIGNALED;
}

/* cxgb4 merges a chain of just a write and a send, and then loses their flags. */
static int post_chain(struct ibv_qp *qp, struct ibv_send_wr *wrs, struct ibv_send_wr **bad)
{
	struct ibv_send_wr *second = wrs->next;

	if (wrs->opcode != IBV_WR_RDMA_WRITE || !second || second->opcode != IBV_WR_SEND ||
	    second->next)
		return ibv_post_send(qp, wrs, bad);
	wrs->next = NULL;
	return ibv_post_send(qp, wrs, bad) ?: ibv_post_send(qp, second, bad);
}

int weft_rc_iwarp_post(struct ibv_qp *qp, struct ibv_send_wr *wrs, struct ibv_send_wr **bad)
{
	struct rc_conn *conn = weft_container(qp->qp_context, struct rc_conn, handler);
	struct ibv_sge sge = { .length = sizeof(uint64_t) };
	struct ibv_send_wr **place = &wrs, *wr;
	struct ibv_send_wr read = { .sg_list = &sge,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_READ,
				    .wr.rdma = { conn->page_iova, conn->page_rkey } };

	/* One read at the end stands for all. A write of no bytes is there only for its signal. */
	while ((wr = *place)) {
		if (wr->opcode == IBV_WR_RDMA_READ) {
			adapt_read(conn->link, wr);
			read.send_flags = 0;
		} else if (wr->send_flags & IBV_SEND_SIGNALED) {
			read.wr_id = wr->wr_id;
			read.send_flags = IBV_SEND_SIGNALED;
		}
		if (!wr->num_sge) {
			*place = wr->next;
			continue;
		}
		if (wr->opcode != IBV_WR_RDMA_READ)
			adapt_other(conn->link, wr);
		place = &wr->next;
	}
	if (read.send_flags) {
		sink_in_probe_page(conn->link, &sge);
		weft_count(conn->link->link.set->stats, confirming_reads);
		*place = &read;
	}
	return wrs ? post_chain(qp, wrs, bad) : 0;
}
