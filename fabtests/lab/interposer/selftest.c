/* Proves with raw verbs that each of the interposer's checks fires, and only when it should. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <infiniband/verbs.h>

#include "interposer.h"

enum {
	DEPTH = 8,
	MAX_INLINE = 24,
	ROOMY = 64,
	PORT = 1,
	IPV4_GID = 1, /* on Soft-RoCE */
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		 IBV_ACCESS_REMOTE_ATOMIC,
};

#define WRITE IBV_WR_RDMA_WRITE
#define READ IBV_WR_RDMA_READ
#define ADD IBV_WR_ATOMIC_FETCH_AND_ADD
#define SWAP IBV_WR_ATOMIC_CMP_AND_SWP

#define assert_violation(call, text)                                          \
	do {                                                                  \
		interposer_expect_violation();                                \
		cr_assert_eq(call, EINVAL);                                   \
		cr_assert(strstr(interposer_violation(), text), "got \"%s\"", \
			  interposer_violation());                            \
	} while (0)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_qp *qp, *other;
static uint64_t local[8], remote[8];
static struct ibv_mr *remote_mr;
static uint64_t last_id;

static void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	setenv("WEFT_LAB_EVENTS", "yes", 1);
	cr_assert(devices && devices[0], "no verbs device: run this in rxe-vm");
	context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	cr_assert(context);
	pd = ibv_alloc_pd(context);
	cr_assert(pd);
	mr = ibv_reg_mr(pd, local, sizeof(local), ACCESS);
	remote_mr = ibv_reg_mr(pd, remote, sizeof(remote), ACCESS);
	cr_assert(mr && remote_mr);
}

static void close_device(void)
{
	cr_expect(!qp || !ibv_destroy_qp(qp));
	cr_expect(!other || !ibv_destroy_qp(other));
	cr_expect(!srq || !ibv_destroy_srq(srq));
	cr_expect(!cq || !ibv_destroy_cq(cq));
	cr_expect(!ibv_dereg_mr(mr) && !ibv_dereg_mr(remote_mr));
	cr_expect(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
}

TestSuite(interposer, .init = open_device, .fini = close_device);

static void create_queues(int cq_depth)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };

	cq = ibv_create_cq(context, cq_depth, NULL, NULL, 0);
	srq = ibv_create_srq(pd, &attr);
	cr_assert(cq && srq);
}

static struct ibv_qp *create_qp(void)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.srq = srq,
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 4, .max_inline_data = MAX_INLINE },
	};

	return ibv_create_qp(pd, &attr);
}

static int connect_to(struct ibv_qp *from, const struct ibv_qp *to)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = to->qp_num,
		.max_rd_atomic = DEPTH,
		.max_dest_rd_atomic = DEPTH,
		.timeout = 18,
		.retry_cnt = 6,
		.ah_attr = { .is_global = 1,
			     .port_num = PORT,
			     .grh = { .sgid_index = IPV4_GID, .hop_limit = 64 } },
	};
	int err;

	cr_assert_eq(ibv_query_gid(context, PORT, IPV4_GID, &attr.ah_attr.grh.dgid), 0);
	err = ibv_modify_qp(from, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	cr_assert_eq(err, 0);
	attr.qp_state = IBV_QPS_RTR;
	err = ibv_modify_qp(from, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER);
	if (err)
		return err;
	attr.qp_state = IBV_QPS_RTS;
	return ibv_modify_qp(from, &attr,
			     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

static void connect_pair(int cq_depth)
{
	create_queues(cq_depth);
	qp = create_qp();
	other = create_qp();
	cr_assert(qp && other);
	cr_assert_eq(connect_to(qp, other), 0);
	cr_assert_eq(connect_to(other, qp), 0);
}

static int connect_loopback(void)
{
	create_queues(ROOMY);
	qp = create_qp();
	cr_assert(qp);
	return connect_to(qp, qp);
}

static struct ibv_send_wr request(enum ibv_wr_opcode opcode, size_t offset, unsigned int flags,
				  struct ibv_sge *sge)
{
	struct ibv_send_wr wr = {
		.wr_id = ++last_id,
		.sg_list = sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = flags,
	};

	if (opcode == ADD || opcode == SWAP) {
		wr.wr.atomic.remote_addr = (uintptr_t)remote + offset;
		wr.wr.atomic.rkey = remote_mr->rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)remote + offset;
		wr.wr.rdma.rkey = remote_mr->rkey;
	}
	return wr;
}

static int post_bytes(enum ibv_wr_opcode opcode, size_t offset, unsigned int flags, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)local, length, mr->lkey };
	struct ibv_send_wr wr = request(opcode, offset, flags, &sge), *bad;

	return ibv_post_send(qp, &wr, &bad);
}

