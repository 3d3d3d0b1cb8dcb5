/* FI_TRIGGER, and the domain's queue of deferred work. */
#include <sys/mman.h>
#include <rdma/fi_trigger.h>
#include "rig/rig.h"

#define TRIGGERED .ep.caps = (ALL_CLASSES | FI_TRIGGER | FI_RMA_EVENT)

/* An atomic write of one word. It stays in place until it has ended. */
struct store {
	struct fi_triggered_context condition;
	struct fi_deferred_work work;
	struct fi_op_atomic op;
	struct fi_ioc source;
	struct fi_rma_ioc at;
	uint64_t value;
};

static void describe(struct store *store, struct rig *rig, const struct rig_remote *to,
		     uint64_t value)
{
	*store = (struct store){
		.value = value,
		.source = { &store->value, 1 },
		.at = { to->base, 1, to->key },
		.op = { rig->ep.fid,
			{ &store->source, NULL, 1, to->addr, &store->at, 1, FI_UINT64,
			  FI_ATOMIC_WRITE, &store->condition, 0 },
			0 },
	};
}

static void trigger(struct store *store, struct fid_cntr *cntr, size_t threshold, uint64_t flags)
{
	store->condition = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD,
							  { .threshold = { cntr, threshold } } };
	rig_ok(fi_atomicmsg(store->op.ep, &store->op.msg, FI_TRIGGER | FI_COMPLETION | flags));
}

static void defer(struct rig *rig, struct store *store, struct fid_cntr *cntr, uint64_t threshold,
		  struct fid_cntr *done)
{
	store->work = (struct fi_deferred_work){ .threshold = threshold,
						 .triggering_cntr = cntr,
						 .completion_cntr = done,
						 .op_type = FI_OP_ATOMIC,
						 .op.atomic = &store->op };
	rig_ok(fi_control(&rig->ep.domain->fid, FI_QUEUE_WORK, &store->work));
}

static uint64_t settled_word(struct rig *rig)
{
	op_flush(&rig->ep, rig->remote);
	return peek_word(rig, rig->remote, 0);
}

RIG_TEST(triggers, fire_at_their_threshold_in_its_order, TRIGGERED, .ep.order = FI_ORDER_WAW)
{
	static const size_t thresholds[] = { 5, 2, 5, 3 };
	struct fid_cntr *cntr = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct store stores[RIG_COUNT(thresholds)];

	for (size_t i = 0; i < RIG_COUNT(stores); i++) {
		describe(&stores[i], rig, rig->remote, 10 + i);
		trigger(&stores[i], cntr, thresholds[i], FI_INJECT);
		stores[i].value = 99;
	}
	rig_ok(fi_cntr_add(cntr, 1));
	rig_ok(fi_cntr_adderr(cntr, 10));
	rig_equal(settled_word(rig), 0);
	rig_equal(fi_close(&cntr->fid), -FI_EBUSY);

	rig_ok(fi_cntr_add(cntr, 1));
	rig_done(&rig->ep, &stores[1].condition);
	rig_equal(settled_word(rig), 11);
	rig_ok(fi_cntr_set(cntr, 7));
	rig_drain(&rig->ep, 3);
	rig_equal(settled_word(rig), 12);

	trigger(&stores[0], cntr, 7, 0);
	rig_done(&rig->ep, &stores[0].condition);
	rig_equal(settled_word(rig), 99);
	close_fid(cntr);
}

RIG_TEST(triggers, can_be_cancelled_or_fail_and_go_with_their_endpoint, TRIGGERED)
{
	struct fid_cntr *cntr = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct rig_remote wrong = *rig->remote;
	struct store store;

	describe(&store, rig, rig->remote, 1);
	trigger(&store, cntr, 1, 0);
	rig_ok(fi_cancel(&rig->ep.fid->fid, &store.condition));
	rig_failed(&rig->ep, &store.condition, FI_ECANCELED);

	wrong.key++;
	describe(&store, rig, &wrong, 2);
	trigger(&store, cntr, 1, 0);
	rig_ok(fi_cntr_add(cntr, 1));
	rig_failed(&rig->ep, &store.condition, FI_EKEYREJECTED);

	wrong.addr = RIG_MAX_RANKS;
	describe(&store, rig, &wrong, 2);
	trigger(&store, cntr, 1, 0);
	rig_failed(&rig->ep, &store.condition, FI_EINVAL);

	describe(&store, rig, rig->remote, 3);
	store.op.ep = endpoint_open(&rig->ep, rig->ep.cq);
	rig_ok(fi_enable(store.op.ep));
	trigger(&store, cntr, 2, 0);
	close_fid(store.op.ep);
	rig_ok(fi_cntr_add(cntr, 1));
	rig_equal(settled_word(rig), 0);
	close_fid(cntr);
}

