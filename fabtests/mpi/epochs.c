/* Each way of opening and closing an access epoch. */
#include <sched.h>
#include <stdlib.h>
#include "harness.h"

#define ROUNDS 6
#define SMALL 16

static const long one = 1;

static int seed(int round, int rank)
{
	return round * job.ranks + rank;
}

/* Writes to the next rank in one epoch, and reads that back in another. */
static void fence_rounds(const struct window *window, int words)
{
	long *buffer = new_words(words);

	counters_restart();
	for (int round = 0; round < ROUNDS; round++) {
		fill_words(buffer, words, seed(round, job.rank));
		MPI_Win_fence(0, window->win);
		MPI_Put(buffer, words, MPI_LONG, job.next, 0, words, MPI_LONG, window->win);
		MPI_Win_fence(0, window->win);
		check_words(window->words, words, seed(round, job.previous));
		fill_words(buffer, words, -1);
		MPI_Get(buffer, words, MPI_LONG, job.next, 0, words, MPI_LONG, window->win);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
		check_words(buffer, words, seed(round, job.rank));
	}
	free(buffer);
}

void epoch_fence(void)
{
	struct window window = window_create(LARGE);

	fence_rounds(&window, SMALL);
	expect_rma(2 * ROUNDS);
	fence_rounds(&window, LARGE);
	expect_large_rma(2 * ROUNDS);
	window_free(&window);
}

static MPI_Group group_of(int rank)
{
	MPI_Group world, group;

	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &rank, &group);
	MPI_Group_free(&world);
	return group;
}

/* A rank that does not send or is not sent to uses the empty group on that side. */
static void start_complete(const struct window *window, int round, bool sends, bool is_sent_to)
{
	MPI_Group origin = group_of(job.previous), target = group_of(job.next);
	long buffer[SMALL];

	fill_words(buffer, SMALL, seed(round, job.rank));
	fill_words(window->words, SMALL, -1);
	MPI_Win_post(is_sent_to ? origin : MPI_GROUP_EMPTY, 0, window->win);
	MPI_Win_start(sends ? target : MPI_GROUP_EMPTY, 0, window->win);
	if (sends)
		MPI_Put(buffer, SMALL, MPI_LONG, job.next, 0, SMALL, MPI_LONG, window->win);
	MPI_Win_complete(window->win);
	MPI_Win_wait(window->win);
	check_words(window->words, SMALL, is_sent_to ? seed(round, job.previous) : -1);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
}

void epoch_start_complete(void)
{
	struct window window = window_create(SMALL);

	counters_restart();
	for (int round = 0; round < ROUNDS; round++)
		start_complete(&window, round, true, true);
	expect_rma(ROUNDS);
	window_free(&window);
}

/* Nobody sends, then the even ranks do, then the odd ones. */
void epoch_empty_group(void)
{
	struct window window = window_create(SMALL);

	counters_restart();
	for (int round = 0; round < 3 * ROUNDS; round++) {
		int parity = round % 3 - 1;

		start_complete(&window, round, job.rank % 2 == parity, job.previous % 2 == parity);
		/* MPICH hangs in an empty start if the post for a later epoch has come already. */
		MPI_Barrier(MPI_COMM_WORLD);
	}
	expect_rma(ROUNDS);
	window_free(&window);
}

/* A flush is all that stands between a write and the message that tells its target to look. */
void epoch_lock_all(void)
{
	struct window window = window_create(SMALL + 1);
	long buffer[SMALL];

	counters_restart();
	MPI_Win_lock_all(0, window.win);
	for (int round = 0; round < ROUNDS; round++) {
		fill_words(buffer, SMALL, seed(round, job.rank));
		MPI_Put(buffer, SMALL, MPI_LONG, job.next, 0, SMALL, MPI_LONG, window.win);
		MPI_Win_flush_local(job.next, window.win);
		fill_words(buffer, SMALL, -1);
		MPI_Win_flush(job.next, window.win);
		MPI_Sendrecv(NULL, 0, MPI_BYTE, job.next, 0, NULL, 0, MPI_BYTE, job.previous, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Win_sync(window.win);
		check_words(window.words, SMALL, seed(round, job.previous));

		for (int target = 0; target < job.ranks; target++)
			MPI_Accumulate(&one, 1, MPI_LONG, target, SMALL, 1, MPI_LONG, MPI_SUM,
				       window.win);
		MPI_Win_flush_all(window.win);
		window_settle(&window);
		check_equal(window.words[SMALL], (round + 1) * job.ranks);
		window_settle(&window);
	}
	MPI_Win_unlock_all(window.win);
	expect_rma(ROUNDS);
	expect_atomics(ROUNDS * (job.ranks - 1));
	window_free(&window);
}

/* Word 0 is safe only under the lock, and word 1 is updated atomically. */
static void increment_locked(const struct window *window, int target)
{
	long value, ticket;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window->win);
	MPI_Get(&value, 1, MPI_LONG, target, 0, 1, MPI_LONG, window->win);
	MPI_Fetch_and_op(&one, &ticket, MPI_LONG, target, 1, MPI_SUM, window->win);
	MPI_Win_flush(target, window->win);
	check_equal(value, ticket);
	value++;
	MPI_Put(&value, 1, MPI_LONG, target, 0, 1, MPI_LONG, window->win);
	MPI_Win_unlock(target, window->win);
}

