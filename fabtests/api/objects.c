/* The lives of fabrics, domains and endpoints. */
#include "rig/rig.h"

RIG_TEST(objects, in_use_refuse_to_close_and_keep_working)
{
	struct rig_ep *ep = &rig->ep;

	rig_equal(fi_close(&ep->fabric->fid), -FI_EBUSY);
	rig_equal(fi_close(&ep->domain->fid), -FI_EBUSY);
	rig_equal(fi_close(&ep->av->fid), -FI_EBUSY);
	rig_equal(fi_close(&ep->cq->fid), -FI_EBUSY);
	op_works(ep, rig->remote);
}

static void check_keeps_domain_open(struct fid_domain *domain, struct fid *child, void *context)
{
	rig_true(child->context == context);
	rig_equal(fi_close(&domain->fid), -FI_EBUSY);
	rig_ok(fi_close(child));
}

RIG_TEST(objects, of_each_kind_keep_their_domain_open, .ranks = 1)
{
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_mr *mr;
	struct fid_ep *ep;

	rig_ok(fi_domain(rig->ep.fabric, rig->ep.info, &domain, NULL));
	rig_ok(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, &av));
	RIG_HERE(check_keeps_domain_open(domain, &av->fid, &av));
	rig_ok(fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &cq, &cq));
	RIG_HERE(check_keeps_domain_open(domain, &cq->fid, &cq));
	rig_ok(fi_mr_reg(domain, rig, sizeof(*rig), FI_WRITE, 0, 1, 0, &mr, &mr));
	RIG_HERE(check_keeps_domain_open(domain, &mr->fid, &mr));
	rig_ok(fi_endpoint(domain, rig->ep.info, &ep, &ep));
	RIG_HERE(check_keeps_domain_open(domain, &ep->fid, &ep));
	close_fid(domain);
}

RIG_TEST(objects, an_endpoint_works_only_once_it_is_bound_and_enabled)
{
	struct rig_ep second = rig->ep;
	struct word_op word;

	rig_ok(fi_endpoint(second.domain, second.info, &second.fid, NULL));
	rig_ok(fi_ep_bind(second.fid, &second.cq->fid, FI_TRANSMIT | FI_RECV));
	rig_equal(fi_enable(second.fid), -FI_ENOAV);
	rig_ok(fi_ep_bind(second.fid, &second.av->fid, 0));
	rig_true(fi_ep_bind(second.fid, &second.av->fid, 0) < 0);
	rig_equal(op_call(&second, op_word(&word, OP_WRITE, rig->remote, 0, 1)), -FI_EOPBADSTATE);
	rig_ok(fi_enable(second.fid));
	close_fid(second.fid);
	op_works(&rig->ep, rig->remote);
}

RIG_TEST(objects, endpoints_share_a_domain_an_av_and_a_cq, .ranks = 2)
{
	struct rig_ep second = rig->ep;

	second.fid = endpoint_open(&second, second.cq);
	rig_ok(fi_enable(second.fid));
	op_works(&second, rig->remote);
	op_works(&rig->ep, rig->remote);
	/* Its neighbour in the domain is a peer like any other. */
	op_works(&second, &rig->ep.peer[0]);
	close_fid(second.fid);
	op_works(&rig->ep, rig->remote);
}

static void visit_target(struct rig *rig)
{
	struct rig_ep visitor;
	struct rig_remote to;

	rig_ep_open(&visitor, &rig->options.ep);
	to = rig_insert_rank(&visitor, rig->target);
	op_works(&visitor, &to);
	rig_ep_close(&visitor);
}

RIG_TEST(objects, that_come_and_go_leave_no_descriptor_or_thread, .ranks = 2)
{
	size_t descriptors;
	size_t threads;

	/* The first visit opens what the process keeps. */
	visit_target(rig);
	descriptors = count_descriptors();
	threads = count_threads();
	for (int i = 0; i < 3; i++)
		visit_target(rig);
	/* The service thread may still be closing a handshake's socket. */
	rig_await(count_descriptors() <= descriptors);
	rig_equal(count_threads(), threads);
}

RIG_TEST(objects, an_endpoint_closes_with_operations_in_flight)
{
	struct word_op words[60];
	struct fi_cq_err_entry entry;
	size_t entries = 0;

	op_works(&rig->ep, rig->remote);
	for (size_t i = 0; i < RIG_COUNT(words); i++)
		op_post(&rig->ep, op_word(&words[i], i % OP_KINDS, rig->remote, 0, 1));
	rig_close(rig->ep.fid);

	/* The buffers are the caller's again, and what was dropped is no error. */
	for (size_t i = 0; i < RIG_COUNT(words); i++)
		words[i].result = UINT64_MAX;
	for (; rig_poll(&rig->ep, &entry); entries++)
		rig_ok(entry.err);
	rig_true(entries <= RIG_COUNT(words));
	for (size_t i = 0; i < RIG_COUNT(words); i++)
		rig_equal(words[i].result, UINT64_MAX);
}
