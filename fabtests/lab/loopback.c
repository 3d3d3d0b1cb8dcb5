/* The port of a loan goes down while the loopback is at work on it. */
#include "rig/lab.h"
#include "rig/reference.h"

enum {
	ELEMENTS = 80,
	ANSWERED = 41, /* in the second batch */
};

struct cut {
	bool executes_next, fetches;
	enum fi_op op;
	int err;
};

static void cut_loopback(struct rig *rig, void *cut)
{
	interposer_cut_loopback(ANSWERED, ((struct cut *)cut)->executes_next);
}

static void restore_port(struct rig *rig, void *unused)
{
	interposer_raise(IBV_EVENT_PORT_ACTIVE);
}

static void update_all(struct rig *rig, const struct cut *cut, const uint64_t *operands,
		       uint64_t *results)
{
	const struct rig_remote *to = rig->remote;

	if (cut->fetches)
		lab_post_fetch(lab_word(rig, 0), FI_UINT64, cut->op, ELEMENTS, operands, results);
	else
		rig_post(&rig->ep, fi_atomic(rig->ep.fid, operands, ELEMENTS, NULL, to->addr,
					     to->base, to->key, FI_UINT64, cut->op, results));
	rig_failed(&rig->ep, results, cut->err);
}

/* Both a second sum and a second exclusive or would show. */
static void update_across_a_cut(struct rig *rig)
{
	uint64_t before[ELEMENTS], operands[ELEMENTS], results[ELEMENTS], after[ELEMENTS], on_nic;
	struct cut cut = *(const struct cut *)rig->options.arg;

	if (rig->rank)
		return;
	for (uint64_t i = 0; i < ELEMENTS; i++) {
		before[i] = after[i] = i << 8;
		operands[i] = 1 + i;
		if (!cut.err || i <= ANSWERED)
			after[i] += cut.op == FI_DIFF ? -operands[i] : operands[i];
	}
	rig_poke(rig, rig->remote, 0, before, sizeof(before));
	lab_borrow(lab_word(rig, 0));
	rig_call(rig, rig->target, cut_loopback, &cut, sizeof(cut));
	update_all(rig, &cut, operands, results);
	rig_expect(rig, rig->remote, 0, after, sizeof(after));
	if (cut.fetches && !cut.err)
		rig_same(results, before, sizeof(before));
	/* The CPU took over only after the borrower's queue pair had been broken. */
	rig_await(rig_counter(&rig->ep, "reconnects") == 1);
	rig_equal(lab_fetch(lab_word(rig, 0), FI_SUM, 0), after[0]);
	rig_equal(rig_remote_counter(rig, rig->target, "loans"), 1);

	rig_call(rig, rig->target, restore_port, NULL, 0);
	on_nic = rig_counter(&rig->ep, "atomic_nic");
	rig_while(rig_counter(&rig->ep, "atomic_nic") == on_nic)
		rig_equal(lab_fetch(lab_word(rig, 0), FI_SUM, 1), after[0]++);
	rig_equal(rig_remote_counter(rig, rig->target, "loans"), 2);
}

#define CUT(...)                                                           \
	.arg = &(const struct cut){ __VA_ARGS__ }, .ep.window_size = 4096, \
	.env = "WEFT_LAB_EVENTS=yes"

RIG_TEST_CASE(loopback, the_cpu_does_the_fetches_that_it_has_left, update_across_a_cut,
	      CUT(.fetches = true, .op = FI_SUM))
RIG_TEST_CASE(loopback, the_cpu_does_the_swaps_that_it_has_left, update_across_a_cut,
	      CUT(.op = FI_BXOR))
RIG_TEST_CASE(loopback, an_add_whose_answer_is_lost_is_not_repeated, update_across_a_cut,
	      CUT(.executes_next = true, .op = FI_SUM))
RIG_TEST_CASE(loopback, a_difference_is_such_an_add, update_across_a_cut,
	      CUT(.executes_next = true, .op = FI_DIFF))
RIG_TEST_CASE(loopback, a_fetch_whose_answer_is_lost_fails_and_is_not_repeated, update_across_a_cut,
	      CUT(.executes_next = true, .fetches = true, .op = FI_SUM, .err = FI_EIO))
