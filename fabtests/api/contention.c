/* Many initiators, the owner among them, on the same words. */
#include <pthread.h>
#include <stdatomic.h>
#include "rig/reference.h"

#define ROUNDS 60
#define THREADS 3

/* The window's start. Each round adds STEPS to the word, and 1 to each of the others. */
struct totals {
	uint64_t word;
	uint64_t next_word;
	double real;
	uint32_t narrow;
	__uint128_t wide;
	char gap[13];
	char across_lines[sizeof(uint64_t)];
};

#define STEPS 3

struct worker {
	struct rig *rig;
	struct rig_ep *ep;
	struct rig_remote to;
	pthread_t thread;
};

/* Whichever thread reads an operation's entry tells the one that waits for it. */
struct shared_op {
	struct op op;
	atomic_bool done;
};

static void run(struct worker *worker, struct op op)
{
	struct shared_op mine = { op, false };
	struct fi_cq_err_entry entry;

	mine.op.to = &worker->to;
	op_post(worker->ep, &mine.op);
	rig_while(!mine.done) {
		if (!rig_poll(worker->ep, &entry)) {
			rig_idle();
			continue;
		}
		rig_ok(entry.err);
		((struct shared_op *)entry.op_context)->done = true;
	}
}

static void add(struct worker *worker, size_t offset, enum fi_datatype datatype, void *one)
{
	run(worker, (struct op){ OP_ATOMIC, .offset = offset, .size = ref_size(datatype),
				 .source = one, .datatype = datatype, .op = FI_SUM });
}

/* Each step up of the word is seen by exactly one operation. */
static void claim(struct worker *worker, uint64_t ticket)
{
	rig_true(ticket < RIG_BOARD_WORDS);
	rig_check(!worker->rig->board[ticket]++, "two operations fetched %zu", (size_t)ticket);
}

static void step_three_ways(struct worker *worker)
{
	uint64_t operands[2] = { 1, 1 };
	uint64_t results[2];
	uint64_t guess;
	struct op op = { OP_FETCH,	    .size = sizeof(guess), .source = operands,
			 .compare = &guess, .result = results,	   .datatype = FI_UINT64,
			 .op = FI_SUM };

	run(worker, op);
	claim(worker, results[0]);
	/* No NIC does an array. */
	op.size = sizeof(operands);
	run(worker, op);
	claim(worker, results[0]);

	op.kind = OP_COMPARE;
	op.op = FI_CSWAP;
	op.size = sizeof(guess);
	guess = ~results[0];
	rig_wait_for("a compare-swap that succeeds", results[0] != guess) {
		guess = results[0];
		operands[0] = guess + 1;
		run(worker, op);
	}
	claim(worker, guess);
}

static void *work(void *arg)
{
	struct worker *worker = arg;

	for (int round = 0; round < ROUNDS; round++) {
		step_three_ways(worker);
		add(worker, offsetof(struct totals, real), FI_DOUBLE, &(double){ 1 });
		add(worker, offsetof(struct totals, narrow), FI_UINT32, &(uint32_t){ 1 });
		add(worker, offsetof(struct totals, wide), FI_UINT128, &(__uint128_t){ 1 });
		add(worker, offsetof(struct totals, across_lines), FI_UINT64, &(uint64_t){ 1 });
	}
	return NULL;
}

static void check_totals(struct rig *rig, uint64_t workers)
{
	const uint64_t rounds = workers * ROUNDS;
	struct totals totals;

	rig_barrier(rig);
	if (rig->rank != rig->target)
		return;
	memcpy(&totals, rig->ep.window.memory, sizeof(totals));
	rig_equal(totals.word, STEPS * rounds);
	rig_equal(totals.next_word, rounds);
	rig_equal(totals.real, rounds);
	rig_equal(totals.narrow, rounds);
	rig_true(totals.wide == rounds);
	rig_same(totals.across_lines, &rounds, sizeof(rounds));
}

static void work_in_every_rank(struct rig *rig)
{
	work(&(struct worker){ rig, &rig->ep, *rig->remote, 0 });
	check_totals(rig, rig->ranks);
}

#define DELIVERED .ep.op_flags = FI_DELIVERY_COMPLETE

/* So that the NIC and the loopback contend to the end. */
static void never_recall(struct rig *rig)
{
	if (rig_lends(rig->link))
		setenv("FI_WEFT_ATOMICS", "nic", 1);
}

RIG_TEST_ALL(contention, ranks_and_the_owner_lose_no_update, .ranks = 4, DELIVERED,
	     .prepare = never_recall)
{
	bool is_owner = rig->rank == rig->target;

	work_in_every_rank(rig);
	rig_true(rig_counter(&rig->ep, is_owner ? "atomic_direct" : "atomic_message") >= ROUNDS);
	rig_equal(rig_counter(&rig->ep, is_owner ? "atomic_loopback" : "atomic_nic") >= ROUNDS,
		  rig_lends(rig->link));
}

RIG_TEST_ALL(contention, ranks_lose_no_update_in_shared_memory, .ranks = 3, .shared_window = true,
	     DELIVERED)
{
	work_in_every_rank(rig);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 0);
}

/* Each rank registers the target's memory itself, and so no process sees all updates. */
RIG_TEST_ALL(contention, several_owners_of_shared_memory_lose_no_update, .ranks = 3,
	     .shared_window = true, DELIVERED)
{
	struct rig_region_options options = { sizeof(struct totals),
					      .memory = rig->remote->memory };
	struct worker worker = { rig, &rig->ep, rig_remote_open(rig, rig->rank, options), 0 };

	rig_barrier(rig);
	work(&worker);
	check_totals(rig, rig->ranks);
	rig_remote_close(rig, &worker.to);
}

static void work_in_threads(struct rig *rig, void *(*body)(void *))
{
	struct worker workers[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ rig, &rig->ep, *rig->remote, 0 };
		rig_ok(pthread_create(&workers[i].thread, NULL, body, &workers[i]));
	}
	for (size_t i = 0; i < THREADS; i++)
		rig_ok(pthread_join(workers[i].thread, NULL));
}

RIG_TEST_ALL(contention, threads_on_one_endpoint_lose_no_update, .ep.threading = FI_THREAD_SAFE,
	     DELIVERED)
{
	work_in_threads(rig, work);
	check_totals(rig, (uint64_t)rig->ranks * THREADS);
}

/* Its own domain has its own region over the target's window. */
static void *work_in_own_domain(void *arg)
{
	struct worker *worker = arg;
	struct rig_ep_options options = worker->rig->options.ep;
	struct rig_ep ep;

	options.window_memory = worker->to.memory;
	options.progress = FI_PROGRESS_MANUAL;
	options.threading = FI_THREAD_DOMAIN;
	options.domain = 0;
	rig_ep_open(&ep, &options);
	worker->ep = &ep;
	worker->to = rig_insert_ep(&ep, &ep);
	work(worker);
	rig_ep_close(&ep);
	return NULL;
}

RIG_TEST_ALL(contention, overlapping_regions_of_several_domains_lose_no_update, .ranks = 2,
	     .ep.progress = FI_PROGRESS_AUTO, DELIVERED)
{
	if (rig->rank == rig->target)
		work_in_threads(rig, work_in_own_domain);
	else
		work(&(struct worker){ rig, &rig->ep, *rig->remote, 0 });
	check_totals(rig, THREADS + 1);
}
