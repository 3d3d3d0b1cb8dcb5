/* Once fi_close() on a region has returned, no neighbour touches its memory. */
#include <string.h>
#include <unistd.h>
#include "common.h"

#define ROUNDS 12
#define SIZE (64 * KIB)
#define POISON 0x5a

enum board {
	HAMMERING,
	REFUSED,
	STALLED,
	KILLED,
	RESUMED
};

static void hammer(struct rig *rig, uint64_t round)
{
	bool atomic = rig->options.shared_window && round % 2;
	char *bytes = memset(rig_alloc(SIZE), 1, SIZE);
	struct op op = { atomic ? OP_ATOMIC : OP_WRITE, .to = rig->remote, .size = SIZE, bytes,
			 .datatype = FI_UINT64,		.op = FI_SUM };

	do {
		op_post(&rig->ep, &op);
		if (rig_counter(&rig->ep, atomic ? "atomic_direct" : "rma_direct") > 2)
			rig->board[HAMMERING] = round;
	} while (!rig_next(&rig->ep).err);
	rig_equal(rig_counter(&rig->ep, "windows_mapped"), rig->options.shared_window);
	rig->board[REFUSED] = round;
	free(bytes);
}

static void close_under_fire(struct rig *rig, uint64_t round, bool endpoint_first)
{
	char *poison = memset(rig_alloc(SIZE), POISON, SIZE);
	volatile char *memory = rig->ep.window.memory;

	await_word(&rig->board[HAMMERING], round);
	if (endpoint_first) {
		rig_ok(fi_close(&rig->ep.fid->fid));
		rig->ep.fid = NULL;
	}
	rig_ok(fi_close(&rig->ep.window.mr->fid));
	rig->ep.window.mr = NULL;
	/* Backwards, to meet an access that is still on its way forwards. */
	for (size_t i = SIZE; i--;)
		memory[i] = POISON;
	await_word(&rig->board[REFUSED], round);
	rig_same(rig->ep.window.memory, poison, SIZE);
	free(poison);
}

static void close_in_rounds(struct rig *rig, bool endpoint_first)
{
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		rig_note("round %d", (int)round);
		rig_ep_open(&rig->ep, &rig->options.ep);
		rig_connect(rig, &rig->ep);
		if (rig->rank == rig->target)
			close_under_fire(rig, round, endpoint_first);
		else
			hammer(rig, round);
		rig_barrier(rig);
		rig_ep_close(&rig->ep);
	}
}

RIG_TEST_ALL(closing, a_window_ends_all_access, .bare = true, .shared_window = true)
{
	close_in_rounds(rig, false);
}

RIG_TEST_ALL(closing, an_endpoint_and_its_window_ends_all_access, .bare = true,
	     .shared_window = true)
{
	close_in_rounds(rig, true);
}

RIG_TEST_ALL(closing, a_private_region_ends_single_copies, .bare = true)
{
	close_in_rounds(rig, false);
}

RIG_TEST_ALL(closing, an_endpoint_and_its_private_region_ends_single_copies, .bare = true)
{
	close_in_rounds(rig, true);
}

static _Atomic uint64_t *board;

static void stay(void)
{
	board[STALLED] = true;
	for (;;)
		pause();
}

static void close_on_a_visitor(struct rig *rig, bool endpoint_first)
{
	board = rig->board;
	if (rig->rank == 0) {
		expect_mapped(&rig->ep, rig->remote, true);
		stall_inside_window(&rig->ep, rig->remote, stay);
	}
	await_word(&board[STALLED], true);
	if (rig->rank != rig->target) {
		/* Time for a close that does not wait to return. */
		usleep(200000);
		board[KILLED] = true;
		rig_kill(rig, 0);
		return;
	}
	if (endpoint_first)
		rig_ep_close(&rig->ep);
	else
		rig_region_close(&rig->ep.window);
	rig_true(board[KILLED]);
}

RIG_TEST_ALL(closing, a_window_waits_for_a_visitor_until_it_dies, .ranks = 3, .shared_window = true)
{
	close_on_a_visitor(rig, false);
}

RIG_TEST_ALL(closing, an_endpoint_waits_for_a_visitor_until_it_dies, .ranks = 3,
	     .shared_window = true)
{
	close_on_a_visitor(rig, true);
}

static void stay_until_resumed(void)
{
	board[STALLED] = true;
	while (!board[RESUMED])
		usleep(1000);
}

RIG_TEST_ALL(closing, an_endpoint_is_refused_in_time_while_a_visitor_stays, .shared_window = true,
	     .prepare = shorten_timeout, .timeout = 20)
{
	board = rig->board;
	if (rig->rank == 0) {
		expect_mapped(&rig->ep, rig->remote, true);
		stall_inside_window(&rig->ep, rig->remote, stay_until_resumed);
		op_works(&rig->ep, rig->remote);
		return;
	}
	await_word(&board[STALLED], true);
	rig_equal(fi_close(&rig->ep.fid->fid), -FI_EBUSY);
	board[RESUMED] = true;
}

/* The visitor answers nothing, and its connection cannot end while it is inside. */
RIG_TEST_ALL(closing, a_context_is_refused_in_time_while_a_visitor_stays, .shared_window = true,
	     .prepare = shorten_timeout, .timeout = 20)
{
	char *name = (char *)&rig->board[RESUMED + 1];
	struct rig_remote to = *rig->remote;
	struct fid_ep *scalable, *tx, *rx;
	struct rig_ep *ep = &rig->ep;
	uint64_t word;

	board = rig->board;
	if (rig->rank == 0) {
		rig_barrier(rig);
		to.addr = rig_insert(ep, name);
		expect_mapped(ep, &to, true);
		stall_inside_window(ep, &to, stay_until_resumed);
		rig_barrier(rig);
		return;
	}
	rig_ok(fi_scalable_ep(ep->domain, ep->info, &scalable, NULL));
	rig_ok(fi_scalable_ep_bind(scalable, &ep->av->fid, 0));
	rig_ok(fi_tx_context(scalable, 0, NULL, &tx, NULL));
	rig_ok(fi_rx_context(scalable, 0, NULL, &rx, NULL));
	rig_ok(fi_ep_bind(tx, &ep->cq->fid, FI_TRANSMIT));
	rig_ok(fi_ep_bind(rx, &ep->cq->fid, FI_RECV));
	rig_ok(fi_enable(tx) ?: fi_enable(rx));
	rig_ok(fi_getname(&scalable->fid, name, &(size_t){ RIG_NAME_MAX }));
	rig_barrier(rig);
	await_word(&board[STALLED], true);

	to = ep->peer[0];
	rig_ok(fi_read(tx, &word, sizeof(word), NULL, to.addr, to.base, to.key, &word));
	rig_equal(fi_close(&tx->fid), -FI_EBUSY);
	board[RESUMED] = true;
	rig_done(ep, &word);
	rig_ok(fi_close(&tx->fid) ?: fi_close(&rx->fid) ?: fi_close(&scalable->fid));
	rig_barrier(rig);
}
