/* Starts the ranks, watches them and turns their fate into the test's verdict. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include "shared.h"

#define DEFAULT_TIMEOUT 120
#define WATCH_INTERVAL_US 2000

struct run {
	struct rig rig; /* what every rank starts from */
	void (*body)(struct rig *rig);
	int body_ranks;
	char *windows;		  /* NULL unless they are shared */
	pid_t pid[RIG_MAX_RANKS]; /* 0 once reaped */
	int status[RIG_MAX_RANKS];
};

struct rig_shared *rig_shared;

static const struct {
	const char *name, *allowed, *peers_counter;
} links[] = {
	[RIG_SELF] = { "self", "self", "peers_self" },
	[RIG_SHM] = { "shm", "self,shm", "peers_shm" },
	[RIG_TCP] = { "tcp", "self,tcp", "peers_tcp" },
	[RIG_RC] = { "rc", "self,rc", "peers_rc" },
	[RIG_UD] = { "ud", "self,ud", "peers_ud" },
};

static bool is_ring_only(void)
{
	const char *name = getenv("WEFT_TEST_LINK");

	return name && !strcmp(name, "shm-ring");
}

enum rig_link rig_link(void)
{
	const char *name = getenv("WEFT_TEST_LINK");

	if (is_ring_only())
		return RIG_SHM;
	for (size_t link = 0; name && link < RIG_COUNT(links); link++)
		if (!strcmp(name, links[link].name))
			return link;
	cr_assert_null(name, "WEFT_TEST_LINK is \"%s\", not self, shm, shm-ring, tcp, rc or ud",
		       name);
	return RIG_TCP;
}

const char *rig_peers_counter(enum rig_link link)
{
	return links[link].peers_counter;
}

static bool have_verbs_device(void)
{
	glob_t found;

	if (glob("/sys/class/infiniband_verbs/uverbs*", 0, NULL, &found))
		return false;
	globfree(&found);
	return true;
}

static void set_environment(enum rig_link link)
{
	setenv("FI_WEFT_LINKS", links[link].allowed, 1);
	setenv("FI_PROVIDER", RIG_PROVIDER, 1);
	setenv("FI_PROVIDER_PATH", RIG_PROVIDER_PATH, 0);
	if (!rig_on_verbs(link) || !have_verbs_device())
		setenv("FI_WEFT_IFACE", "lo", 1);
}

/* Starting libfabric takes longer than most tests, so ranks inherit a started one if they can. */
static void start_libfabric(void)
{
	struct fi_param *params;
	int count;

	cr_assert_eq(fi_getparams(&params, &count), 0);
	fi_freeparams(params);
}

__attribute__((noreturn)) static void run_rank(struct run *run, int rank)
{
	struct rig *rig = &run->rig;
	struct rig_ep_options *ep_options = &rig->options.ep;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	rig_own_report = &rig_shared->slot[rank].report;
	rig_shared->slot[rank].pid = getpid();
	rig->rank = rank;
	if (rig_on_verbs(rig->link))
		ep_options->domain = rank % 2;
	/* Yama lets a process reach only its descendants. Where there is none, this fails. */
	if (rig->single_copy)
		prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
	else if (rig->link == RIG_SHM)
		rig_forbid_single_copy();
	if (run->windows)
		ep_options->window_memory = run->windows + rank * ep_options->window_size;
	if (rig->options.prepare)
		rig->options.prepare(rig);

	if (!rig->options.bare) {
		rig_ep_open(&rig->ep, ep_options);
		rig_connect(rig, &rig->ep);
	}
	if (rank < run->body_ranks)
		run->body(rig);
	rig_barrier(rig);
	rig_ep_close(&rig->ep);
	/* Not _exit(): libfabric unloads weft, and LeakSanitizer looks. */
	exit(EXIT_SUCCESS);
}

static time_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec;
}

/* Returns NULL once every rank has ended well, or else what went wrong first. */
static const char *watch(struct run *run)
{
	time_t deadline = now() + run->rig.options.timeout;
	int running = run->rig.ranks;

	while (running) {
		if (now() > deadline)
			return "the ranks hung";
		usleep(WATCH_INTERVAL_US);
		for (int rank = 0; rank < run->rig.ranks; rank++) {
			struct rig_slot *slot = &rig_shared->slot[rank];
			int *status = &run->status[rank];

			if (!run->pid[rank] ||
			    waitpid(run->pid[rank], status, WNOHANG | WUNTRACED) <= 0)
				continue;
			if (WIFSTOPPED(*status)) {
				slot->stops++;
				continue;
			}
			run->pid[rank] = 0;
			running--;
			if (*status != (slot->killed ? W_EXITCODE(0, SIGKILL) : 0))
				return "a rank failed";
		}
	}
	return NULL;
}