static int post(enum ibv_wr_opcode opcode, size_t offset, unsigned int flags)
{
	return post_bytes(opcode, offset, flags, 8);
}

static int post_receive(uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)remote, sizeof(remote), remote_mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;

	return ibv_post_srq_recv(srq, &wr, &bad);
}

static struct ibv_wc next_completion(void)
{
	struct ibv_wc wc;
	int polled;

	while ((polled = ibv_poll_cq(cq, 1, &wc)) == 0)
		;
	cr_assert_eq(polled, 1);
	return wc;
}

static void finish(enum ibv_wr_opcode opcode, size_t offset, unsigned int flags)
{
	struct ibv_wc wc;

	cr_assert_eq(post(opcode, offset, flags | IBV_SEND_SIGNALED), 0);
	wc = next_completion();
	cr_assert_eq(wc.status, IBV_WC_SUCCESS);
	cr_assert_eq(wc.wr_id, last_id);
}

static enum ibv_atomic_cap reported_cap(const char *setting)
{
	struct ibv_device_attr attr;

	setenv("WEFT_LAB_ATOMIC_CAP", setting, 1);
	cr_assert_eq(ibv_query_device(context, &attr), 0);
	return attr.atomic_cap;
}

Test(interposer, reports_the_chosen_atomic_cap_and_holds_the_program_to_it)
{
	cr_assert_eq(reported_cap(""), IBV_ATOMIC_HCA);
	cr_assert_eq(reported_cap("GLOB"), IBV_ATOMIC_GLOB);
	cr_assert_eq(reported_cap("none"), IBV_ATOMIC_NONE);
	connect_pair(ROOMY);
	assert_violation(post(ADD, 0, 0), "device that has none");
}

Test(interposer, ends_the_process_at_an_unexpected_violation, .signal = SIGABRT)
{
	connect_pair(ROOMY);
	cr_redirect_stderr();
	post(ADD, 4, 0);
}

Test(interposer, frees_send_slots_only_when_a_later_completion_is_polled)
{
	connect_pair(ROOMY);
	for (int lap = 0; lap < 3; lap++) {
		for (int i = 1; i <= DEPTH; i++)
			cr_assert_eq(post(WRITE, 0, i == DEPTH ? IBV_SEND_SIGNALED : 0), 0);
		assert_violation(post(WRITE, 0, 0), "send queue overrun");
		cr_assert_eq(next_completion().wr_id, last_id - 1);
	}
}

Test(interposer, rejects_a_receive_buffer_whose_iova_is_not_its_address)
{
	uint64_t address = (uintptr_t)remote, elsewhere = address + (1 << 30);
	struct ibv_mr *regions[] = {
		ibv_reg_mr_iova2(pd, remote, sizeof(remote), address, ACCESS),
		ibv_reg_mr_iova2(pd, remote, sizeof(remote), elsewhere, ACCESS),
		(ibv_reg_mr_iova)(pd, remote, sizeof(remote), elsewhere, ACCESS),
	};

	connect_pair(ROOMY);
	for (int i = 0; i < 3; i++) {
		struct ibv_sge sge = { i ? elsewhere : address, sizeof(remote), 0 };
		struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

		cr_assert(regions[i]);
		sge.lkey = regions[i]->lkey;
		if (i)
			assert_violation(ibv_post_srq_recv(srq, &wr, &bad), "iova");
		else
			cr_assert_eq(ibv_post_srq_recv(srq, &wr, &bad), 0);
		cr_assert_eq(ibv_dereg_mr(regions[i]), 0);
	}
}

