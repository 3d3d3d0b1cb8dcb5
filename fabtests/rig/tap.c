#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>
#include "link/ud/wire.h"
#include "tap.h"

#define NEXT(call) ((__typeof__(&(call)))dlsym(RTLD_NEXT, #call))

struct tap tap = { .longest = UINT_MAX };

static int (*next_post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
static struct ibv_ah_attr last_path;
static struct {
	struct ibv_send_wr request;
	uint32_t length;
	_Alignas(8) char bytes[200];
} kept;

/* A packet with the wrong key is sent like any other, and vanishes at the far end. */
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	for (struct ibv_send_wr *each = wr; each && qp->qp_type == IBV_QPT_UD; each = each->next) {
		const struct ud_header *header = (const void *)(uintptr_t)each->sg_list->addr;
		uint32_t length = each->sg_list->length;

		if (header->kind == UD_DATA && length <= sizeof(kept.bytes) &&
		    atomic_exchange(&tap.records, false)) {
			kept.request = *each;
			kept.length = length;
			memcpy(kept.bytes, header, length);
		}
		if (length > tap.longest || (tap.to_lose > 0 && tap.to_lose--)) {
			each->wr.ud.remote_qkey ^= 1;
			tap.lost++;
		}
	}
	return next_post_send(qp, wr, bad);
}

__attribute__((visibility("default"))) struct ibv_qp *
ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp *qp = NEXT(ibv_create_qp)(pd, qp_init_attr);

	if (!qp || qp->qp_type != IBV_QPT_UD)
		return qp;
	if (qp->context->ops.post_send != post_send) {
		next_post_send = qp->context->ops.post_send;
		qp->context->ops.post_send = post_send;
	}
	tap.qp = qp;
	return qp;
}

static int look_up(struct ibv_context *context, const struct ibv_ah_attr *path,
		   const atomic_bool *held)
{
	union ibv_gid own;

	rig_ok(ibv_query_gid(context, path->port_num, path->grh.sgid_index, &own));
	if (!memcmp(own.raw, path->grh.dgid.raw, sizeof(own.raw)))
		return 0;
	last_path = *path;
	tap.handles_waiting++;
	while (*held)
		usleep(1000);
	tap.handles_waiting--;
	return errno = tap.handle_error;
}

__attribute__((visibility("default"))) struct ibv_ah *ibv_create_ah(struct ibv_pd *pd,
								    struct ibv_ah_attr *attr)
{
	return look_up(pd->context, attr, &tap.holds_handles) ? NULL :
								NEXT(ibv_create_ah)(pd, attr);
}

__attribute__((visibility("default"))) int ibv_modify_qp(struct ibv_qp *qp,
							 struct ibv_qp_attr *attr, int attr_mask)
{
	int err =
		attr_mask & IBV_QP_AV ? look_up(qp->context, &attr->ah_attr, &tap.holds_pairs) : 0;

	return err ? err : NEXT(ibv_modify_qp)(qp, attr, attr_mask);
}

void tap_replay(void)
{
	struct ibv_pd *pd = tap.qp->pd;
	struct ibv_cq *cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq,
					 .recv_cq = cq,
					 .qp_type = IBV_QPT_UD,
					 .cap = { 1, 1, 1, 1, sizeof(kept.bytes) } };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_sge piece = { (uintptr_t)kept.bytes, kept.length, 0 };
	struct ibv_send_wr request = kept.request, *bad;
	struct ibv_qp *qp = NEXT(ibv_create_qp)(pd, &init);
	struct ibv_wc completion;

	request.wr.ud.ah = ibv_create_ah(pd, &last_path);
	rig_true(kept.length && qp && request.wr.ud.ah);
	rig_ok(ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	rig_ok(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	rig_ok(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));

	request.next = NULL;
	request.sg_list = &piece;
	request.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
	rig_ok(ibv_post_send(qp, &request, &bad));
	rig_await(ibv_poll_cq(cq, 1, &completion));
	rig_equal(completion.status, IBV_WC_SUCCESS);
	rig_ok(ibv_destroy_qp(qp));
	rig_ok(ibv_destroy_ah(request.wr.ud.ah));
	rig_ok(ibv_destroy_cq(cq));
}

void add_in_a_stream(struct rig *rig, uint64_t first, size_t count, void (*halfway)(void))
{
	struct word_op *adds = rig_alloc(count * sizeof(*adds));

	for (size_t i = 0; i < count; i++) {
		if (i == count / 2 && halfway)
			halfway();
		op_post(&rig->ep, op_word(&adds[i], OP_FETCH, rig->remote, 0, 1));
	}
	rig_drain(&rig->ep, count);
	for (size_t i = 0; i < count; i++) {
		op_finish(&adds[i].op);
		rig_equal(adds[i].result, first + i);
	}
	rig_equal(peek_word(rig, rig->remote, 0), first + count);
	free(adds);
}
