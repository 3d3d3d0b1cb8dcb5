/* Which silent peers are given up, and which are waited for. */
#include <signal.h>
#include "rig/lab.h"
#include "rig/peers.h"

static void await_end(struct rig *rig, int rank)
{
	rig_await_asleep(kill(rig_pid(rig, rank), 0));
}

static void take_address_of_rank_1(struct rig *rig, void *unused)
{
	move_to_address(&rig->ep, rig_name(1), sizeof(struct sockaddr_in));
}

/* Rank 1 exits with nothing closed. Rank 3, on the same device, takes its address. */
RIG_TEST_ALL(probing, an_idle_peer_that_died_is_let_go_and_its_successor_is_reached, .ranks = 4,
	     .env = SHORT_TIMEOUT, .ep.addr_format = FI_SOCKADDR_IN, .ep.window_size = 4096)
{
	struct rig_remote successor = rig->ep.peer[3];
	struct rig_ep *ep = &rig->ep;

	if (rig->rank == 1) {
		rig_await_asleep(rig->board[0]);
		rig_exit(rig);
	}
	if (rig->rank == 0) {
		lab_write((struct lab_word){ ep, &ep->peer[1], 0 }, 7);
		rig_equal(rig_counter(ep, "qp_active"), 1);
		rig->board[0] = true;
		await_end(rig, 1);
		rig_call(rig, 3, take_address_of_rank_1, NULL, 0);

		/* Nothing polls, and nothing is owed. */
		rig_await_asleep(rig_counter(ep, "peers_lost"));
		rig_equal(rig_counter(ep, "qp_active"), 0);
		successor.addr = ep->peer[1].addr;
		rig_equal(lab_read((struct lab_word){ ep, &successor, 0 }), 0);
		rig_equal(rig_counter(ep, "peers_rc"), 2);
	}
	rig_barrier_asleep(rig);
}

/* The child lives as long as rank 0. */
static void fork_sleeper(struct rig *rig, void *unused)
{
	if (fork())
		return;
	rig->board[0] = true;
	while (!kill(rig_pid(rig, 0), 0))
		usleep(100000);
	_exit(EXIT_SUCCESS);
}

RIG_TEST(probing, a_killed_peer_is_lost_although_its_child_lives, .env = SHORT_TIMEOUT)
{
	struct lab_word word = lab_word(rig, 0);
	uint32_t fetched;

	lab_borrow(word);
	rig_call(rig, rig->target, fork_sleeper, NULL, 0);
	rig_await(rig->board[0]);
	lab_borrow(word);
	rig_equal(rig_counter(&rig->ep, "reconnects"), 0);
	rig_kill(rig, rig->target);
	await_end(rig, rig->target);
	lab_post_add_one32(word, &fetched);
	rig_failed(&rig->ep, &fetched, FI_ECONNRESET);
}

RIG_TEST(probing, a_stopped_peer_is_waited_for_past_the_timeout, .env = SHORT_TIMEOUT)
{
	struct fi_cq_err_entry entry;
	uint64_t posted, end;
	uint32_t fetched;

	lab_borrow(lab_word(rig, 0));
	rig_stop(rig, rig->target);
	lab_post_add_one32(lab_word(rig, 0), &fetched);
	posted = interposer_peer_counts().posted;
	end = rig_now() + TIMEOUT_SECONDS * RIG_SECOND;
	rig_while(rig_now() < end || interposer_peer_counts().posted == posted) {
		rig_true(!rig_poll(&rig->ep, &entry));
		usleep(10000);
	}
	rig_resume(rig, rig->target);
	rig_done(&rig->ep, &fetched);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

/* Half of the timeout is the link's, which must leave time to send a probe as well. */
RIG_TEST(probing, retries_take_about_a_third_of_the_timeout, ALONE)
{
	static const char *const seconds[] = { "2", "10", "86400" };

	for (size_t i = 0; i < RIG_COUNT(seconds); i++) {
		uint64_t timeout = strtoull(seconds[i], NULL, 10) * RIG_SECOND;
		struct rig_remote window;
		struct rig_ep eps[2];

		rig_note("%s seconds", seconds[i]);
		setenv("FI_WEFT_TIMEOUT", seconds[i], 1);
		lab_open(&eps[0], 0);
		lab_open(&eps[1], 1);
		window = rig_insert_ep(&eps[0], &eps[1]);
		lab_read((struct lab_word){ &eps[0], &window, 0 });
		rig_true(interposer_retry_time() > timeout / 4);
		rig_true(interposer_retry_time() <= timeout / 3);
		rig_ep_close(&eps[0]);
		rig_ep_close(&eps[1]);
	}
}