/* First alone, and then against the previous rank, whose requests come over the link. */
void epoch_lock_self(void)
{
	struct window window = window_create(2);

	counters_restart();
	for (int round = 0; round < ROUNDS; round++)
		increment_locked(&window, job.rank);
#ifdef OPEN_MPI
	/* Between hosts its locks are atomics of the provider too: one to take, one to release. */
	if (!job.one_host)
		expect_counted("atomic_direct", 2 * ROUNDS);
#else
	expect_counted("atomic_direct", ROUNDS);
#endif
	MPI_Barrier(MPI_COMM_WORLD);

	counters_restart();
	for (int round = 0; round < 2 * ROUNDS; round++)
		increment_locked(&window, round % 2 ? job.rank : job.next);
	expect_rma(2 * ROUNDS);
	expect_atomics(ROUNDS);
	MPI_Barrier(MPI_COMM_WORLD);

	MPI_Win_lock(MPI_LOCK_SHARED, job.rank, 0, window.win);
	check_equal(window.words[0], 3 * ROUNDS);
	check_equal(window.words[1], 3 * ROUNDS);
	MPI_Win_unlock(job.rank, window.win);
	window_free(&window);
}

/* MPICH's locks are messages that the target has to answer, unless it is told that none is needed. */
#ifdef MPICH
#define BUSY_TARGET_LOCK MPI_MODE_NOCHECK
#else
#define BUSY_TARGET_LOCK 0
#endif

/* Word 0 of rank 0 counts what has been done, and each origin has SMALL words of its own. */
static void visit_busy_target(const struct window *window)
{
	long buffer[SMALL], ticket;

	for (int round = 0; round < ROUNDS; round++) {
		MPI_Win_lock(MPI_LOCK_SHARED, 0, BUSY_TARGET_LOCK, window->win);
		fill_words(buffer, SMALL, seed(round, job.rank));
		MPI_Put(buffer, SMALL, MPI_LONG, 0, job.rank * SMALL, SMALL, MPI_LONG, window->win);
		MPI_Win_flush(0, window->win);
		fill_words(buffer, SMALL, -1);
		MPI_Get(buffer, SMALL, MPI_LONG, 0, job.rank * SMALL, SMALL, MPI_LONG, window->win);
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window->win);
		MPI_Win_unlock(0, window->win);
		check_words(buffer, SMALL, seed(round, job.rank));
	}
	expect_rma(2 * ROUNDS);
	expect_atomics(ROUNDS);

	MPI_Win_lock(MPI_LOCK_SHARED, 0, BUSY_TARGET_LOCK, window->win);
	MPI_Accumulate(&one, 1, MPI_LONG, 0, 1, 1, MPI_LONG, MPI_SUM, window->win);
	MPI_Win_unlock(0, window->win);
}

static void await_word(const long *word, long value)
{
	while (__atomic_load_n(word, __ATOMIC_ACQUIRE) != value)
		sched_yield();
}

/*
 * Rank 0 makes no MPI call until word 1 says that every origin has closed its epochs, so this
 * hangs unless weft serves them alone. The origins start once it has set word 2.
 */
void epoch_busy_target(void)
{
	struct window window = window_create(job.ranks * SMALL);
	long has_left = 0;

	if (job.rank == 0) {
		counters_restart();
		__atomic_store_n(&window.words[2], 1, __ATOMIC_RELEASE);
		await_word(&window.words[1], job.ranks - 1);
		expect_counted("background_events", job.link == LINK_RC ? 0 : 3 * ROUNDS);
		check_equal(window.words[0], ROUNDS * (job.ranks - 1));
		for (int origin = 1; origin < job.ranks; origin++)
			check_words(window.words + origin * SMALL, SMALL, seed(ROUNDS - 1, origin));
	} else {
		while (!has_left) {
			MPI_Win_lock(MPI_LOCK_SHARED, 0, BUSY_TARGET_LOCK, window.win);
			MPI_Get(&has_left, 1, MPI_LONG, 0, 2, 1, MPI_LONG, window.win);
			MPI_Win_unlock(0, window.win);
		}
		counters_restart();
		visit_busy_target(&window);
	}
	window_free(&window);
}
