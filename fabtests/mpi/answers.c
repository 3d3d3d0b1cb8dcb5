/*
 * What a library gets wrong on libfabric unless `weft run` steers it clear. These windows have no
 * hints, and the program asks for no threads.
 */
#include <stdlib.h>
#include "harness.h"

#define FEW 3
#define MANY 1024
#define ROUNDS 16

static const long one = 1;

static MPI_Win plain_window(void *memory, size_t size, int unit)
{
	MPI_Win win;

	MPI_Win_create(memory, size, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	return win;
}

static void fetch_through(MPI_Datatype type, int count)
{
	double memory[FEW] = { 1, 2, 3 }, add[FEW] = { 10, 10, 10 }, result[FEW] = { 0 };
	MPI_Win win = plain_window(memory, sizeof(memory), sizeof(double));

	MPI_Type_commit(&type);
	MPI_Win_lock(MPI_LOCK_SHARED, job.next, 0, win);
	MPI_Get_accumulate(add, 1, type, result, 1, type, job.next, 0, 1, type, MPI_SUM, win);
	MPI_Win_unlock(job.next, win);
	MPI_Win_free(&win);
	MPI_Type_free(&type);
	for (int i = 0; i < count; i++) {
		check_equal((long)result[i], i + 1);
		check_equal((long)memory[i], i + 11);
	}
}

void answer_get_accumulate(void)
{
	for (int count = 1; count <= FEW; count++) {
		MPI_Datatype type;

		MPI_Type_contiguous(count, MPI_DOUBLE, &type);
		fetch_through(type, count);
	}
}

/* What each makes of 6 and -3, which differ in sign. */
static const struct {
	MPI_Op op;
	int result;
	bool real;
} operations[] = {
	{ MPI_SUM, 3, true },	{ MPI_PROD, -18, true },   { MPI_MIN, -3, true },
	{ MPI_MAX, 6, true },	{ MPI_REPLACE, -3, true }, { MPI_NO_OP, 6, true },
	{ MPI_BAND, 4, false }, { MPI_BOR, -1, false },	   { MPI_BXOR, -5, false },
	{ MPI_LAND, 1, false }, { MPI_LOR, 1, false },	   { MPI_LXOR, 0, false },
};

/* The window ends with its one element, so an access that is too wide fails. */
#define DEFINE_OPERATE(name, type, mpi_type)                                                       \
	static void name(void)                                                                     \
	{                                                                                          \
		typeof(type) *memory = malloc(sizeof(type)), start = 6, operand = -3, before,      \
			     after;                                                                \
		MPI_Win win;                                                                       \
                                                                                                   \
		check(memory, "no memory");                                                        \
		*memory = start;                                                                   \
		win = plain_window(memory, sizeof(type), sizeof(type));                            \
		MPI_Win_lock(MPI_LOCK_SHARED, job.next, 0, win);                                   \
		for (size_t i = 0; i < COUNT(operations); i++) {                                   \
			if ((mpi_type) == MPI_DOUBLE && !operations[i].real)                       \
				continue;                                                          \
			MPI_Fetch_and_op(&operand, &before, mpi_type, job.next, 0,                 \
					 operations[i].op, win);                                   \
			MPI_Win_flush(job.next, win);                                              \
			MPI_Fetch_and_op(&start, &after, mpi_type, job.next, 0, MPI_REPLACE, win); \
			MPI_Win_flush(job.next, win);                                              \
			check(before == start && after == (type)operations[i].result,              \
			      "operation %zu found a " #type " of %ld, and left %ld", i,           \
			      (long)before, (long)after);                                          \
		}                                                                                  \
		MPI_Win_unlock(job.next, win);                                                     \
		MPI_Win_free(&win);                                                                \
		free(memory);                                                                      \
	}

DEFINE_OPERATE(operate_on_short, short, MPI_SHORT)
DEFINE_OPERATE(operate_on_int, int, MPI_INT)
DEFINE_OPERATE(operate_on_long, long, MPI_LONG)
DEFINE_OPERATE(operate_on_double, double, MPI_DOUBLE)

void answer_every_operation(void)
{
	operate_on_short();
	operate_on_int();
	operate_on_long();
	operate_on_double();
}

/* No promise is needed for that. Open MPI 4.1 and MPICH 4.3 have no right way to them. */
void answer_reaches_atomics(void)
{
	long word = 0, ticket;
	MPI_Win win = plain_window(&word, sizeof(word), sizeof(word));

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job.next, 0, win);
	counters_restart();
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Accumulate(&one, 1, MPI_LONG, job.next, 0, 1, MPI_LONG, MPI_SUM, win);
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, job.next, 0, MPI_SUM, win);
		MPI_Win_flush(job.next, win);
		check_equal(ticket, 2 * i + 1);
	}
#if OMPI_MAJOR_VERSION == 4
	if (!job.one_host)
		expect_rma(4 * ROUNDS);
#elif MPICH_NUMVERSION >= 40200000 && MPICH_NUMVERSION < 50000000
	expect_eager(2 * ROUNDS);
#else
	check(counted("atomic_message") + counted("atomic_nic") >= 2 * ROUNDS, "too few atomics");
#endif
	MPI_Win_unlock(job.next, win);
	MPI_Win_free(&win);
}

