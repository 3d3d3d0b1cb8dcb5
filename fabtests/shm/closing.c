/* Once fi_close() on a region has returned, no neighbour touches its memory. */
#include "rig/cm.h"
#include "rig/stall.h"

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

	op_post(&rig->ep, &op);
	rig_wait_for("an access that is refused", !rig_next(&rig->ep).err) {
		if (rig_counter(&rig->ep, atomic ? "atomic_direct" : "rma_direct") > 2)
			rig->board[HAMMERING] = round;
		op_post(&rig->ep, &op);
	}
	rig_equal(rig_counter(&rig->ep, "windows_mapped"), rig->options.shared_window);
	rig->board[REFUSED] = round;
	free(bytes);
}

static void close_under_fire(struct rig *rig, uint64_t round, bool endpoint_first)
{
	char *poison = memset(rig_alloc(SIZE), POISON, SIZE);
	volatile char *memory = rig->ep.window.memory;

	rig_await(rig->board[HAMMERING] >= round);
	if (endpoint_first) {
		rig_close(rig->ep.fid);
	}
	rig_close(rig->ep.window.mr);
	/* Backwards, to meet an access that is still on its way forwards. */
	for (size_t i = SIZE; i--;)
		memory[i] = POISON;
	rig_await(rig->board[REFUSED] >= round);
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

static void close_on_a_neighbour(struct rig *rig, bool endpoint_first)
{
	board = rig->board;
	if (rig->rank == 0) {
		expect_mapped(&rig->ep, rig->remote, true);
		stall_inside_window(&rig->ep, rig->remote, stay);
	}
	rig_await(board[STALLED]);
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

RIG_TEST_ALL(closing, a_window_waits_for_a_neighbour_until_it_dies, .ranks = 3,
	     .shared_window = true)
{
	close_on_a_neighbour(rig, false);
}

RIG_TEST_ALL(closing, an_endpoint_waits_for_a_neighbour_until_it_dies, .ranks = 3,
	     .shared_window = true)
{
	close_on_a_neighbour(rig, true);
}

static void stay_until_resumed(void)
{
	board[STALLED] = true;
	rig_await_asleep(board[RESUMED]);
}

RIG_TEST_ALL(closing, an_endpoint_is_refused_in_time_while_a_neighbour_stays, .shared_window = true,
	     .env = SHORT_TIMEOUT, .timeout = 20)
{
	board = rig->board;
	if (rig->rank == 0) {
		expect_mapped(&rig->ep, rig->remote, true);
		stall_inside_window(&rig->ep, rig->remote, stay_until_resumed);
		op_works(&rig->ep, rig->remote);
		return;
	}
	rig_await(board[STALLED]);
	rig_equal(fi_close(&rig->ep.fid->fid), -FI_EBUSY);
	board[RESUMED] = true;
}

RIG_TEST_ALL(closing, a_shutdown_is_refused_in_time_while_a_neighbour_stays, CLIENT_SERVER,
	     .shared_window = true, .env = SHORT_TIMEOUT, .timeout = 20)
{
	struct rig_ep view = cm_view(rig->cm, cm_establish(rig));
	struct cm_event event;

	board = rig->board;
	if (rig->rank == CLIENT) {
		expect_mapped(&view, rig->remote, true);
		stall_inside_window(&view, rig->remote, stay_until_resumed);
	} else {
		rig_await(board[STALLED]);
		rig_equal(fi_shutdown(view.fid, 0), -FI_EBUSY);
		rig_true(!cm_poll(rig->cm, &event, 0));
		board[RESUMED] = true;
	}
	/* The refusal has left the connection as it was. */
	cm_exchange_words(rig, view.fid);
	rig_barrier(rig);
	if (rig->rank == SERVER)
		rig_ok(fi_shutdown(view.fid, 0));
	cm_expect(rig->cm, FI_SHUTDOWN, view.fid);
	close_fid(view.fid);
}

/* The neighbour answers nothing, and its connection cannot end while it is inside. */
RIG_TEST_ALL(closing, a_context_is_refused_in_time_while_a_neighbour_stays, .shared_window = true,
	     .env = SHORT_TIMEOUT, .timeout = 20)
{
	char *name = (char *)&rig->board[RESUMED + 1];
	struct rig_remote to = *rig->remote;
	struct rig_sep sep;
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
	rig_sep_open(&sep, ep, 1, 1);
	memcpy(name, sep.name, RIG_NAME_MAX);
	rig_barrier(rig);
	rig_await(board[STALLED]);

	to = ep->peer[0];
	rig_ok(fi_read(sep.tx[0], &word, sizeof(word), NULL, to.addr, to.base, to.key, &word));
	rig_equal(fi_close(&sep.tx[0]->fid), -FI_EBUSY);
	board[RESUMED] = true;
	rig_done(ep, &word);
	rig_sep_close(&sep);
	rig_barrier(rig);
}
