/* What FI_WEFT_QUIRKS=mpich changes, and for whom. */
#include "rig/op.h"
#include "rig/reference.h"

#define QUIRKS "FI_WEFT_QUIRKS=mpich"

/* The pairs that MPICH 5 asks about by mistake. */
static void expect_odd_pairs(struct fid_ep *ep, enum fi_datatype datatype, int result)
{
	size_t count;

	rig_equal(fi_compare_atomicvalid(ep, datatype, FI_MIN, &count), result);
	rig_equal(fi_atomicvalid(ep, datatype, FI_ATOMIC_READ, &count), result);
	rig_equal(fi_atomicvalid(ep, datatype, FI_CSWAP, &count), result);
	rig_equal(fi_fetch_atomicvalid(ep, datatype, FI_CSWAP_LE, &count), result);
}

RIG_TEST(quirks, call_odd_pairs_valid, .env = QUIRKS)
{
	size_t count;

	expect_odd_pairs(rig->ep.fid, FI_INT64, 0);
	expect_odd_pairs(rig->ep.fid, FI_LONG_DOUBLE, -FI_EOPNOTSUPP);
	rig_ok(fi_atomicvalid(rig->ep.fid, FI_FLOAT16, FI_DIFF, &count));
	rig_equal(fi_atomicvalid(rig->ep.fid, FI_DOUBLE, FI_BOR, &count), -FI_EOPNOTSUPP);
}

RIG_TEST(quirks, leave_a_domain_with_automatic_progress_alone, .env = QUIRKS,
	 .ep.progress = FI_PROGRESS_AUTO)
{
	expect_odd_pairs(rig->ep.fid, FI_INT64, -FI_EOPNOTSUPP);
	rig_equal(fi_close(&rig->ep.fabric->fid), -FI_EBUSY);
}

enum {
	POSTED,
	ASLEEP
};

/* The service thread takes the write, and then meets the atomic. */
static void sleep_through_an_atomic(struct rig *rig)
{
	const uint64_t *words = (const uint64_t *)rig->ep.window.memory;

	rig->board[ASLEEP] = true;
	rig_await_asleep(rig->board[POSTED] && rig_watch_word(&words[1]));
	for (int i = 0; i < 50; i++)
		rig_nap();
	rig_equal(rig_watch_word(&words[0]), 4);
	rig_await(rig_watch_word(&words[0]) == 5);
}

static void add_and_write(struct rig *rig)
{
	struct word_op add, write;

	rig_await(rig->board[ASLEEP]);
	op_start(&rig->ep, op_word(&write, OP_WRITE, rig->remote, 8, 1));
	op_start(&rig->ep, op_word(&add, OP_FETCH, rig->remote, 0, 1));
	rig->board[POSTED] = true;
	rig_drain(&rig->ep, 2);
	op_finish(&write.op);
	op_finish(&add.op);
	rig_equal(add.result, 4);
	rig_equal(rig_counter(&rig->ep, "atomic_message"), 5);
}

RIG_TEST_ALL(quirks, apply_atomics_only_within_the_targets_calls, .ranks = 2, .shared_window = true,
	     .env = QUIRKS " FI_WEFT_PROGRESS=auto")
{
	struct word_op add;

	/* After these, a neighbour or the NIC would do the next one. */
	for (int i = 0; rig->rank == 0 && i < 4; i++)
		op_complete(&rig->ep, op_word(&add, OP_FETCH, rig->remote, 0, 1));
	rig_barrier(rig);
	if (rig->rank == 0)
		add_and_write(rig);
	else
		sleep_through_an_atomic(rig);
}
