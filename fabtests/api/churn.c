/* Under FI_THREAD_DOMAIN, only data transfers and polls take turns. Endpoints come and go beside them. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include "rig/rig.h"

#define VISITORS 3

struct churn {
	struct rig *rig;
	struct fid_wait *set;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
	struct fid_ep *resident; /* or NULL */
	_Atomic uint64_t polls;
	atomic_int churners;
};

/* The poll may be anywhere when the next change comes, but has begun anew since the last. */
static void await_poll(struct churn *churn)
{
	uint64_t seen = atomic_load_explicit(&churn->polls, memory_order_relaxed);

	rig_while(atomic_load_explicit(&churn->polls, memory_order_relaxed) < seen + 2)
		sched_yield();
}

static void *come_and_go(void *argument)
{
	struct churn *churn = argument;
	struct fid_ep *visitors[VISITORS];

	for (int round = 0; round < (rig_on_verbs(churn->rig->link) ? 1 : 10); round++) {
		for (int i = 0; i < VISITORS; i++) {
			visitors[i] = endpoint_open(&churn->rig->ep, churn->cq);
			rig_ok(fi_ep_bind(visitors[i], &churn->cntr->fid, FI_SEND));
			rig_ok(fi_enable(visitors[i]));
			await_poll(churn);
		}
		for (int i = 0; i < VISITORS; i++) {
			close_fid(visitors[i]);
			await_poll(churn);
		}
	}
	churn->churners--;
	return NULL;
}

static void exchange(struct churn *churn, fi_addr_t self, uint64_t number)
{
	struct fi_cq_tagged_entry entry;
	uint64_t in = 0;

	rig_ok(fi_recv(churn->resident, &in, WORD, NULL, FI_ADDR_UNSPEC, &in));
	rig_ok(fi_inject(churn->resident, &number, WORD, self));
	rig_while(fi_cq_read(churn->cq, &entry, 1) == -FI_EAGAIN)
		;
	rig_true(entry.op_context == &in && in == number);
}

static void poll_beside_churners(struct churn *churn)
{
	fi_addr_t self = 0;
	pthread_t threads[2];

	if (churn->resident) {
		rig_ok(fi_enable(churn->resident));
		self = exchange_name(churn->rig, churn->rig->ep.av, churn->resident, 0);
	}
	churn->churners = RIG_COUNT(threads);
	for (size_t i = 0; i < RIG_COUNT(threads); i++)
		rig_ok(pthread_create(&threads[i], NULL, come_and_go, churn));
	for (uint64_t turn = 1; atomic_load_explicit(&churn->churners, memory_order_relaxed);
	     turn++) {
		if (churn->resident)
			exchange(churn, self, turn);
		rig_equal(fi_cq_read(churn->cq, &(struct fi_cq_tagged_entry){ 0 }, 1), -FI_EAGAIN);
		rig_equal(fi_cntr_read(churn->cntr), 0);
		if (churn->set)
			rig_equal(fi_wait(churn->set, 0), -FI_ETIMEDOUT);
		atomic_store_explicit(&churn->polls, turn, memory_order_relaxed);
		if (turn % 64 == 0)
			sched_yield();
	}
	for (size_t i = 0; i < RIG_COUNT(threads); i++)
		rig_ok(pthread_join(threads[i], NULL));
}

#define SERIALISED .ranks = 1, .ep.caps = FI_MSG, .ep.threading = FI_THREAD_DOMAIN

RIG_TEST(churn, of_endpoints_leaves_a_poll_of_their_queue_unharmed, SERIALISED)
{
	struct churn churn = { rig, .cq = cq_open(&rig->ep),
			       .cntr = cntr_open(&rig->ep, FI_WAIT_NONE) };

	poll_beside_churners(&churn);
	close_fid(churn.cntr);
	close_fid(churn.cq);
}

RIG_TEST(churn, of_endpoints_loses_no_entry_of_one_that_stays, SERIALISED)
{
	struct churn churn = { rig, .cntr = cntr_open(&rig->ep, FI_WAIT_NONE) };
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_SET };

	rig_ok(fi_wait_open(rig->ep.fabric, &(struct fi_wait_attr){ .wait_obj = FI_WAIT_UNSPEC },
			    &churn.set));
	attr.wait_set = churn.set;
	rig_ok(fi_cq_open(rig->ep.domain, &attr, &churn.cq, NULL));
	churn.resident = endpoint_open(&rig->ep, churn.cq);
	poll_beside_churners(&churn);
	close_fid(churn.resident);
	close_fid(churn.cntr);
	close_fid(churn.cq);
	close_fid(churn.set);
}