Test(interposer, checks_each_request_of_a_chain)
{
	struct ibv_sge sge = { (uintptr_t)local, 8, mr->lkey };
	struct ibv_send_wr chain[DEPTH + 1], *bad = NULL;

	connect_pair(ROOMY);
	for (int i = 0; i <= DEPTH; i++) {
		chain[i] = request(WRITE, 0, 0, &sge);
		chain[i].next = i < DEPTH ? &chain[i + 1] : NULL;
	}
	assert_violation(ibv_post_send(qp, chain, &bad), "send queue overrun");
	cr_assert_eq(bad, &chain[DEPTH]);
}

Test(interposer, counts_unsignalled_sends_and_shared_receives_against_the_cq)
{
	struct ibv_wc wc;

	connect_pair(4);
	cr_assert_eq(post_receive(77), 0);
	cr_assert_eq(post_receive(77), 0);
	cr_assert_eq(post(WRITE, 0, 0), 0);
	cr_assert_eq(post(IBV_WR_SEND, 0, 0), 0);
	assert_violation(post(WRITE, 0, 0), "CQ overrun");
	assert_violation(post_receive(78), "CQ overrun");
	wc = next_completion();
	cr_assert(wc.opcode == IBV_WC_RECV && wc.wr_id == 77);
	cr_assert_eq(post_receive(78), 0);
}

Test(interposer, counts_receives_posted_before_the_first_queue_pair)
{
	create_queues(DEPTH - 1);
	for (int i = 0; i < DEPTH; i++)
		cr_assert_eq(post_receive(i), 0);
	assert_violation(post_receive(DEPTH), "receive queue overrun");
	assert_violation(create_qp() ? 0 : errno, "CQ overrun");
}

Test(interposer, refuses_misaligned_atomics_and_oversized_inline_data)
{
	connect_pair(ROOMY);
	assert_violation(post(ADD, 4, 0), "misaligned atomic");
	assert_violation(post(SWAP, 1, 0), "misaligned atomic");
	assert_violation(post_bytes(ADD, 0, 0, 4), "misaligned atomic");
	assert_violation(post(READ, 0, IBV_SEND_INLINE), "inline flag");
	assert_violation(post_bytes(WRITE, 0, IBV_SEND_INLINE, MAX_INLINE + 1), "above the cap");
	cr_assert_eq(post_bytes(WRITE, 0, IBV_SEND_INLINE, MAX_INLINE), 0);
}

Test(interposer, demands_a_fence_where_hardware_may_reorder)
{
	setenv("WEFT_LAB_ORDER", "yes", 1);
	connect_pair(ROOMY);
	cr_assert_eq(post(READ, 0, 0), 0);
	assert_violation(post(WRITE, 7, 0), "missing fence");
	assert_violation(post(ADD, 0, 0), "missing fence");
	cr_assert_eq(post(READ, 0, 0), 0, "reads stay in order");
	cr_assert_eq(post(WRITE, 8, 0), 0, "other bytes");
	cr_assert_eq(post(ADD, 16, IBV_SEND_FENCE), 0);
	cr_assert_eq(post(WRITE, 0, 0), 0, "the fence before it covers the reads");
	assert_violation(post(READ, 16, 0), "missing fence");
	assert_violation(post(SWAP, 16, 0), "missing fence");
	finish(WRITE, 32, 0);
	cr_assert_eq(post(WRITE, 16, 0), 0, "the atomic has finished");
}

Test(interposer, counts_requests_and_demands_no_fence_without_order)
{
	struct interposer_counts counts;

	connect_pair(ROOMY);
	cr_assert_eq(post(READ, 0, 0), 0);
	cr_assert_eq(post(WRITE, 0, IBV_SEND_INLINE), 0);
	cr_assert_eq(post(ADD, 0, 0), 0);
	finish(SWAP, 0, IBV_SEND_FENCE);
	cr_assert_eq(post_bytes(READ, 0, IBV_SEND_SIGNALED, 0), 0);
	next_completion();
	counts = interposer_peer_counts();
	cr_assert(counts.posted == 5 && counts.reads == 2 && counts.writes == 1);
	cr_assert(counts.fetch_adds == 1 && counts.compare_swaps == 1 && counts.sends == 0);
	cr_assert(counts.inlined == 1 && counts.signalled == 2 && counts.fenced == 1);
	cr_assert_eq(counts.writes_delivered, 0, "an empty read proves nothing");
	finish(READ, 0, 0);
	cr_assert_eq(interposer_peer_counts().writes_delivered, 1);
}

