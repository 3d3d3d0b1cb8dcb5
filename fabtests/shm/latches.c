/* The lock between processes, for elements of shared memory that no instruction fits. */
#include <complex.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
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
	ADDEND,
	HOLDER_PID,
	OVERRULED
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
	gid_t group = getegid();

	rig_check(!unshare((user ? CLONE_NEWUSER : 0) | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET),
		  "this test needs namespaces: %m");

	if (user) {
		write_file("/proc/self/uid_map", "%u %u 1", user, user);
		/* Without a group it could make no further user namespace. */
		write_file("/proc/self/setgroups", "deny");
		write_file("/proc/self/gid_map", "%u %u 1", group, group);
	}
	rig_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	rig_ok(mount("none", "/dev/shm", "tmpfs", 0, NULL));
	set_loopback(true);
	rig_setenv(SHORT_TIMEOUT);
}

#define CONTAINED .ranks = 1, .shared_window = true, .timeout = 20, .prepare = enter_container

/* Where io_uring is forbidden, a holder cannot show that it shares the pages. */
static void enter_strict_container(struct rig *rig)
{
	enter_container(rig);
	rig_forbid_io_uring();
}

#define WITHOUT_CLAIMS \
	.ranks = 1, .shared_window = true, .timeout = 20, .prepare = enter_strict_container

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

enum outsider {
	OTHER_USER,
	OUT_OF_SIGHT,
	NOTHING_SHARED
};

static void go_on_in_child(long flags)
{
	int status;

	if (syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0))
		_exit(wait(&status) < 0 || status);
}

static void leave_every_namespace(void)
{
	uid_t user = geteuid();

	go_on_in_child(CLONE_NEWUSER | CLONE_NEWNET);
	write_file("/proc/self/uid_map", "%u %u 1", user, user);
	set_loopback(true);
	/* Older kernels have none to share. */
	rig_true(!unshare(CLONE_NEWTIME) || errno == EINVAL);
	go_on_in_child(0);
}

/* Runs the body in a child, with an endpoint of its own on this rank's window. */
static void start_outsider(struct rig *rig, enum outsider kind, void (*body)(struct rig *rig))
{
	struct rig own = *rig;

	if (fork())
		return;
	rig_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
	/* Without root there is no other user to be. A process that is out of sight counts as one. */
	if (kind == OTHER_USER && !geteuid()) {
		rig_ok(setuid(SOME_USER));
	} else if (kind == NOTHING_SHARED) {
		leave_every_namespace();
	} else {
		go_on_in_child(CLONE_NEWPID | CLONE_NEWNS);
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
	start_outsider(rig, OUT_OF_SIGHT, add_wide_alone);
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
static int add_and_be_overruled(struct rig *rig, enum outsider by, int page, uint64_t word,
				uint64_t addend)
{
	struct word_op add;
	int err;

	board = rig->board;
	board[STALLED] = board[RESUMED] = false;
	board[ADDEND] = addend;
	op_works(&rig->ep, rig->remote);
	memcpy(rig->ep.window.memory + STRADDLING, &word, WORD);
	start_outsider(rig, by, add_past_the_holder);
	set_trap(rig->ep.window.memory + (size_t)page * getpagesize(), PROT_READ, stay);
	op_post(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 1));
	err = rig_next(&rig->ep).err;
	join_outsider();
	if (!err)
		rig_equal(add.result, word + addend);
	return err;
}

RIG_TEST(latches, lose_no_update_when_another_user_overrules_them, WITHOUT_CLAIMS)
{
	rig_equal(add_and_be_overruled(rig, OTHER_USER, 0, 0, 2), 0);
	rig_equal(peek_word(rig, rig->remote, STRADDLING), 3);
}

RIG_TEST(latches, lose_no_update_when_overruled_from_a_pid_namespace, WITHOUT_CLAIMS)
{
	rig_equal(add_and_be_overruled(rig, OUT_OF_SIGHT, 0, 0, 2), 0);
	rig_equal(peek_word(rig, rig->remote, STRADDLING), 3);
}

/* The carry is the second part. */
RIG_TEST(latches, fail_an_update_that_is_overruled_between_its_parts, WITHOUT_CLAIMS)
{
	rig_equal(add_and_be_overruled(rig, OTHER_USER, 1, 0xff, 0x200), FI_EIO);
}

RIG_TEST(latches, fail_an_update_whose_other_parts_have_changed, WITHOUT_CLAIMS)
{
	rig_equal(add_and_be_overruled(rig, OTHER_USER, 0, 0, 0x200), FI_EIO);
	rig_equal(peek_word(rig, rig->remote, STRADDLING), 0x201);
}

static void add_twice_past_the_holder(struct rig *rig)
{
	add_past_the_holder(rig);
	rig_await(!board[RESUMED]);
	add_past_the_holder(rig);
}

/* The outsider does not wait its second again. */
RIG_TEST(latches, fail_an_update_that_is_overruled_as_soon_as_it_begins, WITHOUT_CLAIMS)
{
	struct word_op add;

	board = rig->board;
	board[ADDEND] = 0x200;
	op_works(&rig->ep, rig->remote);
	start_outsider(rig, OTHER_USER, add_twice_past_the_holder);
	for (int i = 0; i < 2; i++) {
		board[STALLED] = false;
		board[RESUMED] = false;
		set_trap(rig->ep.window.memory, PROT_READ, stay);
		op_fails(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 1), FI_EIO);
	}
	join_outsider();
}

