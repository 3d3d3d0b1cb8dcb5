/* Memory that comes and goes under the origins. */
#include <stdlib.h>
#include <sys/mman.h>
#include "harness.h"

#define ROUNDS 8
#define SMALL 16
#define ADDS 2 /* on rc the first one fetches the loan, and the second uses it */

static const long one = 1;

/* Writes that many words, reads them back, and adds to the word after them. Needs an epoch. */
static void visit_next(MPI_Win win, MPI_Aint start, MPI_Aint unit, int words, int round)
{
	long *buffer = new_words(words), before;

	fill_words(buffer, words, round * job.ranks + job.rank);
	MPI_Put(buffer, words, MPI_LONG, job.next, start, words, MPI_LONG, win);
	MPI_Win_flush(job.next, win);
	fill_words(buffer, words, -1);
	MPI_Get(buffer, words, MPI_LONG, job.next, start, words, MPI_LONG, win);
	for (int i = 0; i < ADDS; i++) {
		MPI_Fetch_and_op(&one, &before, MPI_LONG, job.next, start + words * unit, MPI_SUM,
				 win);
		MPI_Win_flush(job.next, win);
		check_equal(before, i);
	}
	check_words(buffer, words, round * job.ranks + job.rank);
	free(buffer);
}

static void check_visited(const long *memory, int words, int round)
{
	check_words(memory, words, round * job.ranks + job.previous);
	check_equal(memory[words], ADDS);
}

static int words_in(int round)
{
	return round % 4 == 3 ? LARGE : SMALL + round;
}

static void expect_visits(void)
{
	expect_rma(2 * (ROUNDS - ROUNDS / 4));
	expect_large_rma(2 * (ROUNDS / 4));
	expect_atomics(ADDS * ROUNDS);
}

/* One lock is held throughout. Detached memory is kept, to show that nothing reaches it later. */
void window_dynamic(void)
{
	MPI_Info hints = window_hints();
	long *memory[ROUNDS];
	struct window window;

	MPI_Win_create_dynamic(hints, MPI_COMM_WORLD, &window.win);
	MPI_Info_free(&hints);
	MPI_Win_lock_all(0, window.win);
	counters_restart();
	for (int round = 0; round < ROUNDS; round++) {
		int words = words_in(round);
		MPI_Aint here, there;

		memory[round] = new_words(words + 1);
		MPI_Win_attach(window.win, memory[round], (words + 1) * sizeof(long));
		MPI_Get_address(memory[round], &here);
		MPI_Sendrecv(&here, 1, MPI_AINT, job.previous, 0, &there, 1, MPI_AINT, job.next, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		visit_next(window.win, there, sizeof(long), words, round);
		window_settle(&window);
		MPI_Win_detach(window.win, memory[round]);
	}
	MPI_Win_unlock_all(window.win);
#ifdef MPICH
	/* Under FI_MR_ALLOCATED it registers nothing for this, and sends messages of its own. */
	expect_eager(2 * ROUNDS);
#else
	expect_visits();
#endif
	MPI_Win_free(&window.win);

	for (int round = 0; round < ROUNDS; round++) {
		check_visited(memory[round], words_in(round), round);
		free(memory[round]);
	}
}

/*
 * A new window gets the key of the one just freed, with other memory and another size, so an origin
 * that trusted the old description would miss it. Open MPI keeps a region until it is unmapped.
 */
void window_loop(void)
{
	const size_t stride = 2 * LARGE * sizeof(long);
	char *arena = mmap(NULL, ROUNDS * stride, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(arena != MAP_FAILED, "no memory for the windows");
	for (int round = 0; round < ROUNDS; round++) {
		long *memory = (long *)(arena + round * stride);
		MPI_Win win = window_over(memory, words_in(round) + 1);

		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job.next, 0, win);
		visit_next(win, 0, 1, words_in(round), round);
		MPI_Win_unlock(job.next, win);
		MPI_Win_free(&win);
		check_visited(memory, words_in(round), round);
		check_equal(munmap(memory, stride), 0);
	}
	expect_visits();
	if (job.link == LINK_SHM || job.link == LINK_RC)
		expect_counted("withdrawals", ROUNDS - 1);
}