Test(interposer, breaks_queue_pairs_to_peers_and_models_their_reuse)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	connect_pair(ROOMY);
	cr_assert_eq(interposer_break_peers(), 2);
	cr_assert_eq(post(WRITE, 0, IBV_SEND_SIGNALED), 0);
	cr_assert_eq(next_completion().status, IBV_WC_WR_FLUSH_ERR);
	cr_assert_eq(ibv_modify_qp(qp, &reset, IBV_QP_STATE), 0);
	cr_assert_eq(ibv_modify_qp(other, &reset, IBV_QP_STATE), 0);
	cr_assert(!connect_to(qp, other) && !connect_to(other, qp));
	finish(ADD, 0, 0);
	cr_assert_eq(remote[0], 1);
}

Test(interposer, holds_completions_back)
{
	struct ibv_wc wc;

	connect_pair(ROOMY);
	interposer_hold_completions(true);
	cr_assert_eq(post(WRITE, 0, IBV_SEND_SIGNALED), 0);
	cr_assert_eq(post(ADD, 8, 0), 0);
	while (!__atomic_load_n(&remote[1], __ATOMIC_RELAXED))
		;
	for (int i = 0; i < 1000; i++)
		cr_assert_eq(ibv_poll_cq(cq, 1, &wc), 0);
	interposer_hold_completions(false);
	cr_assert_eq(next_completion().wr_id, last_id - 1);
}

Test(interposer, leaves_the_loopback_alone_and_counts_it_apart)
{
	cr_assert_eq(connect_loopback(), 0);
	cr_assert_eq(interposer_break_peers(), 0);
	finish(ADD, 0, 0);
	cr_assert_eq(remote[0], 1);
	cr_assert_eq(interposer_loopback_counts().fetch_adds, 1);
	cr_assert_eq(interposer_peer_counts().posted, 0);
}

Test(interposer, can_refuse_to_connect_the_loopback)
{
	setenv("WEFT_LAB_LOOPBACK", "refuse", 1);
	cr_assert_eq(connect_loopback(), ENETUNREACH);
	other = create_qp();
	cr_assert_eq(connect_to(other, qp), 0, "two queue pairs on one device are peers");
}

Test(interposer, can_fail_the_requests_of_the_loopback)
{
	setenv("WEFT_LAB_LOOPBACK", "fail", 1);
	cr_assert_eq(connect_loopback(), 0);
	cr_assert_eq(post(ADD, 0, IBV_SEND_SIGNALED), 0);
	cr_assert_neq(next_completion().status, IBV_WC_SUCCESS);
	cr_assert_eq(remote[0], 0);
}

Test(interposer, fails_the_nth_call_once_and_counts_what_is_alive)
{
	struct ibv_wc wc;

	connect_pair(ROOMY);
	cr_assert_eq(interposer_alive(INTERPOSER_QPS), 2);
	interposer_fail_call(3);
	for (int i = 0; i < 10; i++)
		cr_assert_eq(ibv_poll_cq(cq, 1, &wc), 0);
	cr_assert_eq(post(WRITE, 0, 0), 0);
	cr_assert_null(interposer_failed_call());
	cr_assert_eq(post(WRITE, 0, 0), EIO);
	cr_assert_str_eq(interposer_failed_call(), "ibv_post_send");
	finish(WRITE, 0, 0);

	interposer_fail_call(2);
	cr_assert_eq(ibv_destroy_qp(other), 0);
	cr_assert_lt(ibv_poll_cq(cq, 1, &wc), 0);
	cr_assert_eq(interposer_alive(INTERPOSER_QPS), 1);
	setenv("WEFT_LAB_MAX_QPS", "1", 1);
	other = create_qp();
	cr_assert(!other && errno == ENOMEM);
}

