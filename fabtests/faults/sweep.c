/*
 * Fails each allocation, system call and verbs call of the plugin in turn. Each operation must then
 * end once, with an error or the right data, and work when it is made again. A call in a loop, such
 * as a poll, is failed only the first few times in each step.
 *
 *	sweep			getinfo, open, connect, each protocol and close
 *	burst_sweep		the same, and the next three allocations fail too
 *	object_sweep		every kind of object, triggers and a sleep
 *	connection_sweep	listening, a rejection, a connection and its shutdown
 *	path_sweep		tcp to a host with two interfaces: subflows, and their breaking
 *	verbs_sweep		as sweep, but each verbs call, through the interposer, in the VM
 *
 * WEFT_TEST_LIST=1 prints each failed call, with an offset for addr2line.
 */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include "rig/census.h"
#include "rig/trial.h"

/* Trials in a row that meet no new point. Which thread makes a call differs between them. */
#define QUIET_TRIALS 3
/* A lost connection fails what either side does next. */
#define FAILURES_EACH 2
/* Within a run of one verbs call, such as the filling of a receive queue. */
#define REPEAT_STRIDE 6

struct sweep {
	void (*run)(void);
	unsigned int aftershocks;
	unsigned int share, seed;
	unsigned int verbs_call; /* the one to fail, or 0 */
};

static struct sweep sweep;
static struct census before;

static bool hook_has_struck(void)
{
	return hook_fault()->call;
}

static void end_trial(void)
{
	const struct hook_fault *fault = hook_fault();

	trial_close_all();
	census_expect(&before, 0);
	if (fault->call && fault->saying)
		rig_check(times_said(fault->saying) == 1, "weft said \"%s\" %zu times",
			  fault->saying, times_said(fault->saying));
	if (!fault->call)
		rig_equal(times_said("weft"), 0);
	_exit(EXIT_SUCCESS);
}

static void run_trial(void *unused)
{
	keep_stderr();
	before = census_take();
	trial.failures_left = FAILURES_EACH * (1 + sweep.aftershocks);
	if (sweep.verbs_call)
		hook_arm_verbs(sweep.verbs_call);
	else
		hook_arm(sweep.share, sweep.seed, sweep.aftershocks);
	sweep.run();
	end_trial();
}

/* Returns whether it passed. The sweep goes on, so that one run shows every faulty point. */
static bool try_next_point(void)
{
	const char *failure = rig_try(run_trial, NULL);
	const struct hook_fault *fault = hook_fault();

	if (!failure && !(fault->call && number_from("WEFT_TEST_LIST", 0)))
		return true;
	rig_check(fault->call || sweep.verbs_call, "with no fault: %s", failure);
	fprintf(stderr, "%s number %u at %#zx, by %s in \"%s\"%s: %s\n",
		fault->call ?: "verbs call", fault->nth, fault->offset,
		fault->by_service ? "weft's thread" : "the application", fault->step,
		trial.gives_up ? ", giving up" : "", failure ?: "passed");
	return !failure;
}

static void prepare(struct rig *rig)
{
	sweep.seed = test_seed();
	sweep.share = test_share();
	/* A device that fails is given up for good. */
	if (rig_on_verbs(rig->link))
		trial_allow_tcp();
	start_libfabric();
	hook_install();
	trial = (struct trial){ .link = rig->link,
				.single_copy = rig->single_copy,
				.remote = rig->remote,
				.struck = hook_has_struck,
				.end = end_trial };
	trial.refused = (bool *)rig->board;
	/* What libfabric and the C library make on first use and keep. */
	sweep.run();
	trial_close_all();
}

static void run_sweep(struct rig *rig, const char *name)
{
	unsigned int faulty = 0, quiet = 0;
	struct hook_totals totals;

	prepare(rig);
	while (quiet < QUIET_TRIALS) {
		*trial.refused = false;
		faulty += !try_next_point();
		quiet = hook_fault()->call ? 0 : quiet + 1;
		if (!*trial.refused)
			continue;
		hook_rewind();
		trial.gives_up = true;
		faulty += !try_next_point();
		trial.gives_up = false;
	}

	totals = hook_totals();
	printf("sweep of %s: failed %u of %u points, %u of them in weft's thread\n", name,
	       totals.failed, totals.failed + totals.passed_over, totals.by_service);
	fflush(stdout);
	rig_check(!faulty, "%u trials failed, as listed above; addr2line names each place", faulty);
	rig_true(totals.failed > 0);
}

static void sweep_link(struct rig *rig, unsigned int aftershocks)
{
	static const char *const hallmarks[] = {
		[RIG_SELF] = "pthread_create",
		[RIG_SHM] = "recvmsg",
		[RIG_TCP] = "sendmsg",
		[RIG_RC] = "mmap",
		[RIG_UD] = "mmap",
	};
	const char *link = getenv("WEFT_TEST_LINK") ?: "tcp";

	sweep = (struct sweep){ .run = trial_transfers, .aftershocks = aftershocks };
	run_sweep(rig, link);
	if (sweep.share > 1)
		return;
	rig_true(hook_has_failed(hallmarks[rig->link]));
	rig_true(rig->link == RIG_SELF || hook_totals().by_service > 0);
}

