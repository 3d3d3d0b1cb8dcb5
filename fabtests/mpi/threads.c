/* Several threads of every rank work on every other rank at once, inside one MPI_Win_lock_all. */
#include <pthread.h>
#include <stdlib.h>
#include "harness.h"

#define THREADS 3
#define ROUNDS 4
#define WORDS 8
#define WORKERS_MAX (RANKS_MAX * THREADS)
/* What each rank starts, and what each is the target of, for one kind of operation. */
#define OPERATIONS (ROUNDS * THREADS * (job.ranks - 1))
#define AT(member) (offsetof(struct memory, member) / sizeof(long))

enum kind {
	PUT = 1 << 0,
	GET = 1 << 1,
	ACCUMULATE = 1 << 2,
	GET_ACCUMULATE = 1 << 3,
	FETCH_AND_OP = 1 << 4,
	COMPARE_AND_SWAP = 1 << 5,
};

/* The window of each rank. */
struct memory {
	long written[WORKERS_MAX][ROUNDS][WORDS];
	long constant[WORDS];
	long sum;
	long tickets[2]; /* for get-accumulate and for fetch-and-op */
	long elected[ROUNDS];
};

/* What one worker got from one target in one round. */
struct result {
	long read[WORDS];
	long ticket[2];
	long rival; /* who had been elected before, or 0 */
};

struct worker {
	pthread_t thread;
	MPI_Win win;
	unsigned int kinds;
	long id; /* unique in the job, from 1 */
	long written[WORDS];
	struct result (*results)[RANKS_MAX]; /* by round and target */
};

static const long zero, one = 1;
static pthread_barrier_t first_round;

static void start_operations(struct worker *worker, int round, int target)
{
	struct result *result = &worker->results[round][target];
	MPI_Aint slot = AT(written) + ((worker->id - 1) * ROUNDS + round) * WORDS;
	MPI_Win win = worker->win;

	if (worker->kinds & PUT)
		MPI_Put(worker->written, WORDS, MPI_LONG, target, slot, WORDS, MPI_LONG, win);
	if (worker->kinds & GET)
		MPI_Get(result->read, WORDS, MPI_LONG, target, AT(constant), WORDS, MPI_LONG, win);
	if (worker->kinds & ACCUMULATE)
		MPI_Accumulate(&worker->id, 1, MPI_LONG, target, AT(sum), 1, MPI_LONG, MPI_SUM,
			       win);
	if (worker->kinds & GET_ACCUMULATE)
		MPI_Get_accumulate(&one, 1, MPI_LONG, &result->ticket[0], 1, MPI_LONG, target,
				   AT(tickets), 1, MPI_LONG, MPI_SUM, win);
	if (worker->kinds & FETCH_AND_OP)
		MPI_Fetch_and_op(&one, &result->ticket[1], MPI_LONG, target, AT(tickets) + 1,
				 MPI_SUM, win);
	if (worker->kinds & COMPARE_AND_SWAP)
		MPI_Compare_and_swap(&worker->id, &zero, &result->rival, MPI_LONG, target,
				     AT(elected) + round, win);
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	for (int round = 0; round < ROUNDS; round++) {
		fill_words(worker->written, WORDS, worker->id * ROUNDS + round);
		for (int step = 1; step < job.ranks; step++)
			start_operations(worker, round, (job.rank + step) % job.ranks);
		MPI_Win_flush_all(worker->win);
		for (int target = 0; target < job.ranks && worker->kinds & GET; target++)
			if (target != job.rank)
				check_words(worker->results[round][target].read, WORDS, target);
		/* On rc, operations go to the NIC once those that went as messages are answered. */
		if (round == 0)
			pthread_barrier_wait(&first_round);
	}
	return NULL;
}

/* The target's verdict, from its memory and the results of all workers. */
static void judge(unsigned int kinds, const struct memory *memory,
		  struct result (*results)[ROUNDS][RANKS_MAX])
{
	bool drawn[2][ROUNDS * WORKERS_MAX] = { 0 };
	long sum = 0, winners = 0;

