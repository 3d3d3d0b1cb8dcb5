/* Regions, while something happens in the middle of an access. */
#include <pthread.h>
#include <sys/mman.h>
#include "rig/stall.h"

enum board {
	STALLED,
	SERVED,
	RESUMED,
	DONE
};

static _Atomic uint64_t *board;

static void stall(void)
{
	board[STALLED] = true;
	rig_await_asleep(board[RESUMED]);
}

static void read_with_a_stall(struct rig *rig)
{
	struct op read = { OP_READ, .to = rig->remote, .size = KIB };
	struct word_op word;

	expect_mapped(&rig->ep, rig->remote, true);
	read.result = mmap(NULL, KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	set_trap(read.result, PROT_NONE, stall);
	op_run(&rig->ep, &read);
	op_fails(&rig->ep, op_word(&word, OP_READ, rig->remote, 0, 0), FI_EKEYREJECTED);
}

/* Each of these needs a lock that a close takes. */
static void *work_beside_the_close(void *arg)
{
	struct rig *rig = arg;
	struct rig_region other;
	struct rig_remote own;
	struct word_op word;

	/* The revocation shows that the close has begun. */
	rig_await_asleep(rig_counter(&rig->ep, "withdrawals"));
	rig_region_open(&other, &rig->ep, (struct rig_region_options){ .size = KIB });
	own = rig_region_describe(&other);
	own.addr = rig->ep.peer[rig->rank].addr;
	op_run(&rig->ep, op_word(&word, OP_FETCH, &own, 0, 1));
	rig_region_close(&other);
	board[SERVED] = true;
	return NULL;
}

static void close_on_the_stalled(struct rig *rig)
{
	struct fid *mr = &rig->ep.window.mr->fid;
	pthread_t thread;

	rig_await(board[STALLED]);
	rig_ok(pthread_create(&thread, NULL, work_beside_the_close, rig));
	rig_equal(fi_close(mr), -FI_EBUSY);
	rig_true(board[SERVED]);
	rig_ok(pthread_join(thread, NULL));
	board[RESUMED] = true;
	rig_ok(fi_close(mr));
	rig->ep.window.mr = NULL;
}

RIG_TEST_ALL(regions, stay_open_under_a_stalled_neighbour_and_hold_up_nothing_else,
	     .shared_window = true, .timeout = 20, .env = SHORT_TIMEOUT,
	     .ep.threading = FI_THREAD_SAFE)
{
	board = rig->board;
	if (rig->rank == 0)
		read_with_a_stall(rig);
	else
		close_on_the_stalled(rig);
}

static void access_until_both_outcomes_are_common(struct rig *rig)
{
	static char bytes[8 * KIB];
	int outcomes[2] = { 0 }, turn = 0;

	rig_while(outcomes[0] < 300 || outcomes[1] < 300) {
		struct op op = { turn++ % 2 ? OP_READ : OP_WRITE, .to = rig->remote,
				 .size = sizeof(bytes), bytes, .result = bytes };
		int err;

		op_post(&rig->ep, &op);
		err = rig_next(&rig->ep).err;
		rig_true(!err || err == FI_EFAULT);
		outcomes[!err]++;
	}
	rig->board[DONE] = true;
}

RIG_TEST_ALL(regions, may_lose_their_pages_during_a_read_or_write, .ep.remaps = true,
	     .ep.progress = FI_PROGRESS_AUTO)
{
	if (rig->rank == 0)
		op_works(&rig->ep, rig->remote);
	rig_barrier(rig);
	if (rig->rank == 0)
		access_until_both_outcomes_are_common(rig);
	for (int i = 0; !rig->board[DONE]; i++) {
		rig_ok(mprotect(rig->ep.window.memory, 8 * KIB,
				i % 2 ? PROT_NONE : PROT_READ | PROT_WRITE));
		if (i % 63 == 0)
			sched_yield();
	}
}
