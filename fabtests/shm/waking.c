/* Sleepers and idle neighbours. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include "rig/stall.h"

static void post_receive(struct rig_ep *ep, uint64_t *word)
{
	rig_post(ep, fi_recv(ep->fid, word, WORD, NULL, FI_ADDR_UNSPEC, word));
}

static void ping_pong(struct rig *rig, uint64_t rounds)
{
	struct rig_ep *ep = &rig->ep;

	for (uint64_t round = 0, word; round < 2 * rounds; round++) {
		if (round % 2 == (uint64_t)rig->rank) {
			rig_post(ep, fi_inject(ep->fid, &round, WORD, ep->peer[!rig->rank].addr));
			continue;
		}
		post_receive(ep, &word);
		rig_done(ep, &word);
		rig_equal(word, round);
	}
}

RIG_TEST_ALL(waking, costs_a_system_call_only_while_someone_sleeps, WITH_MESSAGES,
	     .ep.cq_wait = FI_WAIT_UNSPEC)
{
	struct rig_ep *ep = &rig->ep;
	struct fi_cq_data_entry entry;
	uint64_t word, wakeups, stretch = 0;
	bool woke = true;

	ping_pong(rig, 1);
	wakeups = rig_counter(ep, "wakeups");
	for (uint64_t round = 1; round <= 20; round++) {
		if (rig->rank == rig->target) {
			post_receive(ep, &word);
			rig->board[0] = round;
			rig_equal(fi_cq_sread(ep->cq, &entry, 1, NULL, -1), 1);
			rig_equal(word, round);
			continue;
		}
		rig_await(rig->board[0] >= round);
		rig_await(is_asleep(rig_pid(rig, rig->target)));
		rig_post(ep, fi_inject(ep->fid, &round, WORD, rig->remote->addr));
	}
	rig_equal(rig_counter(ep, "wakeups") > wakeups, rig->rank == 0);

	/* On a busy host a rank may miss a tick. Its service thread then takes over, and sleeps. */
	rig_wait_for("a stretch without a wake-up", woke) {
		stretch++;
		wakeups = rig_counter(ep, "wakeups");
		ping_pong(rig, 20);
		if (rig_counter(ep, "wakeups") != wakeups)
			rig->board[1] = stretch;
		rig_barrier(rig);
		woke = rig->board[1] == stretch;
		RIG_HERE(rig_barrier(rig));
	}
}

/* More than one word of the doorbell holds. */
#define NEIGHBOURS 70
/* Far more than a ring stays hot for. */
#define IDLE_POLLS 10000

static void add_from_each(struct rig_ep *eps, const struct rig_remote *to, uint64_t round)
{
	struct word_op words[NEIGHBOURS];

	for (size_t i = 0; i < NEIGHBOURS; i++)
		op_post(&eps[i], op_word(&words[i], OP_FETCH, &to[i], i * WORD, 1));
	for (size_t i = 0; i < NEIGHBOURS; i++) {
		rig_done(&eps[i], &words[i]);
		rig_equal(words[i].result, round);
	}
}

static void poll_idly(struct rig *rig, void *unused)
{
	for (int i = 0; i < IDLE_POLLS; i++)
		fi_cq_read(rig->ep.cq, NULL, 0);
}

RIG_TEST(waking, many_idle_neighbours_all_get_through)
{
	struct rig_ep *eps = rig_alloc(NEIGHBOURS * sizeof(*eps));
	struct rig_remote to[NEIGHBOURS];

	set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
	for (size_t i = 0; i < NEIGHBOURS; i++) {
		rig_ep_open(&eps[i], &rig->options.ep);
		to[i] = rig_insert_rank(&eps[i], rig->target);
	}
	for (uint64_t round = 0; round < 4; round++) {
		add_from_each(eps, to, round);
		rig_call(rig, rig->target, poll_idly, NULL, 0);
	}
	rig_equal(rig_remote_counter(rig, rig->target, "peers_shm"), NEIGHBOURS);
	rig_equal(rig_remote_counter(rig, rig->target, "peers_lost"), 0);
	for (size_t i = 0; i < NEIGHBOURS; i++)
		rig_ep_close(&eps[i]);
	free(eps);
}

#define REGIONS 8

static void access_while_stopped(struct rig *rig, const struct rig_remote *regions)
{
	uint64_t wakeups = rig_counter(&rig->ep, "wakeups");
	struct word_op words[REGIONS];

	rig_stop(rig, rig->target);
	for (size_t i = 0; i < REGIONS; i++)
		op_post(&rig->ep, op_word(&words[i], OP_FETCH, &regions[i], 0, 1));
	rig_equal(rig_counter(&rig->ep, "wakeups"), wakeups + 1);
	rig_resume(rig, rig->target);
	for (size_t i = 0; i < REGIONS; i++)
		rig_done(&rig->ep, &words[i]);
}

/* The target has manual progress and does not poll, so only its service thread can answer. */
RIG_TEST_ALL(waking, once_serves_every_first_access_that_is_waiting)
{
	struct rig_remote regions[2 * REGIONS];

	if (rig->rank == 0) {
		op_works(&rig->ep, rig->remote);
		for (size_t i = 0; i < RIG_COUNT(regions); i++)
			regions[i] = rig_remote_open(rig, rig->target,
						     (struct rig_region_options){ .size = WORD });
	}
	rig_barrier(rig);
	rig_barrier_asleep(rig);
	if (rig->rank == 0) {
		access_while_stopped(rig, regions);
		access_while_stopped(rig, regions + REGIONS);
	}
	rig_barrier_asleep(rig);
	for (size_t i = 0; rig->rank == 0 && i < RIG_COUNT(regions); i++)
		rig_remote_close(rig, &regions[i]);
}