	for (int index = 0; index < job.ranks * THREADS * ROUNDS; index++) {
		int worker = index / ROUNDS, round = index % ROUNDS, id = worker + 1;
		const struct result *result = &results[worker][round][job.rank];

		if (worker / THREADS == job.rank)
			continue;
		sum += id;
		if (kinds & PUT)
			check_words(memory->written[worker][round], WORDS, id * ROUNDS + round);
		for (int i = 0; i < 2; i++) {
			long ticket = result->ticket[i];

			if (!(kinds & (i ? FETCH_AND_OP : GET_ACCUMULATE)))
				continue;
			check(ticket >= 0 && ticket < OPERATIONS && !drawn[i][ticket],
			      "ticket %ld was never issued, or drawn twice", ticket);
			drawn[i][ticket] = true;
		}
		if (kinds & COMPARE_AND_SWAP) {
			check_equal(result->rival ?: id, memory->elected[round]);
			winners += !result->rival;
		}
	}
	check_equal(memory->sum, kinds & ACCUMULATE ? sum : 0);
	check_equal(memory->tickets[0], kinds & GET_ACCUMULATE ? OPERATIONS : 0);
	check_equal(memory->tickets[1], kinds & FETCH_AND_OP ? OPERATIONS : 0);
	check_equal(winners, kinds & COMPARE_AND_SWAP ? ROUNDS : 0);
}

static void expect_paths(unsigned int kinds)
{
	int transfers = __builtin_popcount(kinds & (PUT | GET));
	int sums = __builtin_popcount(kinds & (ACCUMULATE | GET_ACCUMULATE | FETCH_AND_OP));

	if (transfers)
		expect_rma(transfers * OPERATIONS);
	if (sums)
		expect_atomics(sums * OPERATIONS);
	if (kinds & COMPARE_AND_SWAP)
		expect_compare_swaps(OPERATIONS);
}

static void run_workers(unsigned int kinds)
{
	static struct result results[WORKERS_MAX][ROUNDS][RANKS_MAX];
	struct window window = window_create(sizeof(struct memory) / sizeof(long));
	struct memory *memory = (struct memory *)window.words;
	struct worker workers[THREADS];

	/* So that no result of an earlier case can pass for one of this case. */
	fill_words((long *)results, sizeof(results) / (sizeof(long)), RANKS_MAX);
	fill_words(memory->constant, WORDS, job.rank);
	MPI_Win_lock_all(0, window.win);
	window_settle(&window);

	counters_restart();
	pthread_barrier_init(&first_round, NULL, THREADS);
	for (int i = 0; i < THREADS; i++) {
		int index = job.rank * THREADS + i;

		workers[i] = (struct worker){ .win = window.win,
					      .kinds = kinds,
					      .id = index + 1,
					      .results = results[index] };
		check_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	}
	for (int i = 0; i < THREADS; i++)
		check_equal(pthread_join(workers[i].thread, NULL), 0);
	pthread_barrier_destroy(&first_round);
	expect_paths(kinds);

	MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, results, THREADS * sizeof(results[0]), MPI_BYTE,
		      MPI_COMM_WORLD);
	MPI_Win_sync(window.win);
	judge(kinds, memory, results);
	MPI_Win_unlock_all(window.win);
	window_free(&window);
}

void threads_put(void)
{
	run_workers(PUT);
}

void threads_get(void)
{
	run_workers(GET);
}

void threads_accumulate(void)
{
	run_workers(ACCUMULATE);
}

void threads_get_accumulate(void)
{
	run_workers(GET_ACCUMULATE);
}

void threads_fetch_and_op(void)
{
	run_workers(FETCH_AND_OP);
}

void threads_compare_and_swap(void)
{
	run_workers(COMPARE_AND_SWAP);
}

void threads_mixed(void)
{
	run_workers(PUT | GET | ACCUMULATE | GET_ACCUMULATE | FETCH_AND_OP | COMPARE_AND_SWAP);
}
