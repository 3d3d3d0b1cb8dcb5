/* Shows that the meter counts: known calls to verbs, between the VM's two devices, give known counts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <infiniband/verbs.h>

#include "meter.h"

#define EQUAL(got, wanted) equal(got, wanted, #got, __LINE__)

enum {
	SIZE = 3 * 4096, /* three packets */
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

static struct side {
	struct ibv_pd *pd;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	union ibv_gid gid;
	char buffer[SIZE];
} sides[2];
static uint64_t devices[2][METER_COUNTS];

static void equal(uint64_t got, uint64_t wanted, const char *what, int line)
{
	if (got == wanted)
		return;
	printf("selftest.c:%d: %s is %lu, not %lu\n", line, what, got, wanted);
	exit(1);
}

static void open_side(struct side *side, struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { 8, 8, 1, 1, 0 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags =
			IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_BIND_MW,
	};

	attr.pd = side->pd = ibv_alloc_pd(context);
	side->cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 16 });
	attr.send_cq = attr.recv_cq = ibv_cq_ex_to_cq(side->cq);
	side->qp = ibv_create_qp_ex(context, &attr);
	side->mr = ibv_reg_mr(side->pd, side->buffer, SIZE, ACCESS | IBV_ACCESS_MW_BIND);
	EQUAL(ibv_query_gid(context, 1, 1, &side->gid), 0);
}

static void connect_side(struct side *side, const struct side *other)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = other->qp->qp_num,
		.ah_attr = { .grh = { .dgid = other->gid, .sgid_index = 1, .hop_limit = 8 },
			     .is_global = 1,
			     .port_num = 1 },
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		EQUAL(ibv_modify_qp(side->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]), 0);
}

static enum ibv_wc_status await(int side)
{
	struct ibv_wc wc;

	meter_side = side;
	while (!ibv_poll_cq(ibv_cq_ex_to_cq(sides[side].cq), 1, &wc))
		;
	meter_side = 0;
	return wc.status;
}

static struct ibv_sge whole(const struct side *side)
{
	return (struct ibv_sge){ (uintptr_t)side->buffer, SIZE, side->mr->lkey };
}

/* A loop of six instructions. One is a call, whose inside must not count. */
static void count_instructions(void)
{
	uint32_t least = UINT32_MAX;

	/* An interrupt may fall into a try. */
	for (int try = 0; try < 3; try++) {
		uint32_t count = METER(__asm__ volatile(
			"mov $100, %%ebx; 1: mov %0, %%rdi; mov %0, %%rsi; mov $1000, %%edx;"
			"call meter_long_copy; dec %%ebx; jnz 1b"
			:
			: "r"(sides[0].buffer)
			: "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11"));

		least = count < least ? count : least;
	}
	EQUAL(least, 1 + 100 * 6);
}

static void count_copies(void)
{
	volatile size_t lengths[] = { 64, 65, 1000 };

	memcpy(sides[0].buffer, sides[1].buffer, lengths[0]);
	memcpy(sides[0].buffer, sides[1].buffer, lengths[1]);
	memmove(sides[0].buffer, sides[0].buffer + 1, lengths[2]);
	EQUAL(meter[METER_COPIED], 1065);
}

/* A read and a write in one call. The write's fence makes it a second round trip. */
static void count_classic_calls(void)
{
	struct ibv_sge sge = whole(&sides[0]);
	struct ibv_send_wr read = { .sg_list = &sge,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_READ,
				    .wr.rdma = { (uintptr_t)sides[1].buffer, sides[1].mr->rkey } };
	struct ibv_send_wr write = read, *bad;

	read.next = &write;
	write.opcode = IBV_WR_RDMA_WRITE;
	write.send_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED;
	EQUAL(ibv_post_send(sides[0].qp, &read, &bad), 0);
	EQUAL(await(0), IBV_WC_SUCCESS);
	EQUAL(meter[METER_REQUESTS], 2);
	EQUAL(meter[METER_DOORBELLS], 1);
	EQUAL(meter[METER_SENT], SIZE);
	EQUAL(meter[METER_FETCHED], SIZE);
	EQUAL(meter[METER_LONGEST], SIZE);
	EQUAL(meter_trips, 4);
	meter_devices(devices);
	EQUAL(devices[0][METER_PACKETS], 1 + 3);
	EQUAL(devices[1][METER_PACKETS], 3 + 1);
}

static void post_send(struct ibv_qp_ex *qp)
{
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qp);
	ibv_wr_set_sge(qp, sides[0].mr->lkey, (uintptr_t)sides[0].buffer, 100);
	EQUAL(ibv_wr_complete(qp), 0);
}

/* A bind and a send with one doorbell. */
static void count_extended_calls(void)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sides[0].qp);
	struct ibv_mw *mw = ibv_alloc_mw(sides[0].pd, IBV_MW_TYPE_2);
	struct ibv_mw_bind_info range = { sides[0].mr, (uintptr_t)sides[0].buffer, SIZE,
					  IBV_ACCESS_REMOTE_READ };
	struct ibv_sge sge = whole(&sides[1]);
	struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 }, *bad;

	EQUAL(ibv_post_recv(sides[1].qp, &receive, &bad), 0);
	ibv_wr_start(qp);
	qp->wr_flags = 0;
	ibv_wr_bind_mw(qp, mw, ibv_inc_rkey(mw->rkey), &range);
	post_send(qp);
	EQUAL(await(1), IBV_WC_SUCCESS);
	EQUAL(meter_trips, 1);
	while (ibv_start_poll(sides[0].cq, &(struct ibv_poll_cq_attr){ 0 }))
		;
	EQUAL(sides[0].cq->status, IBV_WC_SUCCESS);
	ibv_end_poll(sides[0].cq);
	EQUAL(meter_trips, 2);
	EQUAL(meter[METER_REGISTRATIONS], 1);
	EQUAL(meter[METER_REQUESTS], 2);
	EQUAL(meter[METER_DOORBELLS], 1);
	EQUAL(meter[METER_SENT], 100);
	EQUAL(meter[METER_POLLED], 2);
}

/* The queue pair does not retry, so this is its end. */
static void count_a_refusal(void)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sides[0].qp);

	ibv_wr_start(qp);
	post_send(qp);
	EQUAL(await(0), IBV_WC_RNR_RETRY_EXC_ERR);
	meter_devices(devices);
	EQUAL(devices[0][METER_REFUSED], 1);
}

int main(void)
{
	void (*const tests[])(void) = { count_instructions, count_copies, count_classic_calls,
					count_extended_calls, count_a_refusal };
	int count = 0;
	struct ibv_device **list = ibv_get_device_list(&count);

	EQUAL(count, 2);
	for (int i = 0; i < count; i++)
		open_side(&sides[!strcmp(ibv_get_device_name(list[i]), "rxe1")], list[i]);
	EQUAL(meter[METER_REGISTRATIONS], 2);
	EQUAL(meter[METER_REGISTERED], 2UL * SIZE);
	connect_side(&sides[0], &sides[1]);
	connect_side(&sides[1], &sides[0]);
	for (size_t i = 0; i < sizeof(tests) / sizeof(*tests); i++) {
		meter_reset();
		meter_devices(devices);
		tests[i]();
	}
	return 0;
}
