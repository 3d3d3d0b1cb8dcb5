/* Single copies, with something happening just before the kernel is called. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include "rig/stall.h"

#define UNSHARED (32 * KIB)
#define SHARED (256 * KIB)

enum board {
	HEIR,
	ENDED,
	CHECKED,
	STALLED
};

static struct rig *own;
/* Runs once, before this process's next copy of a payload. Returns the process to call on. */
static pid_t (*_Atomic before_copy)(pid_t pid);

/* These two take the place of libc's. */
static ssize_t call(long number, pid_t pid, const struct iovec *near, size_t near_count,
		    const struct iovec *far, size_t far_count)
{
	pid_t (*hook)(pid_t) =
		far[far_count - 1].iov_len >= UNSHARED ? atomic_exchange(&before_copy, NULL) : NULL;

	return syscall(number, hook ? hook(pid) : pid, near, near_count, far, far_count, 0);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
			  const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
	return call(SYS_process_vm_writev, pid, lvec, liovcnt, rvec, riovcnt);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
			 const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
	return call(SYS_process_vm_readv, pid, lvec, liovcnt, rvec, riovcnt);
}

static bool is_all(const char *bytes, char value, size_t size)
{
	return *bytes == value && !memcmp(bytes, bytes + 1, size - 1);
}

/* A child has the same addresses, which makes it the worst process to get its parent's number. */
static void fork_heir(struct rig *rig, void *arg)
{
	pid_t launcher = getppid(), child = fork();

	rig_true(child >= 0);
	if (child)
		return;
	prctl(PR_SET_PTRACER, launcher, 0, 0, 0);
	memset(rig->ep.window.memory, 'h', UNSHARED);
	rig->board[HEIR] = getpid();
	while (!rig->board[ENDED] && !kill(rig_pid(rig, 0), 0))
		usleep(1000);
	rig->board[CHECKED] = 1 + is_all(rig->ep.window.memory, 'h', UNSHARED);
	_exit(0);
}

static pid_t pass_the_number_on(pid_t pid)
{
	rig_kill(own, own->target);
	rig_await_asleep(kill(pid, 0));
	return (pid_t)own->board[HEIR];
}

static void copy_to_an_heir(struct rig *rig, enum op_kind kind)
{
	static char bytes[UNSHARED];
	struct op op = { kind, .to = rig->remote, .size = UNSHARED, bytes, .result = bytes };

	own = rig;
	rig_while(!rig_counter(&rig->ep, "single_copies"))
		op_run(&rig->ep, &op);
	rig_call(rig, rig->target, fork_heir, NULL, 0);
	rig_await(rig->board[HEIR]);
	before_copy = pass_the_number_on;
	op_fails(&rig->ep, &op, FI_ECONNRESET);
	rig_true(!before_copy && is_all(bytes, 0, UNSHARED));
	rig->board[ENDED] = true;
	rig_await(rig->board[CHECKED]);
	rig_equal(rig->board[CHECKED], 2);
}

RIG_TEST(copies, write_to_no_process_that_has_got_the_neighbours_number)
{
	copy_to_an_heir(rig, OP_WRITE);
}

RIG_TEST(copies, read_from_no_process_that_has_got_the_neighbours_number)
{
	copy_to_an_heir(rig, OP_READ);
}

static pid_t stay_in_the_share(pid_t pid)
{
	own->board[STALLED] = true;
	rig_await_asleep(own->board[ENDED]);
	return pid;
}

static pid_t await_the_helper(pid_t pid)
{
	rig_while(!own->board[STALLED])
		usleep(100);
	return pid;
}

static void arm_helper(struct rig *rig, void *arg)
{
	own = rig;
	rig_fill(rig->ep.window.memory, SHARED, 1);
	before_copy = stay_in_the_share;
}

static char buffer[SHARED], expected[SHARED];

static void arm(struct rig *rig)
{
	own = rig;
	op_works(&rig->ep, rig->remote);
	op_flush(&rig->ep, rig->remote);
	rig_call(rig, rig->target, arm_helper, NULL, 0);
	before_copy = await_the_helper;
}

