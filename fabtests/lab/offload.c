/* What the NIC does needs nothing from the target's program. */
#include "rig/lab.h"
#include "rig/reference.h"

RIG_TEST(offload, operations_complete_while_the_target_is_stopped)
{
	enum {
		ROUNDS = 150,
		LARGE = 256 << 10,
		LARGE_AT = 4096
	};
	struct lab_word counter = lab_word(rig, 0), plain = lab_word(rig, 8);
	const uint64_t expected[] = { 2 * ROUNDS, ROUNDS };
	char *sent = rig_alloc(LARGE), *back = rig_alloc(LARGE);
	uint64_t rma, atomics;

	lab_borrow(counter);
	rma = rig_counter(&rig->ep, "rma_nic");
	atomics = rig_counter(&rig->ep, "atomic_nic");
	rig_stop(rig, rig->target);

	for (uint64_t i = 0; i < ROUNDS; i++) {
		lab_write(plain, i + 1);
		rig_equal(lab_read(plain), i + 1);
		rig_equal(lab_fetch(counter, FI_SUM, 1), 2 * i);
		rig_equal(lab_swap(counter, 2 * i + 1, 2 * i + 2), 2 * i + 1);
		rig_equal(lab_fetch(counter, FI_ATOMIC_READ, 0), 2 * i + 2);
	}
	rig_fill(sent, LARGE, 1);
	lab_post_write(lab_word(rig, LARGE_AT), sent, LARGE, FI_DELIVERY_COMPLETE);
	rig_done(&rig->ep, sent);
	lab_post_read(lab_word(rig, LARGE_AT), back, LARGE);
	rig_done(&rig->ep, back);
	rig_same(back, sent, LARGE);
	rig_equal(rig_counter(&rig->ep, "rma_nic") - rma, 2 * ROUNDS + 2);
	rig_equal(rig_counter(&rig->ep, "atomic_nic") - atomics, 3 * ROUNDS);

	rig_resume(rig, rig->target);
	rig_expect(rig, rig->remote, 0, expected, sizeof(expected));
	rig_expect(rig, rig->remote, LARGE_AT, sent, LARGE);
	free(sent);
	free(back);
}

RIG_TEST(offload, a_difference_wins_the_loan_and_is_an_add_of_the_nic)
{
	const struct rig_remote *to = rig->remote;
	struct lab_word word = lab_word(rig, 0);
	uint64_t value = 0, messages, on_nic;
	const int64_t least = INT64_MIN;

	rig_while(!rig_counter(&rig->ep, "atomic_nic"))
		rig_equal(lab_fetch(word, FI_DIFF, 1), value--);
	messages = rig_counter(&rig->ep, "atomic_message");
	on_nic = rig_counter(&rig->ep, "atomic_nic");
	rig_stop(rig, rig->target);

	rig_equal(lab_fetch(word, FI_DIFF, 40), value);
	rig_equal(lab_fetch(word, FI_DIFF, -7), value - 40);
	rig_post(&rig->ep, fi_atomic(rig->ep.fid, &least, 1, NULL, to->addr, to->base, to->key,
				     FI_INT64, FI_DIFF, rig));
	rig_done(&rig->ep, rig);
	value -= 33 + (uint64_t)least;
	rig_equal(lab_fetch(word, FI_DIFF, 0), value);
	rig_equal(rig_counter(&rig->ep, "atomic_nic") - on_nic, 4);
	rig_equal(rig_counter(&rig->ep, "atomic_message"), messages);

	rig_resume(rig, rig->target);
	rig_expect(rig, to, 0, &value, sizeof(value));
}

RIG_TEST_ALL(offload, a_manual_target_that_never_polls_gives_its_rkeys,
	     .ep.progress = FI_PROGRESS_MANUAL)
{
	rig_barrier_asleep(rig);
	if (rig->rank == 0) {
		struct lab_word word = lab_word(rig, 0);
		uint64_t *sent = rig_alloc(RIG_WINDOW_SIZE), rma;

		rig_fill(sent, RIG_WINDOW_SIZE, 2);
		lab_post_write(word, sent, RIG_WINDOW_SIZE, FI_DELIVERY_COMPLETE);
		rig_done(&rig->ep, sent);
		rig_expect(rig, rig->remote, 0, sent, RIG_WINDOW_SIZE);

		rma = rig_counter(&rig->ep, "rma_nic");
		rig_equal(lab_read(word), sent[0]);
		rig_equal(rig_counter(&rig->ep, "rma_nic"), rma + 1);
		rig_true(rig_remote_counter(rig, rig->target, "descriptions") > 0);
		free(sent);
	}
	rig_barrier_asleep(rig);
}
