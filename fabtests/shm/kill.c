/* A neighbour is killed under load, at a moment that a seed chooses. */
#include <signal.h>
#include "rig/stall.h"

#define SEEDS 4
#define LARGE (40 * KIB)
#define RECEIVES 4
#define LATEST_KILL_US 20000

/* The ranks before the victim survive. The killer has no load, so nothing can hold it up. */
enum role {
	VICTIM = 2,
	KILLER,
	ROLES
};

enum board {
	LOADED,
	WANTS_LATCH,
	STOOD_BACK,
	STALLED,
	KILLED,
	NOTICED,
	CLOSED,
	TURNS /* for each survivor, the turns that the other has taken on it */
};

/* Where survivors add. The victim uses the same places, one VICTIM_SHIFT further on. */
enum {
	ALIGNED = 0,
	MISALIGNED = 61,
	VICTIM_SHIFT = 128,
	BULK = 4096
};

enum moment {
	ANYWHERE,
	INSIDE_WINDOW,
	HOLDING_LATCH
};

struct plan {
	enum moment moment;
	bool shared, forks;
	uint64_t seed;
};

static struct {
	struct rig *rig;
	const struct plan *plan;
	uint64_t dice, messages; /* from the other survivor */
	char inbox[RECEIVES][LARGE], source[LARGE], result[LARGE];
} load;

static void post_receive(char *buffer)
{
	struct rig_ep *ep = &load.rig->ep;

	rig_post(ep, fi_recv(ep->fid, buffer, LARGE, NULL, FI_ADDR_UNSPEC, buffer));
}

/* Returns whether an operation other than a receive has ended. */
static bool poll_once(int *err)
{
	struct fi_cq_err_entry entry;

	if (!rig_poll(&load.rig->ep, &entry)) {
		rig_idle();
		return false;
	}
	/* A send to the victim had completed. */
	if (!entry.op_context) {
		rig_true(entry.err && load.rig->board[KILLED]);
		return false;
	}
	*err = entry.err;
	if (!(entry.flags & FI_RECV))
		return true;
	rig_true(!entry.err || load.rig->board[KILLED]);
	if (!entry.err) {
		rig_same(entry.op_context, load.source, entry.len);
		load.messages += entry.data != VICTIM;
	}
	post_receive(entry.op_context);
	return false;
}

static void receive_until(enum board word, uint64_t value)
{
	int err;

	rig_while(load.rig->board[word] < value)
		rig_true(!poll_once(&err));
}

enum {
	OPS_A_TURN = 5
};

/* One of everything. Returns how many failed. */
static int take_turn(int rank)
{
	struct rig *rig = load.rig;
	const struct rig_remote *to = &rig->ep.peer[rank];
	size_t shift = rig->rank == VICTIM ? VICTIM_SHIFT : 0;
	size_t size = 1 + rig_random(&load.dice) % (rig_random(&load.dice) % 2 ? LARGE : 100);
	struct op write = { OP_WRITE, .to = to, .offset = BULK, .size = size, load.source };
	struct op read = { OP_READ, .to = to, .offset = BULK, .size = size, .result = load.result };
	struct word_op words[2];
	int err, failed = 0;

	op_post(&rig->ep, op_word(&words[0], OP_FETCH, to, ALIGNED + shift, 1));
	op_post(&rig->ep, op_word(&words[1], OP_FETCH, to, MISALIGNED + shift, 1));
	op_post(&rig->ep, &write);
	op_post(&rig->ep, &read);
	rig_post(&rig->ep, fi_senddata(rig->ep.fid, load.source, size, NULL, rig->rank, to->addr,
				       load.source));
	for (int ended = 0; ended < OPS_A_TURN;) {
		if (poll_once(&err)) {
			ended++;
			failed += !!err;
		}
	}
	return failed;
}

/* The child has a copy of every descriptor, and outlives the survivors' endpoints. */
static void fork_if_planned(void)
{
	pid_t child = load.plan->forks ? fork() : 1;

	rig_true(child >= 0);
	if (child)
		return;
	while (load.rig->board[CLOSED] < VICTIM && !kill(rig_pid(load.rig, 0), 0))
		usleep(1000);
	_exit(0);
}

static void stay(void)
{
	if (load.plan->moment == HOLDING_LATCH)
		rig_true(held_latch());
	fork_if_planned();
	load.rig->board[STALLED] = true;
	for (;;)
		pause();
}

