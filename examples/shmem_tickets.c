/* OpenSHMEM: every PE draws tickets from one counter on PE 0. */
#include <stdio.h>
#include <shmem.h>

#define DRAWS 25

static long counter, sum;

int main(void)
{
	long own_sum = 0;

	shmem_init();
	for (int i = 0; i < DRAWS; i++)
		own_sum += shmem_long_atomic_fetch_inc(&counter, 0);
	shmem_long_atomic_add(&sum, own_sum, 0);
	shmem_barrier_all();

	if (shmem_my_pe() == 0)
		printf("%ld tickets were drawn, and their numbers add up to %ld\n", counter, sum);
	shmem_finalize();
	return 0;
}