static void kill_ranks(const struct run *run)
{
	for (int rank = 0; rank < run->rig.ranks; rank++) {
		if (!run->pid[rank])
			continue;
		kill(run->pid[rank], SIGKILL);
		waitpid(run->pid[rank], NULL, 0);
	}
}

static void describe_rank(FILE *out, const struct run *run, int rank)
{
	const struct rig_report *report = &rig_shared->slot[rank].report;
	int status = run->status[rank];

	fprintf(out, "\nrank %d: ", rank);
	if (report->failure[0])
		fputs(report->failure, out);
	else if (run->pid[rank])
		fputs("was still running", out);
	else if (WIFSIGNALED(status))
		fputs(strsignal(WTERMSIG(status)), out);
	else
		fprintf(out, "exit status %d", WEXITSTATUS(status));
	if (report->note[0])
		fprintf(out, " [%s]", report->note);
	if (report->file)
		fprintf(out, " (reached %s:%d)", report->file, report->line);
}

static void fail_test(const struct run *run, const char *trouble)
{
	char text[RIG_MAX_RANKS * sizeof(struct rig_report)] = "";
	FILE *out = fmemopen(text, sizeof(text), "w");

	cr_assert_not_null(out, "%s", trouble);
	for (int rank = 0; rank < run->rig.ranks; rank++)
		describe_rank(out, run, rank);
	fclose(out);
	cr_assert_fail("on %s, %s%s", links[run->rig.link].name, trouble, text);
}

static void *map_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	cr_assert_neq(memory, MAP_FAILED);
	return memory;
}

static void plan(struct rig *rig, const struct rig_options *options)
{
	rig->options = *options;
	rig->link = rig_link();
	rig->single_copy = rig->link == RIG_SHM && !is_ring_only();
	rig->ranks = options->ranks;
	if (!rig->ranks)
		rig->ranks = rig->link == RIG_SELF ? 1 : 2;
	cr_assert_leq(rig->ranks, RIG_MAX_RANKS);
	if (rig->link == RIG_SELF && rig->ranks > 1)
		rig->link = RIG_TCP;
	if (!options->timeout)
		rig->options.timeout = DEFAULT_TIMEOUT;
	if (!options->ep.window_size)
		rig->options.ep.window_size = RIG_WINDOW_SIZE;
	rig->target = rig->ranks - 1;
	rig->remote = &rig->ep.peer[rig->target];
	rig->board = rig_shared->board;
}

static void run_ranks(const struct rig_options *options, void (*body)(struct rig *rig),
		      int body_ranks)
{
	struct run run = { .body = body, .body_ranks = body_ranks };
	const char *trouble = NULL;
	size_t windows_size;

	rig_shared = map_shared(sizeof(*rig_shared));
	plan(&run.rig, options);
	windows_size = run.rig.ranks * run.rig.options.ep.window_size;
	if (options->shared_window)
		run.windows = map_shared(windows_size);

	set_environment(run.rig.link);
	if (!options->bare && !options->prepare)
		start_libfabric();
	fflush(NULL);
	for (int rank = 0; rank < run.rig.ranks && !trouble; rank++) {
		pid_t pid = rig_fork();

		if (!pid)
			run_rank(&run, rank);
		if (pid < 0)
			trouble = "fork failed";
		else
			run.pid[rank] = pid;
	}
	if (!trouble)
		trouble = watch(&run);
	kill_ranks(&run);
	if (trouble)
		fail_test(&run, trouble);

	if (run.windows)
		munmap(run.windows, windows_size);
	munmap(rig_shared, sizeof(*rig_shared));
}

void rig_run(const struct rig_options *options, void (*body)(struct rig *rig))
{
	run_ranks(options, body, RIG_MAX_RANKS);
}

void rig_run_initiator(const struct rig_options *options, void (*body)(struct rig *rig))
{
	run_ranks(options, body, 1);
}