static void add_behind_the_holder(struct rig *rig)
{
	struct word_op add;

	rig_await(board[STALLED]);
	op_post(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 2));
	expect_no_entry(&rig->ep);
	board[RESUMED] = true;
	rig_done(&rig->ep, &add);
}

static void hold_up_an_outsider(struct rig *rig, enum outsider kind)
{
	struct word_op add;

	board = rig->board;
	op_works(&rig->ep, rig->remote);
	start_outsider(rig, kind, add_behind_the_holder);
	set_trap(rig->ep.window.memory, PROT_READ, stay);
	op_run(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 1));
	join_outsider();
	rig_equal(peek_word(rig, rig->remote, STRADDLING), 3);
}

RIG_TEST(latches, are_shared_by_processes_with_no_namespace_in_common, WITHOUT_CLAIMS)
{
	hold_up_an_outsider(rig, NOTHING_SHARED);
}

/* Whether io_uring is allowed here, and has the futex wait of Linux 6.7. */
static bool has_claims(void)
{
	struct io_uring_params params = { 0 };
	struct io_uring_probe probe = { 0 };
	int ring = (int)syscall(SYS_io_uring_setup, 1, &params);

	syscall(SYS_io_uring_register, ring, IORING_REGISTER_PROBE, &probe, 0);
	close(ring);
	return probe.last_op >= 51;
}

static void stop_until_resumed(void)
{
	board[STALLED] = true;
	raise(SIGSTOP);
	rig_await_asleep(board[RESUMED]);
}

static void stop_and_add(struct rig *rig)
{
	struct word_op add;

	op_works(&rig->ep, rig->remote);
	board[HOLDER_PID] = (uint64_t)getpid();
	set_trap(rig->ep.window.memory + getpagesize(), PROT_READ, stop_until_resumed);
	op_post(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 1));
	rig_equal(rig_next(&rig->ep).err, has_claims() ? 0 : FI_EIO);
}

/* The service thread may be the one to change it later. */
__attribute__((no_sanitize_thread, noinline)) static uint8_t watch_byte(const char *byte)
{
	return *(const volatile uint8_t *)byte;
}

/*
 * The outsider is stopped at its store to the second page, to which its sum carries. This rank tries
 * for longer than the second after which it would overrule. Without claims, it does.
 */
static void outwait_a_stopped_outsider(struct rig *rig)
{
	char *bytes = rig->ep.window.memory + STRADDLING;
	uint64_t word = 0xff;
	struct word_op add;

	memcpy(bytes, &word, WORD);
	start_outsider(rig, geteuid() ? NOTHING_SHARED : OTHER_USER, stop_and_add);
	rig_await(board[STALLED]);
	op_post(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 0x200));
	for (int i = 0; i < 24 && has_claims(); i++) {
		expect_no_entry(&rig->ep);
		rig_equal(watch_byte(bytes), 0xff);
	}
	if (!has_claims())
		rig_done(&rig->ep, &add);
	board[RESUMED] = true;
	rig_ok(kill((pid_t)board[HOLDER_PID], SIGCONT));
	if (has_claims()) {
		rig_done(&rig->ep, &add);
		rig_equal(add.result, 0x100);
		rig_equal(peek_word(rig, rig->remote, STRADDLING), 0x300);
	}
	join_outsider();
}

static void enter_patient_container(struct rig *rig)
{
	enter_container(rig);
	unsetenv("FI_WEFT_TIMEOUT");
}

