/* A job outlives its first cable. The script pulled runs this, on two hosts. */
#include <stdio.h>
#include <stdlib.h>
#include "harness.h"

#define ROUNDS 3

enum {
	SUM,
	TICKETS,
	SLABS, /* one of LARGE words for each origin */
};

static const long one = 1;

static struct {
	struct window window;
	long *out, *back;
	int rounds, fetching_rounds;
	long ticket_sum;
} run;

static void handle_cable(const char *action)
{
	char command[64];

	snprintf(command, sizeof(command), "cables %s 0 0", action);
	/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
	check(job.rank || !system(command), "`%s` failed", command);
}

static void post_updates(void)
{
	fill_words(run.out, LARGE, run.rounds * job.ranks + job.rank);
	for (int target = 0; target < job.ranks; target++) {
		MPI_Put(run.out, LARGE, MPI_LONG, target, SLABS + (MPI_Aint)job.rank * LARGE, LARGE,
			MPI_LONG, run.window.win);
		MPI_Accumulate(&one, 1, MPI_LONG, target, SUM, 1, MPI_LONG, MPI_SUM,
			       run.window.win);
	}
}

static void read_back(void)
{
	MPI_Win_flush_all(run.window.win);
	for (int target = 0; target < job.ranks; target++) {
		MPI_Get(run.back, LARGE, MPI_LONG, target, SLABS + (MPI_Aint)job.rank * LARGE,
			LARGE, MPI_LONG, run.window.win);
		MPI_Win_flush(target, run.window.win);
		check_words(run.back, LARGE, run.rounds * job.ranks + job.rank);
	}
	run.rounds++;
}

static void full_round(void)
{
	post_updates();
	read_back();
	for (int target = 0; target < job.ranks; target++) {
		long ticket;

		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, target, TICKETS, MPI_SUM, run.window.win);
		MPI_Win_flush(target, run.window.win);
		run.ticket_sum += ticket;
	}
	run.fetching_rounds++;
}

/* Also a barrier. */
static long total(long own)
{
	MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	return own;
}

static void go_on_until_all_count(const char *counter)
{
	long before = counted(counter);

	do
		full_round();
	while (total(counted(counter) > before) < job.ranks);
}

/*
 * The first host hears nothing while the updates are posted, so they are under way at the cut. None
 * fetches: the NIC's answer would be lost, which MPI cannot survive.
 */
static void pull_in_a_round(void)
{
	handle_cable("silence-in");
	post_updates();
	handle_cable("cut");
	read_back();
}

static void open_window(void)
{
	size_t count = SLABS + (size_t)job.ranks * LARGE;
	MPI_Info hints = window_hints();

	/* Otherwise Open MPI takes a lock for each add, by a fetch. */
	MPI_Info_set(hints, "acc_single_intrinsic", "true");
	run.window.words = new_words(count);
	MPI_Win_create(run.window.words, count * sizeof(long), sizeof(long), hints, MPI_COMM_WORLD,
		       &run.window.win);
	MPI_Info_free(&hints);
}

void cable_pulled(void)
{
	const char *atomics = job.link == LINK_RC ? "atomic_nic" : "atomic_message";
	long tickets;

	open_window();
	run.out = new_words(LARGE);
	run.back = new_words(LARGE);
	MPI_Win_lock_all(0, run.window.win);
	for (int i = 0; i < ROUNDS; i++)
		go_on_until_all_count(atomics);
	pull_in_a_round();
	go_on_until_all_count(atomics);
	expect_counted("failovers", 1);
	handle_cable("restore");
	while (total(counted("rails_restored") > 0) < job.ranks)
		full_round();
	go_on_until_all_count(atomics);

	window_settle(&run.window);
	tickets = (long)run.fetching_rounds * job.ranks;
	check_equal(run.window.words[SUM], (long)run.rounds * job.ranks);
	check_equal(run.window.words[TICKETS], tickets);
	check_equal(total(run.ticket_sum), job.ranks * tickets * (tickets - 1) / 2);
	check_equal(counted("peers_lost"), 0);
	MPI_Win_unlock_all(run.window.win);
	window_free(&run.window);
	free(run.out);
	free(run.back);
}
