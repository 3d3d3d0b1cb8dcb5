/* The lock between processes, for elements of shared memory that no instruction fits. */
#include <complex.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include "rig/network.h"
#include "rig/stall.h"

#define MISALIGNED 61

enum board {
	STALLED,
	RESUMED,
	FLAG_START,
	ADDEND
};

/* The ranks' windows lie in one file. */
enum role {
	WAITER,
	HOLDER,
	TARGET,
	ROLES
};

static _Atomic uint64_t *board;

static void stay(void)
{
	board[STALLED] = true;
	rig_await_asleep(board[RESUMED]);
}

static void add_wide(struct rig *rig, const struct rig_remote *to)
{
	long double complex one = 1 + 2 * I, sum;
	struct op op = { OP_ATOMIC,
			 .to = to,
			 .size = sizeof(one),
			 &one,
			 .datatype = FI_LONG_DOUBLE_COMPLEX,
			 .op = FI_SUM };

	op_run(&rig->ep, &op);
	op_flush(&rig->ep, to);
	rig_peek(rig, to, 0, &sum, sizeof(sum));
	rig_true(sum == one);
}

/* With a /dev/shm and a network of its own. */
static void enter_container(struct rig *rig)
{
	uid_t user = geteuid();

	rig_check(!unshare((user ? CLONE_NEWUSER : 0) | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET),
		  "this test needs namespaces: %m");

	if (user)
		write_file("/proc/self/uid_map", "%u %u 1", user, user);
	rig_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	rig_ok(mount("none", "/dev/shm", "tmpfs", 0, NULL));
	set_loopback(true);
	rig_setenv(SHORT_TIMEOUT);
}

#define CONTAINED .ranks = 1, .shared_window = true, .timeout = 20, .prepare = enter_container

static int lock_board(void)
{
	int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

	rig_ok(fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK }));
	return fd;
}

RIG_TEST(latches, are_not_held_by_a_programs_locks, CONTAINED)
{
	rig_ok(flock(open("/dev/shm", O_RDONLY | O_CLOEXEC), LOCK_EX));
	add_wide(rig, rig->remote);
	memset(rig->ep.window.memory, 0, KIB);
	lock_board();
	add_wide(rig, rig->remote);
}

/* Runs the body in a child, with an endpoint of its own on this rank's window. */
static void start_outsider(struct rig *rig, bool other_user, void (*body)(struct rig *rig))
{
	struct rig own = *rig;
	int status;

	if (fork())
		return;
	rig_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
	/* Without root there is no other user to be. A process that is out of sight counts as one. */
	if (other_user && !geteuid()) {
		rig_ok(setuid(SOME_USER));
	} else if (syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | SIGCHLD, 0, 0, 0, 0)) {
		_exit(wait(&status) < 0 || status);
	} else {
		rig_ok(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL));
	}
	rig_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
	/* The parent's is not to be polled. */
	rig->ep.cq = NULL;
	own.options.ep.window_memory = rig->ep.window.memory;
	rig_ep_open(&own.ep, &own.options.ep);
	own.ep.peer[0] = rig_insert_ep(&own.ep, &own.ep);
	own.remote = own.ep.peer;
	body(&own);
	_exit(0);
}

static void join_outsider(void)
{
	int status;

	rig_true(wait(&status) > 0 && !status);
}

static void add_wide_alone(struct rig *rig)
{
	add_wide(rig, rig->remote);
}

RIG_TEST(latches, are_not_held_by_a_lock_from_outside_a_pid_namespace, CONTAINED)
{
	lock_board();
	start_outsider(rig, false, add_wide_alone);
	join_outsider();
}

/* Its first byte is the last of a page. */
#define STRADDLING (getpagesize() - 1)

static void add_past_the_holder(struct rig *rig)
{
	struct word_op add;

	rig_await(board[STALLED]);
	op_run(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, board[ADDEND]));
	board[RESUMED] = true;
}

/* This rank adds 1 to the word, and stalls at its first store to that page of the two. */
static int add_and_be_overruled(struct rig *rig, bool by_other_user, int page, uint64_t word,
				uint64_t addend)
{
	struct word_op add;
	int err;

	board = rig->board;
	board[STALLED] = board[RESUMED] = false;
	board[ADDEND] = addend;
	op_works(&rig->ep, rig->remote);
	memcpy(rig->ep.window.memory + STRADDLING, &word, WORD);
	start_outsider(rig, by_other_user, add_past_the_holder);
	set_trap(rig->ep.window.memory + (size_t)page * getpagesize(), PROT_READ, stay);
	op_post(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 1));
	err = rig_next(&rig->ep).err;
	join_outsider();
	if (!err)
		rig_equal(add.result, word + addend);
	return err;
}

RIG_TEST(latches, lose_no_update_when_another_user_overrules_them, CONTAINED)
{
	rig_equal(add_and_be_overruled(rig, true, 0, 0, 2), 0);
	rig_equal(peek_word(rig, rig->remote, STRADDLING), 3);
}