Test(interposer, supplies_thread_domains_and_sees_one_that_is_shared)
{
	struct ibv_parent_domain_init_attr attr = { .pd = pd };
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap.max_send_wr = 1 };
	struct ibv_td_init_attr none = { 0 };
	struct ibv_pd *parent;
	struct ibv_qp *qps[2];
	struct ibv_cq *cqs[2];

	cr_assert(!ibv_alloc_td(context, &none) && errno == EOPNOTSUPP);
	setenv("WEFT_LAB_THREAD_DOMAINS", "1", 1);
	attr.td = ibv_alloc_td(context, &none);
	cr_assert(attr.td && !ibv_alloc_td(context, &none));
	parent = ibv_alloc_parent_domain(context, &attr);
	for (unsigned int i = 0; i < 2; i++) {
		init.send_cq = init.recv_cq = cqs[i] = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
		qps[i] = ibv_create_qp(parent, &init);
		cr_assert_eq(interposer_thread_domains().used, 1);
		cr_assert_eq(interposer_thread_domains().shared, i);
	}
	assert_violation(ibv_dealloc_td(attr.td), "before its parent domain");
	assert_violation(ibv_dealloc_pd(parent), "before its queues");
	for (int i = 0; i < 2; i++)
		cr_assert(!ibv_destroy_qp(qps[i]) && !ibv_destroy_cq(cqs[i]));
	cr_assert(!ibv_dealloc_pd(parent) && !ibv_dealloc_td(attr.td));
}

Test(interposer, holds_datagrams_to_the_mtu_and_handles_to_their_sends)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_UD, .cap = { DEPTH, 1, 1, 1, 0 } };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT };
	struct ibv_ah_attr path = { .is_global = 1, .port_num = PORT, .grh.sgid_index = IPV4_GID };
	struct ibv_sge sge = { (uintptr_t)local, 4097, mr->lkey };
	struct ibv_send_wr wr = request(IBV_WR_SEND, 0, IBV_SEND_SIGNALED, &sge), *bad;

	create_queues(ROOMY);
	init.send_cq = init.recv_cq = cq;
	qp = ibv_create_qp(pd, &init);
	cr_assert_eq(ibv_modify_qp(qp, &attr,
				   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
		     0);
	attr.qp_state = IBV_QPS_RTR;
	cr_assert_eq(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
	attr.qp_state = IBV_QPS_RTS;
	cr_assert_eq(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), 0);
	cr_assert_eq(ibv_query_gid(context, PORT, IPV4_GID, &path.grh.dgid), 0);
	wr.wr.ud.ah = ibv_create_ah(pd, &path);
	wr.wr.ud.remote_qpn = qp->qp_num;

	assert_violation(ibv_post_send(qp, &wr, &bad), "above the MTU");
	sge.length = 8;
	cr_assert_eq(ibv_post_send(qp, &wr, &bad), 0);
	assert_violation(ibv_destroy_ah(wr.wr.ud.ah), "send outstanding");
	cr_assert_eq(next_completion().status, IBV_WC_SUCCESS);
	cr_assert_eq(ibv_destroy_ah(wr.wr.ud.ah), 0);
}

Test(interposer, raises_events_and_reports_a_port_down)
{
	struct ibv_async_event event;
	struct ibv_port_attr port;

	interposer_raise(IBV_EVENT_PORT_ERR);
	cr_assert_eq(ibv_get_async_event(context, &event), 0);
	cr_assert_eq(event.event_type, IBV_EVENT_PORT_ERR);
	ibv_ack_async_event(&event);
	cr_assert(!ibv_query_port(context, PORT, &port) && port.state == IBV_PORT_DOWN);
}

static void connect_extended_pair(void)
{
	struct ibv_cq_init_attr_ex cq_attr = { .cqe = ROOMY, .wc_flags = IBV_WC_EX_WITH_QP_NUM };
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 1, .max_inline_data = MAX_INLINE },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};

	attr.send_cq = attr.recv_cq = cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &cq_attr));
	qp = ibv_create_qp_ex(context, &attr);
	other = create_qp();
	cr_assert(qp && other && !connect_to(qp, other) && !connect_to(other, qp));
}

static int write_extended(size_t length)
{
	struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);

	ibv_wr_start(extended);
	extended->wr_id = ++last_id;
	extended->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(extended, remote_mr->rkey, (uintptr_t)remote);
	ibv_wr_set_inline_data(extended, local, length);
	return ibv_wr_complete(extended);
}

