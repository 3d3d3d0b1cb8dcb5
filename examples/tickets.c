/* MPI one-sided: every rank draws tickets from one counter on rank 0. */
#include <stdio.h>
#include <mpi.h>

#define DRAWS 25

int main(int argc, char **argv)
{
	long counter = 0, one = 1, ticket, own_sum = 0, sum;
	MPI_Win window;
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);

	MPI_Win_create(&counter, sizeof(counter), sizeof(counter), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);

	MPI_Win_lock_all(0, window);
	for (int i = 0; i < DRAWS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		own_sum += ticket;
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);

	MPI_Reduce(&own_sum, &sum, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%ld tickets were drawn, and their numbers add up to %ld\n", counter, sum);
	return MPI_Finalize();
}