RIG_TEST(latches, lose_no_update_when_overruled_from_a_pid_namespace, CONTAINED)
{
	rig_equal(add_and_be_overruled(rig, false, 0, 0, 2), 0);
	rig_equal(peek_word(rig, rig->remote, STRADDLING), 3);
}

/* The carry is the second part. */
RIG_TEST(latches, fail_an_update_that_is_overruled_between_its_parts, CONTAINED)
{
	rig_equal(add_and_be_overruled(rig, true, 1, 0xff, 0x200), FI_EIO);
}

RIG_TEST(latches, fail_an_update_whose_other_parts_have_changed, CONTAINED)
{
	rig_equal(add_and_be_overruled(rig, true, 0, 0, 0x200), FI_EIO);
	rig_equal(peek_word(rig, rig->remote, STRADDLING), 0x201);
}

static void add_twice_past_the_holder(struct rig *rig)
{
	add_past_the_holder(rig);
	rig_await(!board[RESUMED]);
	add_past_the_holder(rig);
}

/* The outsider does not wait its second again. */
RIG_TEST(latches, fail_an_update_that_is_overruled_as_soon_as_it_begins, CONTAINED)
{
	struct word_op add;

	board = rig->board;
	board[ADDEND] = 0x200;
	op_works(&rig->ep, rig->remote);
	start_outsider(rig, true, add_twice_past_the_holder);
	for (int i = 0; i < 2; i++) {
		board[STALLED] = false;
		board[RESUMED] = false;
		set_trap(rig->ep.window.memory, PROT_READ, stay);
		op_fails(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 1), FI_EIO);
	}
	join_outsider();
}

RIG_TEST(latches, are_not_needed_for_private_memory_without_a_descriptor, .ranks = 1,
	 .ep.remaps = true)
{
	struct rlimit usual;

	op_works(&rig->ep, rig->remote);
	rig_ok(getrlimit(RLIMIT_NOFILE, &usual));
	rig_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, usual.rlim_max }));
	add_wide(rig, rig->remote);
	rig_ok(setrlimit(RLIMIT_NOFILE, &usual));
}

static void contain_holder(struct rig *rig)
{
	if (rig->rank == HOLDER)
		enter_container(rig);
}

static void go_by_tcp(struct rig *rig)
{
	unsetenv("FI_WEFT_LINKS");
	rig->options.ep.no_shared_memory = rig->rank == WAITER;
}

/* Returns in the waiter alone, once the holder has stopped. */
static bool is_waiter(struct rig *rig)
{
	board = rig->board;
	if (rig->rank == WAITER) {
		op_works(&rig->ep, rig->remote);
		op_flush(&rig->ep, rig->remote);
	}
	rig_barrier(rig);
	if (rig->rank == HOLDER)
		stall_holding_latch(rig, stay);
	if (rig->rank == WAITER)
		rig_await(board[STALLED]);
	return rig->rank == WAITER;
}

static void work_on_own_window(struct rig *rig, void *arg)
{
	op_works(&rig->ep, &rig->ep.peer[TARGET]);
}

/* The write must not pass the add. The other goes on being served. */
static void wait_for_the_holder(struct rig *rig, int rank, int other)
{
	const struct rig_remote *to = &rig->ep.peer[rank];
	struct word_op add, write;

	if (!is_waiter(rig))
		return;
	op_post(&rig->ep, op_word(&add, OP_FETCH, to, MISALIGNED, 1));
	op_post(&rig->ep, op_word(&write, OP_WRITE, to, MISALIGNED, 7));
	expect_no_entry(&rig->ep);
	op_works(&rig->ep, &rig->ep.peer[other]);
	rig_call(rig, TARGET, work_on_own_window, NULL, 0);
	expect_no_entry(&rig->ep);
	board[RESUMED] = true;
	rig_drain(&rig->ep, 2);
	rig_equal(add.result, 0);
	rig_equal(peek_word(rig, to, MISALIGNED), 7);
}

#define STOPPED_HOLDER \
	.ranks = ROLES, .shared_window = true, .timeout = 20, .ep.order = FI_ORDER_WAW

RIG_TEST_ALL(latches, are_shared_by_containers_with_their_own_dev_shm, STOPPED_HOLDER,
	     .prepare = contain_holder)
{
	wait_for_the_holder(rig, WAITER, TARGET);
}

RIG_TEST_ALL(latches, hold_up_no_other_peer_of_a_neighbour, STOPPED_HOLDER)
{
	wait_for_the_holder(rig, TARGET, WAITER);
	if (rig->rank == WAITER)
		rig_equal(rig_counter(&rig->ep, "windows_mapped"), 1);
}

RIG_TEST_ALL(latches, hold_up_no_other_peer_of_a_target, STOPPED_HOLDER, .prepare = go_by_tcp)
{
	wait_for_the_holder(rig, TARGET, WAITER);
	if (rig->rank == WAITER)
		rig_equal(rig_counter(&rig->ep, "peers_tcp"), 1);
}

