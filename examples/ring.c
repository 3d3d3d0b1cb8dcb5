/* MPI point-to-point: a token goes round the ranks, and each adds its number. */
#include <stdio.h>
#include <mpi.h>

int main(int argc, char **argv)
{
	int rank, ranks, next, previous, token = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;

	if (rank == 0) {
		MPI_Sendrecv_replace(&token, 1, MPI_INT, next, 0, previous, 0, MPI_COMM_WORLD,
				     MPI_STATUS_IGNORE);
		printf("the token came back from %d ranks as %d\n", ranks, token);
	} else {
		MPI_Recv(&token, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		token += rank;
		MPI_Send(&token, 1, MPI_INT, next, 0, MPI_COMM_WORLD);
	}
	return MPI_Finalize();
}
