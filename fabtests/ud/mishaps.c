/* Lost, stale and last packets, and a queue pair, device or peer that stops. */
#include <signal.h>
#include "rig/tap.h"

RIG_TEST(mishaps, a_stale_frame_is_not_applied_on_its_connection_or_the_next)
{
	struct rig_remote to;
	struct word_op word;
	struct rig_ep next;
	uint64_t count;

	add_in_a_stream(rig, 0, 1, NULL);
	tap.records = true;
	add_in_a_stream(rig, 1, 1, NULL);
	count = rig_remote_counter(rig, rig->target, "datagrams_duplicate");
	tap_replay();
	rig_await(rig_remote_counter(rig, rig->target, "datagrams_duplicate") >= count + 1);

	/* The next connection takes the slot of this one at the target. */
	rig_close(rig->ep.fid);
	rig_await(rig_remote_counter(rig, rig->target, "peers_lost") >= 1);
	rig_ep_open(&next, &rig->options.ep);
	to = rig_insert_rank(&next, rig->target);
	op_run(&next, op_word(&word, OP_FETCH, &to, 0, 1));
	count = rig_remote_counter(rig, rig->target, "datagrams_refused");
	tap_replay();
	rig_await(rig_remote_counter(rig, rig->target, "datagrams_refused") >= count + 1);
	op_run(&next, op_word(&word, OP_FETCH, &to, 0, 1));
	rig_equal(word.result, 3);
	rig_ep_close(&next);
}

static void inject_into_losses(struct rig *rig, uint64_t value)
{
	const struct rig_remote *to = rig->remote;

	op_works(&rig->ep, to);
	tap.to_lose = 6;
	rig_post(&rig->ep, fi_inject_write(rig->ep.fid, &value, WORD, to->addr, to->base, to->key));
}

RIG_TEST(mishaps, closing_lingers_until_the_last_data_is_acknowledged)
{
	inject_into_losses(rig, 42);
	rig_close(rig->ep.fid);
	rig_equal(tap.lost, 6);
	rig_true(rig_counter(&rig->ep, "retransmits") > 0);
	rig_equal(peek_word(rig, rig->remote, 0), 42);
	/* The target awaits nothing, so only the FIN can tell it. */
	rig_await(rig_remote_counter(rig, rig->target, "peers_lost") >= 1);
}

RIG_TEST_ALL(mishaps, a_loss_is_repaired_while_neither_side_polls)
{
	if (rig->rank == 0)
		op_works(&rig->ep, rig->remote);
	rig_barrier(rig);
	if (rig->rank == 0) {
		const struct rig_remote *to = rig->remote;

		rig_await_asleep(rig->board[0]);
		tap.to_lose = 6;
		rig_ok(fi_inject_write(rig->ep.fid, &(uint64_t){ 42 }, WORD, to->addr, to->base,
				       to->key));
	} else {
		rig->board[0] = 1;
		rig_await_asleep(rig_watch_word(rig->ep.window.memory) == 42);
	}
	rig_barrier_asleep(rig);
	rig_true(rig->rank || rig_counter(&rig->ep, "retransmits") > 0);
}

static void break_queue_pair(void)
{
	rig_ok(ibv_modify_qp(tap.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			     IBV_QP_STATE));
}

static void break_at_target(struct rig *rig, void *unused)
{
	break_queue_pair();
}

RIG_TEST(mishaps, a_queue_pair_in_error_is_reset_and_nothing_is_lost)
{
	add_in_a_stream(rig, 0, 1, NULL);
	for (uint64_t round = 0; round < 4; round++) {
		rig_call(rig, rig->target, break_at_target, NULL, 0);
		add_in_a_stream(rig, 1 + 40 * round, 40, break_queue_pair);
		rig_true(rig_counter(&rig->ep, "qp_resets") > round);
		rig_true(rig_remote_counter(rig, rig->target, "qp_resets") > round);
	}
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

#define IMPATIENT .env = "FI_WEFT_TIMEOUT=4"

RIG_TEST(mishaps, a_stopped_peer_is_waited_for_and_reconnected, IMPATIENT)
{
	struct word_op word;
	uint64_t before = 0;

	add_in_a_stream(rig, 0, 1, NULL);
	rig_stop(rig, rig->target);
	op_post(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1));
	/* The link has given up once a whole second passes without a repeat. */
	rig_while(!before || before != rig_counter(&rig->ep, "retransmits")) {
		before = rig_counter(&rig->ep, "retransmits");
		sleep(1);
		rig_idle();
	}
	rig_resume(rig, rig->target);
	rig_done(&rig->ep, &word.op);
	op_finish(&word.op);
	add_in_a_stream(rig, 2, 4, NULL);
	rig_true(rig_counter(&rig->ep, "reconnects") > 0);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

RIG_TEST(mishaps, a_path_that_dies_ends_in_an_error, IMPATIENT)
{
	struct word_op word;
	int error;

	add_in_a_stream(rig, 0, 1, NULL);
	tap.longest = 0;
	op_post(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1));
	error = rig_next(&rig->ep).err;
	op_finish(&word.op);
	/* If its last answer was not acknowledged yet, the target may give up first. */
	rig_check(error == FI_EHOSTUNREACH || error == FI_ECONNRESET, "it ended with %d", error);
	rig_equal(peek_word(rig, rig->remote, 0), 1);
}

static void have_one_rail(struct rig *rig)
{
	if (rig->rank == 0)
		setenv("FI_WEFT_DEVICES", "rxe0", 1);
}

RIG_TEST(mishaps, the_only_device_that_is_lost_ends_in_an_error, .env = "WEFT_LAB_EVENTS=yes",
	 .prepare = have_one_rail)
{
	struct word_op word;

	add_in_a_stream(rig, 0, 1, NULL);
	tap.longest = 0;
	op_post(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1));
	interposer_raise(IBV_EVENT_DEVICE_FATAL);
	rig_failed(&rig->ep, &word.op, FI_EIO);
	op_finish(&word.op);
	op_fails(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1), FI_EHOSTUNREACH);
}
