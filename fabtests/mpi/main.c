/*
 * Runs the cases whose names start with one of the arguments, or all. Rank 0 prints each verdict.
 * Each case checks its data exactly, and reads weft's counters to assert the link and the path.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "harness.h"

#define CASE(function)              \
	{                           \
#function, function \
	}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	CASE(answer_get_accumulate),
	CASE(answer_every_operation),
	CASE(answer_reaches_atomics),
	CASE(answer_mixed_accumulates),
	CASE(answer_compare_and_swap),
	CASE(answer_swaps_among_adds),
	CASE(answer_dynamic_window),
	CASE(answer_matched_probe),
	CASE(answer_cancelled_send),
	CASE(answer_window_left_open),
	CASE(messages_eager),
	CASE(messages_large),
	CASE(messages_unexpected),
	CASE(epoch_fence),
	CASE(epoch_start_complete),
	CASE(epoch_empty_group),
	CASE(epoch_lock_all),
	CASE(epoch_lock_self),
	CASE(epoch_busy_target),
	CASE(window_dynamic),
	CASE(window_loop),
	CASE(threads_put),
	CASE(threads_get),
	CASE(threads_accumulate),
	CASE(threads_get_accumulate),
	CASE(threads_fetch_and_op),
	CASE(threads_compare_and_swap),
	CASE(threads_mixed),
	CASE(cable_pulled),
};

static enum link link_under_test(void)
{
	static const char *const names[] = {
		[LINK_SHM] = "shm", [LINK_TCP] = "tcp", [LINK_RC] = "rc", [LINK_UD] = "ud"
	};
	const char *name = getenv("WEFT_TEST_LINK");

	for (size_t link = 0; name && link < COUNT(names); link++)
		if (!strcmp(name, names[link]))
			return link;
	fail(__FILE__, __LINE__, "WEFT_TEST_LINK must be shm, tcp, rc or ud");
}

static void join_job(void)
{
	MPI_Comm host;
	int neighbours;

	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
	check(job.ranks >= 2 && job.ranks <= RANKS_MAX, "this takes 2 to %d ranks", RANKS_MAX);
	job.next = (job.rank + 1) % job.ranks;
	job.previous = (job.rank + job.ranks - 1) % job.ranks;
	job.link = link_under_test();

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_size(host, &neighbours);
	MPI_Comm_free(&host);
	job.one_host = neighbours == job.ranks;
}

/* Those cases run only when they are named, in a job of their own. */
static bool is_answer(const char *name)
{
	return name && !strncmp(name, "answer", strlen("answer"));
}

static bool is_chosen(const char *name, char **prefixes)
{
	/* Only this case has, and needs, hosts with cables. */
	if (!strcmp(name, "cable_pulled") != !!getenv("WEFT_TEST_CABLES"))
		return false;
	for (char **prefix = prefixes; *prefix; prefix++)
		if (!strncmp(name, *prefix, strlen(*prefix)))
			return true;
	return !*prefixes && !is_answer(name);
}

/* The barriers keep one case's traffic out of the counters of another. */
static void run_case(size_t index)
{
	double start = MPI_Wtime();

	job.running = cases[index].name;
	counters_restart();
	MPI_Barrier(MPI_COMM_WORLD);
	cases[index].run();
	if (cases[index].run != cable_pulled)
		expect_link();
	MPI_Barrier(MPI_COMM_WORLD);
	if (job.rank == 0) {
		printf("ok %s, %.2f s\n", job.running, MPI_Wtime() - start);
		counters_print();
	}
}

int main(int argc, char **argv)
{
	int wanted = is_answer(argv[1]) ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, threading;

	MPI_Init_thread(&argc, &argv, wanted, &threading);
	check_equal(threading, wanted);
	join_job();
	for (size_t i = 0; i < COUNT(cases); i++)
		if (is_chosen(cases[i].name, argv + 1))
			run_case(i);
	return MPI_Finalize();
}