RIG_TEST(triggers, fail_if_their_buffer_has_lost_its_pages_meanwhile, TRIGGERED, .ep.remaps = true)
{
	struct fid_cntr *cntr = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct rig_region local;
	struct store store;
	void *desc;

	rig_region_open(&local, &rig->ep, (struct rig_region_options){ 0 });
	desc = fi_mr_desc(local.mr);
	describe(&store, rig, rig->remote, 1);
	store.source.addr = local.memory;
	store.op.msg.desc = &desc;
	trigger(&store, cntr, 1, 0);
	rig_ok(mprotect(local.memory, local.size, PROT_NONE));
	rig_ok(fi_cntr_add(cntr, 1));
	rig_failed(&rig->ep, &store.condition, FI_EFAULT);
	op_works(&rig->ep, rig->remote);
	rig_region_close(&local);
	close_fid(cntr);
}

/* Each write that lands sets off the next, around the ranks, while none of them calls libfabric. */
RIG_TEST_ALL(triggers, relay_between_sleeping_ranks, TRIGGERED, .ep.progress = FI_PROGRESS_AUTO)
{
	enum {
		LAPS = 20
	};
	struct fid_cntr *landed = cntr_open(&rig->ep, FI_WAIT_NONE);
	const struct rig_remote *next = &rig->ep.peer[(rig->rank + 1) % rig->ranks];
	struct store stores[LAPS];

	rig_ok(fi_mr_bind(rig->ep.window.mr, &landed->fid, FI_REMOTE_WRITE));
	rig_barrier(rig);
	for (int lap = LAPS - 1; lap >= 0; lap--) {
		describe(&stores[lap], rig, next, lap + 1);
		trigger(&stores[lap], landed, lap + (rig->rank != 0), 0);
	}
	rig_while(rig->rank == 0 && rig_watch_word(rig->ep.window.memory) != LAPS)
		RIG_HERE(usleep(1000));
	rig_barrier_asleep(rig);
	rig_drain(&rig->ep, LAPS);
	cntr_await(landed, LAPS);
	release_bindings(rig);
	close_fid(landed);
}

RIG_TEST(triggers, queued_work_chains_through_its_counters_and_gives_no_entry, TRIGGERED)
{
	struct fid_cntr *start = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct fid_cntr *done = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct fid_cntr *end = cntr_open(&rig->ep, FI_WAIT_UNSPEC);
	struct fi_op_cntr add = { end, 5 };
	struct fi_deferred_work last = {
		.threshold = 2, .triggering_cntr = done, .op_type = FI_OP_CNTR_ADD, .op.cntr = &add
	};
	struct fid *domain = &rig->ep.domain->fid;
	struct store stores[4];

	for (size_t i = 0; i < RIG_COUNT(stores); i++)
		describe(&stores[i], rig, rig->remote, i + 1);
	defer(rig, &stores[3], start, 1, done);
	rig_ok(fi_control(domain, FI_FLUSH_WORK, NULL));
	rig_ok(fi_control(domain, FI_QUEUE_WORK, &last));
	defer(rig, &stores[2], done, 2, done);
	defer(rig, &stores[1], done, 1, done);
	defer(rig, &stores[0], start, 1, done);
	rig_ok(fi_control(domain, FI_CANCEL_WORK, &stores[2].work));
	rig_equal(fi_control(domain, FI_CANCEL_WORK, &stores[2].work), -FI_ENOENT);
	rig_equal(settled_word(rig), 0);

	/* Unlike FI_TRIGGER, queued work counts errors towards its threshold. */
	rig_ok(fi_cntr_adderr(start, 1));
	rig_ok(RIG_HERE(fi_cntr_wait(end, 5, -1)));
	rig_equal(settled_word(rig), 2);
	rig_equal(fi_cntr_read(done), 2);
	close_fid(end);
	close_fid(done);
	close_fid(start);
}