#define SWEEP ALONE, .timeout = 3600

RIG_TEST(sweep, of_the_link, SWEEP)
{
	sweep_link(rig, 0);
}

/* The way out of one failure needs memory too. */
RIG_TEST(burst_sweep, of_the_link, SWEEP)
{
	sweep_link(rig, 3);
}

RIG_TEST(object_sweep, of_every_kind, SWEEP)
{
	sweep = (struct sweep){ .run = trial_objects };
	run_sweep(rig, "the objects");
}

RIG_TEST(connection_sweep, of_the_link, SWEEP)
{
	sweep = (struct sweep){ .run = trial_connections };
	run_sweep(rig, "connections");
}

RIG_TEST(path_sweep, of_tcp, .cables = "ab ab", .ep.window_size = TRIAL_PATHS_WINDOW,
	 .timeout = 3600)
{
	rig_ep_close(&rig->ep);
	sweep = (struct sweep){ .run = trial_paths };
	run_sweep(rig, "further sockets");
}

RIG_TEST(verbs_sweep, of_the_link, SWEEP)
{
	unsigned int faulty = 0, failed = 0, done = 0, repeats = 0;
	const char *latest = NULL;
	uint64_t state;

	rig_check(rig_on_verbs(rig->link), "this sweep is for the verbs links");
	setenv("WEFT_LAB_THREAD_DOMAINS", "16", 1);
	sweep = (struct sweep){ .run = trial_transfers };
	prepare(rig);
	state = sweep.seed;
	do {
		unsigned int stride = repeats >= 2 ? REPEAT_STRIDE : 1;
		const char *call;

		sweep.verbs_call = done + stride + rig_random(&state) % (2 * sweep.share - 1);
		faulty += !try_next_point();
		call = hook_fault()->call;
		failed += call != NULL;
		repeats = call && latest && !strcmp(call, latest) ? repeats + 1 : 0;
		/* A stride that has left the run is taken again in single steps. */
		if (repeats || stride == 1 || sweep.share > 1) {
			done = sweep.verbs_call;
			latest = call;
		}
	} while (latest);
	printf("sweep of verbs calls: failed %u of about %u\n", failed, sweep.verbs_call);
	fflush(stdout);
	rig_check(!faulty, "%u trials failed, as listed above", faulty);
	rig_true(failed > 0);
}

RIG_TEST(hook, covers_every_import, ALONE)
{
	const char *unknown;

	rig_ep_open(&rig->ep, &rig->options.ep);
	unknown = hook_install();
	rig_check(!*unknown, "add these to fabtests/faults/calls.h:%s", unknown);
	rig_true(!hook_knows("mkstemp") && !hook_knows("memalign") && !hook_knows("strndup"));
}

static void *stay(void *unused)
{
	for (;;)
		pause();
	return NULL;
}

static void leak(void *kind)
{
	static void *volatile kept;

	before = census_take();
	free(rig_alloc(1));
	if (!strcmp(kind, "1 descriptors"))
		rig_true(dup(STDERR_FILENO) >= 0);
	if (!strcmp(kind, "0 descriptors, 0 threads, 65536 bytes mapped"))
		kept = mmap(NULL, 65536, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (!strcmp(kind, "0 descriptors, 0 threads, 0 bytes mapped"))
		kept = rig_alloc(1);
	census_expect(&before, 0);
	rig_true(!kept);
}

RIG_TEST(census, sees_each_kind_of_leak, ALONE)
{
	static char *const kinds[] = { "1 descriptors",
				       "0 descriptors, 0 threads, 65536 bytes mapped",
				       "0 descriptors, 0 threads, 0 bytes mapped" };
	pthread_t thread;

	before = census_take();
	rig_true(!rig_try(leak, ""));
	for (size_t i = 0; i < RIG_COUNT(kinds); i++) {
		const char *failure = rig_try(leak, kinds[i]);

		rig_check(failure && strstr(failure, kinds[i]), "it missed %s", kinds[i]);
	}
	rig_ok(pthread_create(&thread, NULL, stay, NULL));
	rig_equal(census_take().threads, before.threads + 1);
}

static void *end_at_once(void *unused)
{
	return NULL;
}

static void run_threads_together(size_t count)
{
	pthread_t threads[3];

	for (size_t i = 0; i < count; i++)
		rig_ok(pthread_create(&threads[i], NULL, end_at_once, NULL));
	while (count--)
		rig_ok(pthread_join(threads[count], NULL));
}

RIG_TEST(census, does_not_depend_on_how_many_threads_ran_at_once, ALONE)
{
	run_threads_together(1);
	before = census_take();
	run_threads_together(3);
	census_expect(&before, 0);
}
