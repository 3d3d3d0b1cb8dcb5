/* Wait sets and poll sets. */
#include <poll.h>
#include <sched.h>
#include "rig/rig.h"

/* An endpoint whose CQ, and counter of writes, have themselves as their contexts. */
struct watched {
	struct rig_ep ep;
	struct fid_cntr *cntr;
	struct rig_remote to;
};

static void watched_open(struct watched *watched, struct rig *rig, struct fid_wait *set)
{
	enum fi_wait_obj kind = set ? FI_WAIT_SET : FI_WAIT_NONE;
	struct fi_cq_attr cq_attr = { .wait_obj = kind, .wait_set = set };
	struct fi_cntr_attr cntr_attr = { .wait_obj = kind, .wait_set = set };
	struct rig_ep *ep = &watched->ep;

	*ep = rig->ep;
	rig_ok(fi_cq_open(ep->domain, &cq_attr, &ep->cq, &ep->cq));
	rig_ok(fi_cntr_open(ep->domain, &cntr_attr, &watched->cntr, &watched->cntr));
	ep->fid = endpoint_open(ep, ep->cq);
	rig_ok(fi_ep_bind(ep->fid, &watched->cntr->fid, FI_WRITE));
	rig_ok(fi_enable(ep->fid));
	watched->to = *rig->remote;
	if (rig->link == RIG_SELF)
		watched->to.addr = exchange_name(rig, ep->av, ep->fid, 0);
}

static void watched_close(struct watched *watched)
{
	close_fid(watched->ep.fid);
	close_fid(watched->ep.cq);
	close_fid(watched->cntr);
}

/* A read gives an entry alone, and an injected write a count alone. */
static void post(struct watched *watched, struct word_op *word, bool counted)
{
	op_word(word, counted ? OP_WRITE : OP_READ, &watched->to, 0, 1);
	word->op.form = counted ? FORM_INJECT : FORM_SINGLE;
	op_post(&watched->ep, &word->op);
}

static void take(struct watched *watched, struct word_op *word, bool counted, uint64_t count)
{
	struct fi_cq_entry entry;

	if (counted)
		rig_equal(fi_cntr_read(watched->cntr), count);
	else
		rig_equal(fi_cq_read(watched->ep.cq, &entry, 1), 1);
	op_finish(&word->op);
}

RIG_TEST(sets, a_wait_set_drives_its_members_and_wakes_for_each)
{
	struct fi_wait_attr attr = { .wait_obj = FI_WAIT_FD };
	struct pollfd descriptor = { .events = POLLIN };
	struct watched watched;
	struct fid_wait *set;
	struct word_op word;
	struct fid *fid;

	rig_ok(fi_wait_open(rig->ep.fabric, &attr, &set));
	watched_open(&watched, rig, set);
	fid = &set->fid;
	rig_ok(fi_control(fid, FI_GETWAIT, &descriptor.fd));
	for (int i = 0; i < 20; i++) {
		rig_equal(fi_wait(set, 1), -FI_ETIMEDOUT);
		post(&watched, &word, i % 2);
		rig_ok(RIG_HERE(fi_wait(set, -1)));
		take(&watched, &word, i % 2, i / 2 + 1);
	}

	rig_while(fi_trywait(rig->ep.fabric, &fid, 1))
		;
	rig_ok(fi_cntr_add(watched.cntr, 1));
	rig_equal(poll(&descriptor, 1, 0), 1);
	rig_equal(fi_close(fid), -FI_EBUSY);
	watched_close(&watched);
	close_fid(set);
}

RIG_TEST(sets, a_poll_set_drives_its_members_and_names_those_with_news)
{
	struct fi_poll_attr attr = { 0 };
	struct watched watched;
	struct fid_poll *set;
	struct word_op word;
	void *contexts[2];

	watched_open(&watched, rig, NULL);
	rig_ok(fi_poll_open(rig->ep.domain, &attr, &set));
	rig_ok(fi_poll_add(set, &watched.ep.cq->fid, 0));
	rig_ok(fi_poll_add(set, &watched.cntr->fid, 0));
	for (int i = 0; i < 20; i++) {
		int found;

		rig_equal(fi_poll(set, contexts, 2), 0);
		post(&watched, &word, i % 2);
		rig_while(!(found = fi_poll(set, contexts, 2)))
			sched_yield();
		rig_equal(found, 1);
		rig_true(contexts[0] == (i % 2 ? (void *)&watched.cntr : &watched.ep.cq));
		take(&watched, &word, i % 2, i / 2 + 1);
	}

	rig_ok(fi_poll_del(set, &watched.cntr->fid, 0));
	rig_ok(fi_cntr_add(watched.cntr, 1));
	rig_equal(fi_poll(set, contexts, 2), 0);
	rig_equal(fi_close(&set->fid), -FI_EBUSY);
	rig_ok(fi_poll_del(set, &watched.ep.cq->fid, 0));
	close_fid(set);
	watched_close(&watched);
}