/* The next counter is likely to get the closed one's memory. */
RIG_TEST(triggers, in_flight_outlive_their_counter_and_count_on_no_other, TRIGGERED)
{
	struct fid_cntr *start = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct fid_cntr *done = cntr_open(&rig->ep, FI_WAIT_NONE);
	uint64_t in = 0, out = 7;
	struct fi_op_msg op = { rig->ep.fid,
				{ &(struct iovec){ &in, WORD }, NULL, 1, FI_ADDR_UNSPEC, &in, 0 },
				FI_COMPLETION };
	struct fi_deferred_work work = { .triggering_cntr = start,
					 .completion_cntr = done,
					 .op_type = FI_OP_RECV,
					 .op.msg = &op };
	struct store store;

	rig_ok(fi_control(&rig->ep.domain->fid, FI_QUEUE_WORK, &work));
	close_fid(done);
	done = cntr_open(&rig->ep, FI_WAIT_NONE);
	describe(&store, rig, rig->remote, 1);
	defer(rig, &store, start, 0, done);
	cntr_await(done, 1);

	rig_post(&rig->ep, fi_inject(rig->ep.fid, &out, WORD, rig->ep.peer[0].addr));
	rig_done(&rig->ep, &in);
	rig_equal(in, out);
	rig_equal(fi_cntr_read(done), 1);
	close_fid(done);
	close_fid(start);
}

RIG_TEST(triggers, that_are_due_survive_a_deferred_set, TRIGGERED, .ranks = 1)
{
	struct fid_cntr *start = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct fid_cntr *middle = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct fid_cntr *end = cntr_open(&rig->ep, FI_WAIT_UNSPEC);
	struct fi_op_cntr changes[] = {
		{ middle, 1 }, { middle, 0 }, { start, 0 }, { end, 1 }, { end, 10 }, { end, 100 },
	};
	/* When each set is made, a later trigger is due on its counter. The last never is. */
	struct fid_cntr *awaited[] = { start, start, start, start, middle, middle };
	struct fi_deferred_work work[RIG_COUNT(changes)];

	for (size_t i = 0; i < RIG_COUNT(work); i++) {
		work[i] = (struct fi_deferred_work){
			.threshold = changes[i].value == 100 ? 2 : 1,
			.triggering_cntr = awaited[i],
			.op_type = changes[i].value ? FI_OP_CNTR_ADD : FI_OP_CNTR_SET,
			.op.cntr = &changes[i],
		};
		rig_ok(fi_control(&rig->ep.domain->fid, FI_QUEUE_WORK, &work[i]));
	}
	rig_ok(fi_cntr_add(start, 1));
	cntr_await(end, 11);
	rig_equal(fi_cntr_read(start) + fi_cntr_read(middle), 0);
	rig_ok(fi_control(&rig->ep.domain->fid, FI_CANCEL_WORK, &work[RIG_COUNT(work) - 1]));
	close_fid(end);
	close_fid(middle);
	close_fid(start);
}

RIG_TEST_ALL(triggers, hold_back_sends_and_receives, TRIGGERED)
{
	struct fid_cntr *cntr = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct fi_triggered_context send = { FI_TRIGGER_THRESHOLD, { .threshold = { cntr, 1 } } };
	struct fi_triggered_context receive = { FI_TRIGGER_THRESHOLD,
						{ .threshold = { cntr, 2 } } };
	uint64_t out = 42, in = 0;
	struct fi_msg_tagged msg = { .iov_count = 1, .addr = rig->remote->addr, .tag = 7 };

	if (rig->rank == rig->target) {
		msg.msg_iov = &(struct iovec){ &in, WORD };
		msg.context = &receive;
		rig_ok(fi_trecvmsg(rig->ep.fid, &msg, FI_TRIGGER));
	}
	if (rig->rank == 0) {
		msg.msg_iov = &(struct iovec){ &out, WORD };
		msg.context = &send;
		rig_ok(fi_tsendmsg(rig->ep.fid, &msg, FI_TRIGGER | FI_DELIVERY_COMPLETE));
		out++;
		rig_ok(fi_cntr_add(cntr, 1));
		rig_done(&rig->ep, &send);
	}
	rig_barrier(rig);
	if (rig->rank == rig->target) {
		rig_equal(in, 0);
		rig_ok(fi_cntr_set(cntr, 2));
		rig_done(&rig->ep, &receive);
		rig_equal(in, 43);
	}
	release_bindings(rig);
	close_fid(cntr);
}