#define PATIENT .ranks = 1, .shared_window = true, .timeout = 20, .prepare = enter_patient_container

RIG_TEST(latches, are_kept_by_a_stopped_holder_of_another_user, PATIENT)
{
	board = rig->board;
	outwait_a_stopped_outsider(rig);
}

static void note_flag(void)
{
	board[FLAG_START] = (uint64_t)held_latch();
}

/* A write lock on the anonymous inode, which keeps others' flags from being raised there. */
static int block_flag(struct rig *rig)
{
	struct flock flag = { .l_type = F_WRLCK, .l_len = 1 };
	int fd = eventfd(0, EFD_CLOEXEC);

	stall_holding_latch(rig, note_flag);
	flag.l_start = (off_t)board[FLAG_START];
	rig_ok(fcntl(fd, F_OFD_SETLKW, &flag));
	return fd;
}

static void overrule_and_add(struct rig *rig)
{
	struct word_op add;

	op_run(&rig->ep, op_word(&add, OP_FETCH, rig->remote, MISALIGNED, 1));
	board[OVERRULED] = true;
	rig_await(board[STALLED]);
	op_post(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 2));
	if (has_claims())
		expect_no_entry(&rig->ep);
	else
		rig_done(&rig->ep, &add);
	board[RESUMED] = true;
	if (has_claims())
		rig_done(&rig->ep, &add);
}

RIG_TEST(latches, keep_overrulers_apart_while_they_are_imitated, PATIENT)
{
	struct word_op add;

	board = rig->board;
	block_flag(rig);
	start_outsider(rig, NOTHING_SHARED, overrule_and_add);
	/* The trap needs an update that happens inside its call, as those after the first do. */
	for (bool last = false; !last;) {
		last = board[OVERRULED];
		op_run(&rig->ep, op_word(&add, OP_FETCH, rig->remote, MISALIGNED, 1));
	}
	set_trap(rig->ep.window.memory + getpagesize(), PROT_NONE, stay);
	op_run(&rig->ep, op_word(&add, OP_FETCH, rig->remote, STRADDLING, 1));
	join_outsider();
	rig_equal(peek_word(rig, rig->remote, STRADDLING), 3);
}

static void *sleep_on(void *word)
{
	return (void *)syscall(SYS_futex, word, FUTEX_WAIT, 0, NULL, NULL, 0);
}

RIG_TEST(latches, leave_a_thread_alone_that_sleeps_on_a_futex_in_the_page, CONTAINED)
{
	char *word = rig->ep.window.memory + 4096 - sizeof(uint32_t);
	pthread_t thread;

	rig_ok(pthread_create(&thread, NULL, sleep_on, word));
	rig_await_asleep(syscall(SYS_futex, word, FUTEX_REQUEUE, 0, 1, word, 0) == 1);
	add_wide(rig, rig->remote);
	rig_equal(syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0), 1);
	rig_ok(pthread_join(thread, NULL));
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

RIG_TEST_ALL(latches, are_not_needed_within_an_aligned_word, STOPPED_HOLDER)
{
	struct op add = { OP_ATOMIC,
			  .to = rig->remote,
			  .offset = 1,
			  .size = sizeof(uint32_t),
			  &(uint32_t){ 0x01020304 },
			  .datatype = FI_UINT32,
			  .op = FI_SUM };

	if (!is_waiter(rig))
		return;
	op_run(&rig->ep, &add);
	add.to = &rig->ep.peer[WAITER];
	op_run(&rig->ep, &add);
	rig_equal(peek_word(rig, rig->remote, 0), 0x0102030400);
	rig_equal(peek_word(rig, add.to, 0), 0x0102030400);
	board[RESUMED] = true;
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

/* Without root there is no other user to be, and it sets a kind of lock that has no process. */
static void imitate_flag(void)
{
	struct flock flag = { .l_type = F_RDLCK, .l_start = (off_t)board[FLAG_START], .l_len = 1 };
	int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

	if (!fcntl(fd, !geteuid() && !setuid(SOME_USER) ? F_SETLK : F_OFD_SETLK, &flag) &&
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
		imitate_flag();
	rig_await(board[STALLED]);
	add_wide(rig, rig->remote);
	board[RESUMED] = true;
	rig_true(wait(NULL) > 0);
}

/* The kernel would name that lock, and not the flag behind it. */
RIG_TEST(latches, are_seen_behind_a_programs_lock, WITHOUT_CLAIMS)
{
	lock_board();
	hold_up_an_outsider(rig, OUT_OF_SIGHT);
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
