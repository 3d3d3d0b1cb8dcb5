/* Starts the ranks, watches them and turns their fate into the test's verdict. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include "cm.h"
#include "group.h"
#include "shared.h"

#define DEFAULT_TIMEOUT 120
/* Criterion's thread may take a SIGCHLD, so the ranks are also looked at this often. */
#define WATCH_INTERVAL_NS 50000000

struct run {
	struct rig rig; /* what every rank starts from */
	void (*body)(struct rig *rig);
	int body_ranks;
	char *windows;		  /* NULL unless they are shared */
	pid_t pid[RIG_MAX_RANKS]; /* 0 once reaped */
	int status[RIG_MAX_RANKS];
	uint64_t seen_alive[RIG_MAX_RANKS];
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

bool rig_on_iwarp(void)
{
	return !access("/sys/class/infiniband/siw0", F_OK);
}

bool rig_lends(enum rig_link link)
{
	return link == RIG_RC && !rig_on_iwarp();
}

void rig_setenv(const char *settings)
{
	char name[64], value[128];

	for (int used; sscanf(settings, " %63[^=]=%127s%n", name, value, &used) == 2;
	     settings += used)
		setenv(name, value, 1);
}

bool rig_has_fast_path(void)
{
	return strcmp(getenv("WEFT_TEST_FAST_PATH") ?: "on", "off") != 0;
}

/* The link under test comes first, and the others are there to fall back on. */
static void lay_cables(const char *layout, enum rig_link link)
{
	const char *failure = cables_lay(layout, rig_on_verbs(link));

	cr_assert_null(failure, "%s", failure);
	unsetenv("FI_WEFT_IFACE");
	if (link == RIG_RC)
		unsetenv("FI_WEFT_LINKS");
	else if (link == RIG_UD)
		setenv("FI_WEFT_LINKS", "self,ud,tcp", 1);
}

static void set_environment(enum rig_link link)
{
	setenv("FI_WEFT_LINKS", links[link].allowed, 1);
	setenv("FI_PROVIDER", RIG_PROVIDER, 1);
	setenv("FI_PROVIDER_PATH", RIG_PROVIDER_PATH, 0);
	if (!rig_has_fast_path())
		setenv("FI_PROVIDER_PATH", RIG_NO_FAST_PATH, 1);
	if (!rig_on_verbs(link) || !have_verbs_device())
		setenv("FI_WEFT_IFACE", "lo", 1);
}

__attribute__((noreturn)) static void run_rank(struct run *run, int rank)
{
	struct rig *rig = &run->rig;
	struct rig_ep_options *ep_options = &rig->options.ep;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	rig_own_report = &rig_shared->slot[rank].report;
	rig_shared->slot[rank].pid = getpid();
	rig->rank = rank;
	if (rig->options.cables)
		cables_enter(rank % cables_hosts());
	else if (rig_on_verbs(rig->link))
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

	if (rig->options.senders) {
		group_open(rig);
	} else if (!rig->options.bare) {
		rig_ep_open(&rig->ep, ep_options);
		rig_connect(rig, &rig->ep);
	}
	if (rig->options.client_server)
		cm_set_up(rig);
	if (rank < run->body_ranks)
		run->body(rig);
	rig_barrier(rig);
	if (rig->options.client_server)
		cm_tear_down(rig);
	if (rig->options.senders)
		group_close();
	rig_ep_close(&rig->ep);
	/* Not _exit(): libfabric unloads weft, and LeakSanitizer looks. */
	exit(EXIT_SUCCESS);
}

/* Returns what has gone wrong with a rank that was running, or NULL. */
static const char *look_at(struct run *run, int rank)
{
	struct rig_slot *slot = &rig_shared->slot[rank];
	int *status = &run->status[rank];
	uint64_t now = rig_now();

	if (atomic_exchange(&slot->report.alive, false) || slot->report.unwatched ||
	    !run->seen_alive[rank])
		run->seen_alive[rank] = now;
	if (waitpid(run->pid[rank], status, WNOHANG | WUNTRACED) <= 0)
		return now > run->seen_alive[rank] + rig_patience * RIG_SECOND ?
			       "a rank is stuck in a call" :
			       NULL;
	if (WIFSTOPPED(*status)) {
		/* It is not stuck, and is watched again once it shows a sign of life. */
		slot->report.alive = false;
		run->seen_alive[rank] = INT64_MAX;
		slot->stops++;
		return NULL;
	}
	run->pid[rank] = 0;
	if (*status != (slot->killed ? W_EXITCODE(0, SIGKILL) : 0))
		return "a rank failed";
	slot->ended = true;
	return NULL;
}

/* Returns NULL once every rank has ended well, or else what went wrong first. */
static const char *watch(struct run *run)
{
	uint64_t deadline = rig_now() + run->rig.options.timeout * RIG_SECOND;
	const char *trouble = NULL;
	sigset_t child, before;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &child, &before);
	for (;;) {
		bool running = false;

		for (int rank = 0; rank < run->rig.ranks && !trouble; rank++) {
			trouble = run->pid[rank] ? look_at(run, rank) : NULL;
			running |= run->pid[rank] != 0;
		}
		if (!trouble && running && rig_now() > deadline)
			trouble = "the test has run out of time";
		if (trouble || !running)
			break;
		sigtimedwait(&child, NULL, &(struct timespec){ .tv_nsec = WATCH_INTERVAL_NS });
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return trouble;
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

static void fail_test(const struct run *run, const char *trouble)
{
	static char text[RIG_MAX_RANKS * (RIG_DESCRIPTION_MAX + 16)];
	char *end = text;

	for (int rank = 0; rank < run->rig.ranks; rank++) {
		int status = run->status[rank];
		char fate[64] = "was still running";

		if (!run->pid[rank] && WIFSIGNALED(status))
			snprintf(fate, sizeof(fate), "%s", strsignal(WTERMSIG(status)));
		else if (!run->pid[rank])
			snprintf(fate, sizeof(fate), "exit status %d", WEXITSTATUS(status));
		end += sprintf(end, "\nrank %d: ", rank);
		rig_describe(&rig_shared->slot[rank].report, fate, end, RIG_DESCRIPTION_MAX);
		end += strlen(end);
	}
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
	rig->single_copy = rig->link == RIG_SHM && !is_ring_only() && !options->cables;
	rig->ranks = options->ranks;
	if (!rig->ranks)
		rig->ranks = rig->link == RIG_SELF || options->senders ? 1 : 2;
	cr_assert_leq(rig->ranks, RIG_MAX_RANKS);
	if ((rig->link == RIG_SELF && rig->ranks > 1) || (rig->link == RIG_SHM && options->cables))
		rig->link = RIG_TCP;
	if (!options->timeout)
		rig->options.timeout = DEFAULT_TIMEOUT;
	rig_patience =
		MIN(number_from("WEFT_TEST_PATIENCE", RIG_PATIENCE), rig->options.timeout * 3U / 4);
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
	if (options->cables)
		lay_cables(options->cables, run.rig.link);
	rig_setenv(options->env ?: "");
	/* Starting libfabric takes longer than most tests, so ranks inherit a started one. */
	if (!options->bare && !options->prepare && !options->cables)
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
	if (options->cables)
		cables_remove();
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
