/* Point-to-point messages round the ring. */
#include <stdlib.h>
#include "harness.h"

#define ROUNDS 16
#define UNEXPECTED 200

static void exchange(int words, int round)
{
	long *sent = new_words(words + 1), *received = new_words(words + 1);
	MPI_Status status;
	int count;

	fill_words(sent, words, round * job.ranks + job.rank);
	MPI_Sendrecv(sent, words, MPI_LONG, job.next, round, received, words + 1, MPI_LONG,
		     MPI_ANY_SOURCE, round, MPI_COMM_WORLD, &status);
	MPI_Get_count(&status, MPI_LONG, &count);
	check_equal(count, words);
	check_equal(status.MPI_SOURCE, job.previous);
	check_words(received, words, round * job.ranks + job.previous);
	check_equal(received[words], 0);
	free(sent);
	free(received);
}

void messages_eager(void)
{
	counters_restart();
	for (int round = 0; round < ROUNDS; round++)
		exchange(round * round * 2, round);
	expect_eager(ROUNDS);
	check_equal(counted("send_rendezvous"), 0);
}

void messages_large(void)
{
	for (int round = 0; round < 3; round++)
		exchange(LARGE + round, round);
	expect_rendezvous(3);
}

/* All are sent before any is received, and then they are probed and taken last first. */
void messages_unexpected(void)
{
	MPI_Request sends[UNEXPECTED];
	MPI_Status statuses[UNEXPECTED];
	long sent[UNEXPECTED], received[UNEXPECTED];

	fill_words(sent, UNEXPECTED, job.rank);
	for (int tag = 0; tag < UNEXPECTED; tag++)
		(tag % 2 ? MPI_Issend : MPI_Isend)(&sent[tag], 1, MPI_LONG, job.next, tag,
						   MPI_COMM_WORLD, &sends[tag]);
	for (int tag = UNEXPECTED - 1; tag >= 0; tag--) {
		MPI_Message message;
		MPI_Status status;

		/* Open MPI 4.1.4's pml cm never acknowledges a synchronous send that MPI_Mrecv takes. */
		if (tag % 2) {
			MPI_Probe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
			MPI_Recv(&received[tag], 1, MPI_LONG, status.MPI_SOURCE, tag,
				 MPI_COMM_WORLD, &status);
		} else {
			MPI_Mprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &message, &status);
			MPI_Mrecv(&received[tag], 1, MPI_LONG, &message, &status);
		}
		check_equal(status.MPI_SOURCE, job.previous);
	}
	MPI_Waitall(UNEXPECTED, sends, statuses);
	check_words(received, UNEXPECTED, job.previous);
	expect_eager(UNEXPECTED);
	expect_counted("unexpected", UNEXPECTED);
}
