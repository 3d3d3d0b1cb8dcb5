/* Progress without the application's help. */
#include "rig/rig.h"

/* The target never calls libfabric between the exchange of names and the end. */
static void work_on_a_sleeper(struct rig *rig)
{
	const size_t size = 300 * KIB;
	char *buffers = rig_alloc(2 * size);
	struct op swap = { OP_FETCH,
			   FORM_SINGLE,
			   rig->remote,
			   .size = size,
			   .source = buffers,
			   .result = buffers + size,
			   .datatype = FI_UINT16,
			   .op = FI_ATOMIC_WRITE };
	struct word_op word;

	rig_barrier_asleep(rig);
	if (rig->rank == 0) {
		rig_fill(buffers, size, 1);
		op_run(&rig->ep, &swap);
		op_run(&rig->ep, &swap);
		rig_same(swap.result, buffers, size);
		op_works(&rig->ep, rig->remote);
		/* On rc the word is lent by now, so this needs the target's loopback. */
		op_word(&word, OP_FETCH, rig->remote, size, 6)->op = FI_BXOR;
		op_run(&rig->ep, &word.op);
		rig_equal(peek_word(rig, rig->remote, size), 6);
		rig_true(rig_counter(&rig->ep, "atomic_message") >= 3);
		rig_true(rig_remote_counter(rig, rig->target, "background_events") > 0);
	}
	rig_barrier_asleep(rig);
	free(buffers);
}

RIG_TEST_CASE(progress, auto_serves_a_sleeping_target, work_on_a_sleeper, .ranks = 2,
	      .ep.progress = FI_PROGRESS_AUTO)

static void ask_by_setting(struct rig *rig)
{
	if (rig->rank == rig->target)
		setenv("FI_WEFT_PROGRESS", " Auto", 1);
}

RIG_TEST_CASE(progress, the_setting_overrides_manual, work_on_a_sleeper, .ranks = 2,
	      .prepare = ask_by_setting)

RIG_TEST_ALL(progress, auto_takes_over_when_the_target_stops_polling, .ranks = 2,
	     .ep.progress = FI_PROGRESS_AUTO)
{
	struct word_op word;

	for (uint64_t round = 0; round < 6; round++) {
		if (rig->rank == 0) {
			op_word(&word, OP_FETCH, rig->remote, 0, round + 1)->op = FI_MAX;
			op_run(&rig->ep, &word.op);
			rig_equal(word.result, round);
		}
		(round % 2 ? rig_barrier_asleep : rig_barrier)(rig);
	}
}

RIG_TEST_ALL(progress, auto_sends_for_a_sleeping_initiator, .ranks = 2,
	     .ep.progress = FI_PROGRESS_AUTO)
{
	const size_t size = rig->remote->size;
	char *bytes = rig_alloc(size);
	struct op write = { OP_WRITE,	  FORM_SINGLE,	   rig->remote,
			    .size = size, .source = bytes, .flags = FI_REMOTE_CQ_DATA };

	rig_fill(bytes, size, 1);
	if (rig->rank == 0) {
		op_post(&rig->ep, &write);
	} else {
		rig_done(&rig->ep, NULL);
		rig_same(rig->ep.window.memory, bytes, size);
	}
	rig_barrier_asleep(rig);
	if (rig->rank == 0)
		rig_done(&rig->ep, &write);
	free(bytes);
}

/* On tcp the later writes of a burst wait for company, which here never comes. */
static void burst_and_sleep(struct rig *rig)
{
	const size_t count = 40;
	struct rig_remote *to = rig->remote;

	if (rig->rank == 0) {
		op_works(&rig->ep, to);
		for (uint64_t i = 0; i < count; i++)
			rig_post(&rig->ep,
				 fi_inject_writedata(rig->ep.fid, &i, sizeof(i), i, to->addr,
						     to->base + i * sizeof(i), to->key));
	} else {
		rig_drain(&rig->ep, count);
		for (uint64_t i = 0; i < count; i++)
			rig_equal(((uint64_t *)rig->ep.window.memory)[i], i);
	}
	rig_barrier_asleep(rig);
}

RIG_TEST_CASE(progress, a_burst_leaves_although_its_initiator_sleeps, burst_and_sleep, .ranks = 2)

RIG_TEST_CASE(progress, auto_sends_a_burst_for_a_sleeping_initiator, burst_and_sleep, .ranks = 2,
	      .ep.progress = FI_PROGRESS_AUTO)
