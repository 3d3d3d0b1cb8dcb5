/* The limits of ulimit that faults/shortage.c and lab/memlock.c leave. */
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include "rig/peers.h"

/* The C library takes this out of every thread's stack, as it does Fortran's threadprivate arrays. */
static _Thread_local volatile char thread_local_array[3 << 20];

static void check_pair_works(struct rig *rig, enum rig_link link)
{
	struct rig_ep one, other;
	struct rig_remote to;

	rig_ep_open(&one, &rig->options.ep);
	rig_ep_open(&other, &rig->options.ep);
	to = rig_insert_ep(&one, &other);
	op_works(&one, &to);
	rig_equal(rig_counter(&one, rig_peers_counter(link)), 1);
	rig_ep_close(&one);
	rig_ep_close(&other);
}

/* The C library reads ulimit -s as the program starts, and makes this default of it. */
RIG_TEST(limits, on_the_stack_do_not_matter, ALONE)
{
	const size_t sizes[] = { (size_t)1 << 56, PTHREAD_STACK_MIN };
	pthread_attr_t usual;

	thread_local_array[0] = 1;
	for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
		rig_ok(pthread_attr_init(&usual));
		rig_ok(pthread_attr_setstacksize(&usual, sizes[i]));
		rig_ok(pthread_setattr_default_np(&usual));
		pthread_attr_destroy(&usual);
		check_pair_works(rig, rig->link);
	}
}

static void check_nothing_is_pending(void)
{
	sigset_t signals;

	rig_ok(sigpending(&signals));
	rig_true(sigisemptyset(&signals));
	rig_ok(sigprocmask(SIG_BLOCK, NULL, &signals));
	rig_true(!sigismember(&signals, SIGXFSZ) && !sigismember(&signals, SIGPIPE));
}

RIG_TEST(limits, on_file_size_leave_tcp_and_are_named, ALONE)
{
	struct fi_av_attr named = { .name = (char[32]){ 0 } };
	struct fid_av *av;
	struct rig_ep ep;

	setenv("FI_WEFT_LINKS", "shm,tcp", 1);
	keep_stderr();
	set_limit(RLIMIT_FSIZE, KIB);
	check_pair_works(rig, RIG_TCP);
	rig_equal(times_said("raise ulimit -f (ulimit -f is 1)"), 1);

	rig_ep_open(&ep, &rig->options.ep);
	snprintf((char *)named.name, 32, "test of %d", (int)getpid());
	rig_equal(fi_av_open(ep.domain, &named, &av, NULL), -EFBIG);
	rig_ep_close(&ep);
	check_nothing_is_pending();
	/* The leak checker may have something to say. */
	set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
}

/* Neither the counters nor the complaint about them can be written. */
RIG_TEST(limits, on_what_can_be_written_kill_nobody, ALONE)
{
	struct fi_info *hints = rig_hints(&rig->options.ep), *info;
	char path[32];
	int ends[2];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", memfd_create("counters", 0));
	setenv("FI_WEFT_STATS", path, 1);
	setenv("FI_WEFT_LINKS", "tcp", 1);
	signal(SIGPIPE, SIG_DFL);
	keep_stderr();
	set_limit(RLIMIT_FSIZE, 0);
	check_pair_works(rig, RIG_TCP);
	setenv("FI_WEFT_ATOMICS", "wrong", 1);
	rig_equal(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	unsetenv("FI_WEFT_ATOMICS");

	rig_ok(pipe(ends));
	rig_equal(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
	close(ends[0]);
	check_pair_works(rig, RIG_TCP);
	check_nothing_is_pending();
	fi_freeinfo(hints);
	/* The leak checker may have something to say. */
	set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
	signal(SIGPIPE, SIG_IGN);
}
