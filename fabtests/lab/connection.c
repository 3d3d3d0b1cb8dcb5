/* The life of a queue pair: made from both sides, broken, replaced and destroyed. */
#include "rig/lab.h"

static struct lab_word others_word(const struct rig *rig, struct rig_ep *ep)
{
	return (struct lab_word){ ep, &ep->peer[1 - rig->rank], 0 };
}

static void close_and_count_queue_pairs(struct rig *rig, struct rig_ep *ep)
{
	rig_barrier(rig);
	rig_close(ep->fid);
	rig_true(rig_counter(ep, "qp_created") > 0);
	rig_equal(rig_counter(ep, "qp_destroyed"), rig_counter(ep, "qp_created"));
}

RIG_TEST_ALL(connection, both_sides_may_call_at_once)
{
	enum {
		ATTEMPTS = 8,
		ADDS = 8
	};

	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		uint64_t fetched[ADDS];
		struct rig_ep ep;

		rig_note("attempt %d", attempt);
		rig_ep_open(&ep, &rig->options.ep);
		rig_connect(rig, &ep);
		for (int i = 0; i < ADDS; i++)
			lab_post_add_one(others_word(rig, &ep), &fetched[i]);
		rig_drain(&ep, ADDS);
		lab_expect_each_once(fetched, ADDS, 0);
		rig_barrier(rig);
		rig_equal(*(uint64_t *)ep.window.memory, ADDS);
		rig_equal(rig_counter(&ep, "peers_rc"), 1);
		close_and_count_queue_pairs(rig, &ep);
		rig_ep_close(&ep);
	}
}

RIG_TEST_ALL(connection, message_atomics_survive_queue_pair_errors_exactly_once)
{
	enum {
		BREAKS = 12,
		ADDS = 48
	};
	struct lab_word word = others_word(rig, &rig->ep);
	uint64_t widened[ADDS];
	uint32_t fetched[ADDS];

	lab_read(word);
	for (int round = 0; round < BREAKS; round++) {
		rig_note("round %d", round);
		rig_barrier(rig);
		for (int i = 0; i < ADDS; i++) {
			/* At another depth each time, and always with more to send. */
			if (rig->rank == round % 2 && i == 1 + round * (ADDS / BREAKS))
				rig_equal(interposer_break_peers(), 1);
			lab_post_add_one32(word, &fetched[i]);
		}
		rig_drain(&rig->ep, ADDS);
		for (int i = 0; i < ADDS; i++)
			widened[i] = fetched[i];
		lab_expect_each_once(widened, ADDS, round * ADDS);
	}
	rig_barrier(rig);
	rig_equal(*(uint32_t *)rig->ep.window.memory, BREAKS * ADDS);
	rig_true(rig_counter(&rig->ep, "reconnects") >= BREAKS / 2);
	rig_true(rig_counter(&rig->ep, "retransmits") > 0);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
	rig_barrier(rig);
	/* After a reconnect it offloads as before. */
	lab_borrow(word);
	close_and_count_queue_pairs(rig, &rig->ep);
}