/* MPICH does the strided ones by itself, with the target's CPU, and gives weft the others. */
void answer_mixed_accumulates(void)
{
	long *words = new_words(2 * MANY), *ones = new_words(2 * MANY);
	MPI_Win win = plain_window(words, 2 * MANY * sizeof(long), sizeof(long));
	MPI_Datatype strided;

	for (int i = 0; i < 2 * MANY; i++)
		ones[i] = 1;
	MPI_Type_vector(MANY / 64, 64, 128, MPI_LONG, &strided);
	MPI_Type_commit(&strided);
	MPI_Win_lock_all(0, win);
	for (int i = 0; i < ROUNDS / 4; i++) {
		if ((job.rank + i) % 2)
			MPI_Accumulate(ones, MANY, MPI_LONG, 0, 0, 1, strided, MPI_SUM, win);
		else
			MPI_Accumulate(ones, 2 * MANY, MPI_LONG, 0, 0, 2 * MANY, MPI_LONG, MPI_SUM,
				       win);
	}
	MPI_Win_unlock_all(win);
	MPI_Win_free(&win);
	for (int i = 0; job.rank == 0 && i < 2 * MANY; i++)
		check_equal(words[i], ROUNDS / 4 * job.ranks / (i % 128 < 64 ? 1 : 2));
	MPI_Type_free(&strided);
	free(words);
	free(ones);
}

static void elect_in(MPI_Win win)
{
	const long nobody = 0, own = job.rank + 1;
	long rival, winners = 0;

	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock_all(0, win);
	for (int target = 0; target < job.ranks; target++) {
		MPI_Compare_and_swap(&own, &nobody, &rival, MPI_LONG, target, 0, win);
		MPI_Win_flush(target, win);
		winners += !rival;
	}
	MPI_Win_unlock_all(win);
	MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	check_equal(winners, job.ranks);
	MPI_Win_free(&win);
}

void answer_compare_and_swap(void)
{
	long word = 0, *allocated;
	MPI_Win win;

	elect_in(plain_window(&word, sizeof(word), sizeof(word)));
	MPI_Win_allocate(sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &allocated,
			 &win);
	*allocated = 0;
	elect_in(win);
}

/* MPI leaves this open, but the queue locks of many programs rely on it. */
void answer_swaps_among_adds(void)
{
	long word = 0, seen = 0, expected, next;
	MPI_Win win = plain_window(&word, sizeof(word), sizeof(word));

	MPI_Win_lock_all(0, win);
	for (int i = 0; i < ROUNDS; i++) {
		do {
			expected = seen;
			next = expected + 1;
			if (job.rank % 2)
				MPI_Compare_and_swap(&next, &expected, &seen, MPI_LONG, 0, 0, win);
			else
				MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, 0, MPI_SUM, win);
			MPI_Win_flush(0, win);
		} while (job.rank % 2 && seen != expected);
		seen++;
	}
	MPI_Win_unlock_all(win);
	MPI_Win_free(&win);
	check_equal(word, job.rank ? 0 : ROUNDS * job.ranks);
}

void answer_dynamic_window(void)
{
	long *word = new_words(1), sent = job.rank + 1;
	MPI_Aint here, there;
	MPI_Win win;

	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_attach(win, word, sizeof(*word));
	MPI_Get_address(word, &here);
	MPI_Sendrecv(&here, 1, MPI_AINT, job.previous, 0, &there, 1, MPI_AINT, job.next, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Win_fence(0, win);
	MPI_Put(&sent, 1, MPI_LONG, job.next, there, 1, MPI_LONG, win);
	MPI_Win_fence(0, win);
	check_equal(*word, job.previous + 1);
	MPI_Win_detach(win, word);
	MPI_Win_free(&win);
	free(word);
}

void answer_matched_probe(void)
{
	long sent = job.rank, received;
	MPI_Message message;
	MPI_Request request;

	MPI_Issend(&sent, 1, MPI_LONG, job.next, 0, MPI_COMM_WORLD, &request);
	MPI_Mprobe(job.previous, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
	MPI_Mrecv(&received, 1, MPI_LONG, &message, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	check_equal(received, job.previous);
}

/* The receive is posted already, so the send must go through. */
void answer_cancelled_send(void)
{
	long *sent = new_words(LARGE), *received = new_words(LARGE);
	MPI_Request receive, send;
	MPI_Status status;
	int cancelled;

	fill_words(sent, LARGE, job.rank);
	MPI_Irecv(received, LARGE, MPI_LONG, job.previous, 0, MPI_COMM_WORLD, &receive);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Isend(sent, LARGE, MPI_LONG, job.next, 0, MPI_COMM_WORLD, &send);
	MPI_Cancel(&send);
	MPI_Wait(&send, &status);
	MPI_Test_cancelled(&status, &cancelled);
	check_equal(cancelled, 0);
	MPI_Wait(&receive, MPI_STATUS_IGNORE);
	check_words(received, LARGE, job.previous);
	free(sent);
	free(received);
}

/* MPI_Finalize gives the verdict. */
void answer_window_left_open(void)
{
	static long word;

	MPI_Win_fence(0, plain_window(&word, sizeof(word), sizeof(word)));
}
