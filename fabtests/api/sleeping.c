/* Sleeping loses no wake-up, and costs nothing. A lost wake-up leaves a rank stuck in its call. */
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include "rig/rig.h"

#define SLEEPY .ep.caps = ALL_CLASSES, .ep.cq_wait = FI_WAIT_FD
#define ROUNDS 120
/* Some times longer than weft spins before it sleeps. */
#define DELAY_MAX_NS 150000
#define QUIET_US 1500000

enum way {
	BY_SREAD,
	BY_COUNTER,
	BY_DESCRIPTOR,
	WAYS
};

static uint64_t clock_ns(clockid_t clock)
{
	struct timespec time;

	rig_ok(clock_gettime(clock, &time));
	return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Returns the text after the label, in a buffer that the next call reuses. */
static const char *status_field(const char *path, const char *label)
{
	static char text[4096];
	FILE *file = fopen(path, "r");
	const char *found;

	rig_check(file, "cannot read %s", path);
	text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
	fclose(file);
	found = strstr(text, label);
	rig_check(found, "%s lacks %s", path, label);
	return found + strlen(label);
}

static void sleep_for_entry(struct rig_ep *ep, bool by_descriptor)
{
	struct pollfd watched = { .events = POLLIN };
	struct fid *fid = &ep->cq->fid;
	struct fi_cq_data_entry entry;

	if (!by_descriptor) {
		rig_equal(RIG_HERE(fi_cq_sread(ep->cq, &entry, 1, NULL, -1)), 1);
		return;
	}
	rig_ok(fi_control(fid, FI_GETWAIT, &watched.fd));
	rig_while(fi_cq_read(ep->cq, &entry, 1) != 1) {
		int status = fi_trywait(ep->fabric, &fid, 1);

		if (status)
			rig_equal(status, -FI_EAGAIN);
		else
			rig_equal(RIG_HERE(poll(&watched, 1, -1)), 1);
	}
}

/*
 * The sender pauses for a while, so that messages meet the receiver at each step of falling asleep.
 * The first round of each way finds it fast asleep, and the very first finds it unconnected.
 */
static void play(struct rig *rig)
{
	struct fid_cntr *received = cntr_open(&rig->ep, FI_WAIT_UNSPEC);
	char *out = rig->ep.window.memory, *in = out + MIB / 2;
	const int other = !rig->rank;
	uint64_t seed = rig->rank + 1, count = 0;

	rig_ok(fi_ep_bind(rig->ep.fid, &received->fid, FI_RECV));
	for (uint64_t turn = 0; turn < 2 * WAYS * ROUNDS; turn++) {
		uint64_t round = turn / 2 % ROUNDS, until;
		enum way way = turn / 2 / ROUNDS;
		size_t size = round % 40 == 39 ? 100 * KIB : WORD;

		rig_note("way %d, round %d", way, (int)round);
		if (turn % 2 == (uint64_t)other) {
			rig_ok(fi_recv(rig->ep.fid, in, size, NULL, FI_ADDR_UNSPEC, NULL));
			rig->board[rig->rank] = turn + 1;
			count++;
			if (way == BY_COUNTER)
				rig_ok(RIG_HERE(fi_cntr_wait(received, count, -1)));
			sleep_for_entry(&rig->ep, way == BY_DESCRIPTOR);
			rig_same(in, &turn, WORD);
			continue;
		}
		rig_while(!round && rig->board[other] != turn + 1)
			rig_idle();
		if (!round)
			rig_await_asleep(is_asleep(rig_pid(rig, other)));
		until = rig_now() + rig_random(&seed) % DELAY_MAX_NS;
		while (rig_now() < until)
			;
		memcpy(out, &turn, WORD);
		rig_ok(fi_send(rig->ep.fid, out, size, NULL, rig->ep.peer[other].addr, NULL));
		sleep_for_entry(&rig->ep, way == BY_DESCRIPTOR);
	}
	release_bindings(rig);
	close_fid(received);
}

RIG_TEST_CASE(sleeping, ping_pong_loses_no_wake_up_under_manual_progress, play, SLEEPY, .ranks = 2)

RIG_TEST_CASE(sleeping, ping_pong_loses_no_wake_up_under_automatic_progress, play, SLEEPY,
	      .ranks = 2, .ep.progress = FI_PROGRESS_AUTO)

struct sleeper {
	pthread_t thread;
	_Atomic pid_t id;
	struct fid_cq *cq;
	struct fid_cntr *cntr; /* waited for instead, if it is set */
	ssize_t result;
};

static void *sleep_in_thread(void *argument)
{
	struct sleeper *sleeper = argument;
	struct fi_cq_data_entry entry;

	sleeper->id = gettid();
	sleeper->result = sleeper->cntr ? fi_cntr_wait(sleeper->cntr, 1, -1) :
					  fi_cq_sread(sleeper->cq, &entry, 1, NULL, -1);
	return NULL;
}

static void sleeper_start(struct sleeper *sleeper, struct fid_cq *cq, struct fid_cntr *cntr)
{
	*sleeper = (struct sleeper){ .cq = cq, .cntr = cntr };
	rig_ok(pthread_create(&sleeper->thread, NULL, sleep_in_thread, sleeper));
	rig_while(!sleeper->id)
		sched_yield();
	rig_await_asleep(is_asleep(sleeper->id));
}

static ssize_t sleeper_join(struct sleeper *sleeper)
{
	rig_ok(pthread_join(sleeper->thread, NULL));
	return sleeper->result;
}

RIG_TEST(sleeping, a_thread_wakes_for_what_another_posts_signals_or_counts, SLEEPY)
{
	struct fid_cntr *cntr = cntr_open(&rig->ep, FI_WAIT_UNSPEC);
	struct sleeper sleeper;
	struct word_op word;

	for (int i = 0; i < 4 * OP_KINDS; i++) {
		sleeper_start(&sleeper, rig->ep.cq, NULL);
		rig_ok(op_call(&rig->ep, op_word(&word, i % OP_KINDS, rig->remote, 0, 1)));
		rig_equal(sleeper_join(&sleeper), 1);
		op_finish(&word.op);

		sleeper_start(&sleeper, rig->ep.cq, NULL);
		rig_ok(fi_cq_signal(rig->ep.cq));
		rig_equal(sleeper_join(&sleeper), -FI_EAGAIN);
	}
	sleeper_start(&sleeper, NULL, cntr);
	rig_ok(fi_cntr_adderr(cntr, 1));
	rig_equal(sleeper_join(&sleeper), -FI_EAVAIL);
	sleeper_start(&sleeper, NULL, cntr);
	rig_ok(fi_cntr_add(cntr, 1));
	rig_ok(sleeper_join(&sleeper));
	close_fid(cntr);
}

/* Grows whenever a thread of the process runs or is switched out. */
static uint64_t activity(pid_t pid)
{
	char pattern[48];
	clockid_t clock;
	uint64_t total;
	glob_t threads;

	rig_ok(clock_getcpuclockid(pid, &clock));
	total = clock_ns(clock);
	snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/status", (int)pid);
	rig_ok(glob(pattern, 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		const char *path = threads.gl_pathv[i];

		total += strtoull(status_field(path, "\nvoluntary_ctxt_switches:"), NULL, 10);
		total += strtoull(status_field(path, "\nnonvoluntary_ctxt_switches:"), NULL, 10);
	}
	globfree(&threads);
	return total;
}

static uint64_t activity_of_others(struct rig *rig)
{
	uint64_t total = 0;

	for (int rank = 1; rank < rig->ranks; rank++)
		total += activity(rig_pid(rig, rank));
	return total;
}

/* Ranks 1 and 2 sleep in libfabric and 3 and 4 outside it, the odd ones with automatic progress. */
static void vary_progress(struct rig *rig)
{
	if (rig->rank % 2)
		rig->options.ep.progress = FI_PROGRESS_AUTO;
}

static void watch_for_quiet(struct rig *rig)
{
	uint64_t before = 0, after = activity_of_others(rig);

	rig_wait_for("a time in which no other rank runs", after != before) {
		before = after;
		usleep(QUIET_US);
		after = activity_of_others(rig);
	}
	for (int rank = 1; rank < rig->ranks; rank++) {
		if (rank <= 2)
			rig_ok(fi_inject(rig->ep.fid, "", 1, rig->ep.peer[rank].addr));
		else
			rig_ok(kill(rig_pid(rig, rank), SIGUSR1));
	}
	rig_barrier(rig);
	rig_true(activity_of_others(rig) > after);
}

RIG_TEST_ALL(sleeping, a_connected_idle_process_never_runs, SLEEPY, .ranks = 5,
	     .prepare = vary_progress)
{
	sigset_t waking;
	char byte;

	sigemptyset(&waking);
	sigaddset(&waking, SIGUSR1);
	rig_ok(pthread_sigmask(SIG_BLOCK, &waking, NULL));
	for (int rank = 1; rig->rank == 0 && rank < rig->ranks; rank++)
		op_works(&rig->ep, &rig->ep.peer[rank]);
	rig_barrier(rig);

	if (rig->rank == 0) {
		watch_for_quiet(rig);
	} else {
		rig_ok(fi_recv(rig->ep.fid, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
		if (rig->rank <= 2)
			sleep_for_entry(&rig->ep, false);
		else
			rig_ok(sigwait(&waking, &(int){ 0 }));
		rig_barrier(rig);
	}
	release_bindings(rig);
}