static void expect_to_lag(struct rig *rig)
{
	expect_no_entry(&rig->ep);
	rig_true(rig->board[STALLED]);
	rig_equal(rig_counter(&rig->ep, "shared_copies"), 1);
	op_works(&rig->ep, &rig->ep.peer[1]);
}

static void post_and_lag(struct rig *rig, struct op *op)
{
	arm(rig);
	op->to = rig->remote;
	op->size = SHARED;
	op->source = op->result = buffer;
	op_post(&rig->ep, op);
	expect_to_lag(rig);
}

#define LAGGING .ranks = 3, .timeout = 20

RIG_TEST(copies, end_a_write_and_keep_the_order_when_a_lagging_share_ends, LAGGING,
	 .ep.order = FI_ORDER_RAW)
{
	struct op write = { .kind = OP_WRITE };
	struct word_op read;

	rig_fill(buffer, SHARED, 2);
	post_and_lag(rig, &write);
	op_post(&rig->ep, op_word(&read, OP_READ, rig->remote, SHARED - WORD, 0));
	expect_no_entry(&rig->ep);
	rig->board[ENDED] = true;
	rig_done(&rig->ep, &write);
	rig_done(&rig->ep, &read);
	rig_same(&read.result, buffer + SHARED - WORD, WORD);
	rig_expect(rig, rig->remote, 0, buffer, SHARED);
	rig_equal(rig_counter(&rig->ep, "single_copies"), 1);
}

RIG_TEST(copies, wake_a_sleeper_when_a_lagging_share_ends, LAGGING, .ep.cq_wait = FI_WAIT_FD)
{
	struct op read = { .kind = OP_READ };
	struct fi_cq_data_entry entry;

	post_and_lag(rig, &read);
	if (!fork()) {
		usleep(100000);
		rig->board[ENDED] = true;
		_exit(0);
	}
	rig_equal(fi_cq_sread(rig->ep.cq, &entry, 1, NULL, -1), 1);
	rig_fill(expected, SHARED, 1);
	rig_same(buffer, expected, SHARED);
	rig_true(wait(NULL) > 0);
}

RIG_TEST(copies, fail_when_the_lagging_neighbour_dies, LAGGING)
{
	struct op read = { .kind = OP_READ };

	post_and_lag(rig, &read);
	rig_kill(rig, rig->target);
	rig_failed(&rig->ep, &read, FI_ECONNRESET);
}

RIG_TEST(copies, are_neither_cancelled_nor_closed_under_a_lagging_share, LAGGING,
	 .env = SHORT_TIMEOUT)
{
	struct op read = { .kind = OP_READ };

	post_and_lag(rig, &read);
	fi_cancel(&rig->ep.fid->fid, &read);
	rig_equal(fi_close(&rig->ep.fid->fid), -FI_EBUSY);
	expect_no_entry(&rig->ep);
	rig->board[ENDED] = true;
	rig_done(&rig->ep, &read);
}

static void send_window(struct rig *rig, void *arg)
{
	struct rig_ep *ep = &rig->ep;

	rig_post(ep, fi_send(ep->fid, ep->window.memory, SHARED, NULL, ep->peer[0].addr, NULL));
}

RIG_TEST(copies, end_a_receive_when_a_lagging_share_ends, LAGGING, WITH_MESSAGES)
{
	arm(rig);
	rig_call(rig, rig->target, send_window, NULL, 0);
	rig_post(&rig->ep, fi_recv(rig->ep.fid, buffer, SHARED, NULL, FI_ADDR_UNSPEC, buffer));
	expect_to_lag(rig);
	rig->board[ENDED] = true;
	rig_done(&rig->ep, buffer);
	rig_fill(expected, SHARED, 1);
	rig_same(buffer, expected, SHARED);
	rig_equal(rig_counter(&rig->ep, "rendezvous_direct"), 1);
}