Test(interposer, holds_the_extended_calls_to_their_rules)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_cq_ex *extended;

	connect_extended_pair();
	extended = (struct ibv_cq_ex *)cq;
	assert_violation(post(READ, 0, 0), "send_ops_flags");
	assert_violation(write_extended(MAX_INLINE + 1), "above the cap");
	assert_violation(ibv_next_poll(extended), "no poll");
	local[0] = 5;
	cr_assert_eq(write_extended(8), 0);
	while (ibv_start_poll(extended, &attr) == ENOENT)
		;
	cr_assert(extended->wr_id == last_id && remote[0] == 5);
	cr_assert_eq(ibv_wc_read_qp_num(extended), qp->qp_num);
	assert_violation((ibv_wc_read_byte_len(extended), EINVAL), "not valid");
	assert_violation(ibv_start_poll(extended, &attr), "not ended");
	ibv_end_poll(extended);
	cr_assert_eq(interposer_peer_counts().extended, 1);
}

static int post_bind(struct ibv_mw *mw, struct ibv_mr *region, uint32_t rkey, uint64_t length)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW,
				  .send_flags = IBV_SEND_SIGNALED,
				  .bind_mw = { mw,
					       rkey,
					       { region, (uintptr_t)remote, length,
						 IBV_ACCESS_REMOTE_READ } } };
	struct ibv_send_wr *bad;
	int err = ibv_post_send(qp, &wr, &bad);

	if (err)
		return err;
	cr_assert_eq(next_completion().status, IBV_WC_SUCCESS);
	mw->rkey = rkey;
	return 0;
}

Test(interposer, holds_memory_windows_to_their_rules)
{
	struct ibv_mr *region = ibv_reg_mr(pd, remote, sizeof(remote), IBV_ACCESS_MW_BIND);
	struct ibv_send_wr invalidate = { .opcode = IBV_WR_SEND_WITH_INV }, *bad;
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);

	connect_pair(ROOMY);
	cr_assert(region && mw);
	assert_violation(post_bind(mw, region, mw->rkey, 8), "a new one");
	assert_violation(post_bind(mw, region, ibv_inc_rkey(mw->rkey), 3UL << 30), "2 GiB");
	cr_assert_eq(post_bind(mw, region, ibv_inc_rkey(mw->rkey), 8), 0);
	assert_violation(post_bind(mw, region, ibv_inc_rkey(mw->rkey), 8), "not free");
	assert_violation(ibv_modify_qp(qp, &reset, IBV_QP_STATE), "reset with a window");
	assert_violation(ibv_destroy_qp(qp), "destroyed with a window");
	assert_violation(ibv_dereg_mr(region), "deregistered with a window");

	invalidate.invalidate_rkey = mw->rkey;
	cr_assert(!post_receive(1) && !ibv_post_send(other, &invalidate, &bad));
	cr_assert_eq(next_completion().invalidated_rkey, mw->rkey);
	cr_assert_eq(post_bind(mw, region, ibv_inc_rkey(mw->rkey), 8), 0);
	cr_assert(!ibv_dealloc_mw(mw) && !ibv_dereg_mr(region));
}

Test(interposer, can_make_a_send_without_a_receive_a_violation)
{
	setenv("WEFT_LAB_RNR", "fatal", 1);
	connect_pair(ROOMY);
	cr_assert_eq(post(IBV_WR_SEND, 0, IBV_SEND_SIGNALED), 0);
	assert_violation((next_completion(), EINVAL), "no receive");
}

Test(interposer, charges_for_registrations_and_refuses_relaxed_order_where_order_is_promised)
{
	const unsigned int relaxed = ACCESS | IBV_ACCESS_RELAXED_ORDERING;
	uint64_t before = interposer_totals().registrations;
	struct timespec start, end;

	setenv("WEFT_LAB_REGISTRATION_US", "200000", 1);
	clock_gettime(CLOCK_MONOTONIC, &start);
	cr_assert_eq(ibv_dereg_mr(ibv_reg_mr_iova2(pd, local, 8, (uintptr_t)local, relaxed)), 0);
	clock_gettime(CLOCK_MONOTONIC, &end);
	cr_assert_geq((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec,
		      200000000);
	cr_assert_eq(interposer_totals().registrations, before + 1);
	cr_assert_eq(interposer_totals().relaxed_registrations, 1);
	setenv("WEFT_LAB_ORDER", "yes", 1);
	assert_violation(ibv_reg_mr_iova2(pd, local, 8, (uintptr_t)local, relaxed) ? 0 : errno,
			 "relaxed");
}
