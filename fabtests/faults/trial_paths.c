/* The trial of further sockets: subflows both ways, and breaks. The peer is rank 1. */
#include <sched.h>
#include <unistd.h>
#include "rig/network.h"
#include "rig/trial.h"

#define SIZE (TRIAL_PATHS_WINDOW / 4)
/* The first, and two subflows each way. */
#define SOCKETS 5

static struct rig_ep side;
static struct rig_remote window;
static char pattern[SIZE], arrived[SIZE];
static uint64_t rounds;

/* With breaks, a socket is reset while the bytes are under way. */
static int try_transfer(enum op_kind kind, bool breaks)
{
	struct op op = { .kind = kind,
			 .form = FORM_MSG,
			 .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE,
			 .to = &window,
			 .offset = rounds % 4 * SIZE,
			 .size = SIZE,
			 .source = pattern,
			 .result = arrived };
	int err = (int)op_call(&side, &op);
	struct fi_cq_err_entry entry;

	if (err)
		return err;
	if (breaks)
		reset_a_socket(rounds);
	rig_while(!rig_poll(&side, &entry))
		sched_yield();
	rig_true(entry.op_context == &op);
	return -entry.err;
}

static void write_and_read(bool breaks)
{
	rig_fill(pattern, SIZE, (uint64_t)getpid() << 32 | ++rounds);
	while (trial_failed("a write", try_transfer(OP_WRITE, breaks)))
		;
	while (trial_failed("a read", try_transfer(OP_READ, breaks)))
		;
	rig_same(arrived, pattern, SIZE);
}

static bool stripes(void)
{
	return count_sockets() >= SOCKETS && rig_counter(&side, "bytes_striped");
}

void trial_paths(void)
{
	struct fi_info *info;

	hook_step("open");
	info = trial_getinfo(&(struct rig_ep_options){ .caps = FI_RMA }, NULL, 0);
	trial_open_side(&side, info);
	window = *trial.remote;
	window.addr = trial_insert_name(side.av, rig_name(1));

	/* A fault may cost the subflows, which only add speed. */
	hook_step("stripe");
	rig_while(!stripes() && !trial.struck())
		write_and_read(false);
	write_and_read(false);
	hook_step("break");
	write_and_read(true);
	write_and_read(false);
	if (!trial.struck())
		rig_true(rig_counter(&side, "reconnects") > 0);
}