RIG_TEST_ALL(latches, fail_an_update_after_the_timeout, STOPPED_HOLDER, .env = SHORT_TIMEOUT)
{
	struct word_op adds[2];

	if (!is_waiter(rig))
		return;
	op_post(&rig->ep, op_word(&adds[0], OP_FETCH, rig->remote, MISALIGNED, 1));
	op_post(&rig->ep, op_word(&adds[1], OP_FETCH, &rig->ep.peer[WAITER], MISALIGNED, 1));
	for (size_t i = 0; i < RIG_COUNT(adds); i++)
		rig_equal(rig_next(&rig->ep).err, FI_EIO);
	board[RESUMED] = true;
	rig_equal(peek_word(rig, rig->remote, MISALIGNED), 0);
}

static void note_flag(void)
{
	board[FLAG_START] = (uint64_t)held_latch();
}

/* Without root there is no other user to be, and it sets a kind of lock that has no process. */
static void imitate_flag(bool as_stranger)
{
	struct flock flag = { .l_type = F_RDLCK, .l_start = (off_t)board[FLAG_START], .l_len = 1 };
	int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

	if (!fcntl(fd, !as_stranger || (!geteuid() && !setuid(SOME_USER)) ? F_SETLK : F_OFD_SETLK,
		   &flag) &&
	    !prctl(PR_SET_PDEATHSIG, SIGKILL))
		stay();
	_exit(0);
}

RIG_TEST(latches, are_not_held_by_another_user_who_imitates_them, CONTAINED)
{
	board = rig->board;
	stall_holding_latch(rig, note_flag);
	rig_true(board[FLAG_START]);
	if (!fork())
		imitate_flag(true);
	rig_await(board[STALLED]);
	add_wide(rig, rig->remote);
	board[RESUMED] = true;
	rig_true(wait(NULL) > 0);
}

/* The kernel would name that lock, and not the flag behind it. */
RIG_TEST(latches, are_seen_behind_a_programs_lock, CONTAINED)
{
	struct word_op add;
	int fd;

	board = rig->board;
	stall_holding_latch(rig, note_flag);
	fd = lock_board();
	if (!fork())
		imitate_flag(false);
	rig_await(board[STALLED]);
	op_post(&rig->ep, op_word(&add, OP_FETCH, rig->remote, MISALIGNED, 1));
	expect_no_entry(&rig->ep);
	board[RESUMED] = true;
	rig_true(wait(NULL) > 0);
	close(fd);
	rig_done(&rig->ep, &add);
}

static void inject_add_and_write(struct rig *rig, const struct rig_remote *to)
{
	struct word_op word;

	op_word(&word, OP_ATOMIC, to, MISALIGNED, 1)->form = FORM_INJECT;
	op_post(&rig->ep, &word.op);
	op_word(&word, OP_WRITE, to, KIB, 7)->form = FORM_INJECT;
	op_post(&rig->ep, &word.op);
}

/* The ranks' windows are mapped at one address in all. */
static void expect_words(const char *window, uint64_t added, uint64_t written)
{
	rig_same(window + MISALIGNED, &added, WORD);
	rig_same(window + KIB, &written, WORD);
}

static void close_behind_the_holder(struct rig *rig)
{
	inject_add_and_write(rig, rig->remote);
	expect_no_entry(&rig->ep);
	rig_ep_close(&rig->ep);
	usleep(100000);
}

static void await_loss(struct rig *rig)
{
	rig_await_asleep(rig_remote_counter(rig, TARGET, "peers_lost"));
}

RIG_TEST_ALL(latches, keep_the_update_of_a_peer_that_has_closed, STOPPED_HOLDER,
	     .prepare = go_by_tcp)
{
	const char *window = rig->remote->memory;

	if (!is_waiter(rig))
		return;
	close_behind_the_holder(rig);
	board[RESUMED] = true;
	rig_await_asleep(rig_watch_word(window + KIB));
	expect_words(window, 1, 7);
}

RIG_TEST_ALL(latches, let_nothing_pass_the_failed_update_of_a_peer_that_has_closed, STOPPED_HOLDER,
	     .prepare = go_by_tcp, .env = SHORT_TIMEOUT)
{
	const char *window = rig->remote->memory;

	if (!is_waiter(rig))
		return;
	close_behind_the_holder(rig);
	await_loss(rig);
	board[RESUMED] = true;
	expect_words(window, 0, 0);
}

RIG_TEST_ALL(latches, are_waited_for_by_a_close_for_its_own_update, STOPPED_HOLDER)
{
	const char *window = rig->ep.window.memory;

	if (!is_waiter(rig))
		return;
	inject_add_and_write(rig, &rig->ep.peer[WAITER]);
	if (!fork()) {
		usleep(100000);
		board[RESUMED] = true;
		_exit(0);
	}
	rig_ep_close(&rig->ep);
	expect_words(window, 1, 7);
	rig_true(wait(NULL) > 0);
}