static void be_victim(struct rig *rig)
{
	uint64_t turns = rig_random(&load.dice) % 20;

	rig_while(rig->board[LOADED] < VICTIM || turns--)
		rig_equal(take_turn(0) + take_turn(1), 0);
	if (load.plan->moment == INSIDE_WINDOW)
		stall_inside_window(&rig->ep, &rig->ep.peer[0], stay);
	if (load.plan->moment == HOLDING_LATCH) {
		rig->board[WANTS_LATCH] = true;
		receive_until(STOOD_BACK, VICTIM);
		stall_holding_latch(rig, stay);
	}
	fork_if_planned();
	rig->board[STALLED] = true;
	for (;;)
		rig_equal(take_turn(0) + take_turn(1), 0);
}

static void be_killer(struct rig *rig)
{
	rig_while(!rig->board[STALLED])
		usleep(100);
	usleep(rig_random(&load.dice) % LATEST_KILL_US);
	rig->board[KILLED] = true;
	rig_kill(rig, VICTIM);
}

static void check_totals(struct rig *rig)
{
	uint64_t turns = rig->board[TURNS + rig->rank];
	int err;

	rig_while(load.messages < turns)
		rig_true(!poll_once(&err));
	rig_equal(load.messages, turns);
	rig_same(rig->ep.window.memory + ALIGNED, &turns, WORD);
	rig_same(rig->ep.window.memory + MISALIGNED, &turns, WORD);
	rig_equal(rig_counter(&rig->ep, "peers_shm"), 2);
	rig_equal(rig_counter(&rig->ep, "windows_mapped"), load.plan->shared ? 2 : 0);
	rig_equal(rig_counter(&rig->ep, "atomic_direct") > 0, load.plan->shared);
}

/* The victim's trap needs an update that happens inside its call. */
static void stand_back(struct rig *rig)
{
	if (!rig->board[WANTS_LATCH] || rig->board[STALLED])
		return;
	rig->board[STOOD_BACK]++;
	receive_until(STALLED, true);
}

static void be_survivor(struct rig *rig)
{
	int other = !rig->rank, failed = 0, turn = 0;

	/* The last turn on the victim is one in which everything fails. */
	rig_while(failed < OPS_A_TURN) {
		stand_back(rig);
		failed = take_turn(VICTIM);
		rig_true(!failed || rig->board[KILLED]);
		rig_equal(take_turn(other), 0);
		rig->board[TURNS + other]++;
		rig->board[LOADED] += turn++ == 1;
	}
	rig->board[NOTICED]++;
	receive_until(NOTICED, VICTIM);
	check_totals(rig);
}

static void play(struct rig *rig)
{
	load.rig = rig;
	load.plan = rig->options.arg;
	load.dice = load.plan->seed * ROLES + rig->rank;
	rig_note("seed %d", (int)load.plan->seed);
	rig_fill(load.source, LARGE, load.plan->seed);
	for (size_t i = 0; i < RECEIVES; i++)
		post_receive(load.inbox[i]);

	if (rig->rank == KILLER) {
		be_killer(rig);
		rig_barrier_asleep(rig);
		return;
	}
	if (rig->rank == VICTIM)
		be_victim(rig);
	be_survivor(rig);
	rig_barrier(rig);
	rig_ep_close(&rig->ep);
	rig->board[CLOSED]++;
}

static void run_seeds(struct plan plan)
{
	const struct rig_options options = { ROLES, WITH_MESSAGES, .shared_window = plan.shared,
					     .arg = &plan };

	for (plan.seed = 1; plan.seed <= SEEDS; plan.seed++)
		rig_run(&options, play);
}

Test(killed, anywhere_in_private_memory)
{
	run_seeds((struct plan){ .moment = ANYWHERE });
}

Test(killed, anywhere_in_shared_memory)
{
	run_seeds((struct plan){ ANYWHERE, .shared = true });
}

Test(killed, with_a_child_alive)
{
	run_seeds((struct plan){ ANYWHERE, .forks = true });
}

Test(killed, inside_a_window_with_a_child_alive)
{
	run_seeds((struct plan){ INSIDE_WINDOW, .shared = true, .forks = true });
}

Test(killed, holding_a_latch)
{
	run_seeds((struct plan){ HOLDING_LATCH, .shared = true });
}

Test(killed, holding_a_latch_with_a_child_forked_meanwhile)
{
	run_seeds((struct plan){ HOLDING_LATCH, .shared = true, .forks = true });
}
