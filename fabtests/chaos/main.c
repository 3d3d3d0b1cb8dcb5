/*
 * The supervisor, a child of the first process, which reports a failure wherever it happened. It has no
 * threads, which could leave a rank's allocator locked: those are in the director, a child of its own.
 */
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include "rig/rig.h"
#include "chaos.h"

#define LEAST_TIMEOUT 2
/* Far more than a burst holds. */
#define LETTERS_PER_TURN 32

static const char usage[] =
	"usage: chaos [--seed N] [--seconds N] [--timeout SECONDS] [--pace MS] [--rails]\n"
	"             [--verbose] LINK\n"
	"LINK is shm or tcp, or under rxe-vm rc or ud. shm has no rails.\n";

struct chaos chaos = { .seed = 1, .duration = 5000, .timeout = 4000, .pace = 10 };

static struct timespec epoch;
/* These two are in shared memory. */
static struct rig_report *reports; /* of each rank, and then the supervisor's or director's */
static struct process {
	_Atomic pid_t pid; /* 0 while it is down */
	atomic_bool wanted, stopped;
	_Atomic(enum order) ending;
} * processes;

uint32_t chaos_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint32_t)((now.tv_sec - epoch.tv_sec) * 1000 + now.tv_nsec / 1000000);
}

void chaos_sleep(uint32_t time)
{
	struct timespec left = { time / 1000, time % 1000 * 1000000L };

	while (nanosleep(&left, &left))
		;
}

void chaos_nap(void)
{
	chaos_sleep(MIN(chaos.pace, 100));
}

static void await_end(int rank)
{
	struct member *member = &ledger->member[rank];

	chaos_await(!processes[rank].pid, "rank %d does not end", rank);
	member->lives[member->life].ended = chaos_now();
}

void supervisor_end(int rank, enum order how)
{
	processes[rank].ending = how;
	ledger->member[rank].order = how;
	await_end(rank);
}

static void start_life(int rank, enum order order)
{
	struct member *member = &ledger->member[rank];

	rig_check(member->life + 1 < LIVES_MAX, "the ledger is out of lives");
	member->lives[member->life + 1].drained = chaos_now();
	member->life++;
	member->listening = false;
	member->order = order;
	processes[rank].ending = order;
	processes[rank].wanted = true;
	chaos_await(member->listening && !processes[rank].wanted, "rank %d does not start", rank);
}

void supervisor_restart(int rank)
{
	start_life(rank, ORDER_NONE);
}

void supervisor_visit(int rank)
{
	start_life(rank, ORDER_EXIT);
	await_end(rank);
}

void supervisor_stop(int rank)
{
	ledger->member[rank].order = ORDER_STOP;
	chaos_await(processes[rank].stopped, "rank %d does not stop", rank);
}

void supervisor_continue(int rank)
{
	processes[rank].stopped = false;
	rig_ok(kill(processes[rank].pid, SIGCONT));
	chaos_await(!ledger->member[rank].order, "rank %d does not go on", rank);
}

static pid_t start_child(struct rig_report *report)
{
	pid_t pid = fork();

	rig_true(pid >= 0);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		rig_own_report = report;
	}
	return pid;
}

static void tend(int rank)
{
	struct process *process = &processes[rank];
	int status;

	if (process->wanted) {
		pid_t pid = start_child(&reports[rank]);

		if (!pid)
			rank_live(rank);
		process->pid = pid;
		process->wanted = false;
	}
	if (!process->pid || waitpid(process->pid, &status, WNOHANG | WUNTRACED) <= 0)
		return;
	if (WIFSTOPPED(status)) {
		process->stopped = true;
		return;
	}
	rig_check(process->ending && !reports[rank].failing &&
			  status == (process->ending == ORDER_DIE ? W_EXITCODE(0, SIGKILL) : 0),
		  "rank %d ended with wait status %#x", rank, status);
	process->pid = 0;
}

static void direct(void)
{
	uint32_t end;

	for (int rank = 0; rank < RANKS; rank++)
		chaos_await(ledger->member[rank].listening, "rank %d does not start", rank);
	for (int rank = 0; rank < RANKS; rank++)
		ledger_mark_absence(rank, false);
	faults_inflict();

	ledger->quiet = true;
	for (int rank = 0; rank < RANKS; rank++)
		chaos_await(ledger->member[rank].idle, "rank %d does not come to rest", rank);
	if (chaos.rails)
		ledger_await_letters();
	/* peers_lost also counts a first call that an outage has cut short, and that is made again. */
	rig_check(!chaos.rails || !ledger_counter(COUNTER_PEERS_FAILED), "a peer has failed");
	end = chaos_now();
	for (struct member *member = ledger->member; member < ledger->member + RANKS; member++)
		chaos_await(member->lives[member->life].drained > end, "a rank does not poll");
	for (int rank = 0; rank < RANKS; rank++)
		supervisor_end(rank, ORDER_CLOSE);
}

static bool should_count(enum counter counter)
{
	if (counter == COUNTER_STRIPED)
		return chaos.rails && (chaos.is_rc || chaos.is_tcp);
	if (counter >= COUNTER_FAILOVERS)
		return chaos.rails;
	if (counter >= COUNTER_ATOMIC_NIC && counter <= COUNTER_LOANS)
		return chaos.is_rc && !rig_on_iwarp();
	if (counter == COUNTER_RECONNECTS)
		return !chaos.is_shm;
	return counter != COUNTER_RETRANSMITS && counter != COUNTER_PEERS_FAILED;
}

static void report(void)
{
	uint32_t longest = 0;

	for (int rank = 0; rank < RANKS; rank++)
		longest = MAX(longest, ledger->member[rank].longest);
	faults_report();
	printf("successes: %" PRIu64 " answered messages and %" PRIu64
	       " accesses, of which %" PRIu64 " had no excuse to fail\n",
	       ledger_tally(TALLY_MESSAGES), ledger_tally(TALLY_ACCESSES),
	       ledger_tally(TALLY_PROTECTED));
	printf("failures: %" PRIu64 " with a lost peer, %" PRIu64
	       " on a broken queue pair, %" PRIu64
	       " of sends that had completed; the longest operation took %u ms\n",
	       ledger_tally(TALLY_FAILED), ledger_tally(TALLY_IN_DOUBT), ledger_tally(TALLY_TOLD),
	       longest);
	for (enum counter counter = 0; counter < COUNTERS; counter++) {
		printf("%s %" PRIu64 "%s", ledger_counter_name(counter), ledger_counter(counter),
		       counter + 1 < COUNTERS ? ", " : "\n");
		rig_check(ledger_counter(counter) || !should_count(counter), "%s is 0",
			  ledger_counter_name(counter));
	}
}

/* Ranks inherit a started libfabric, which makes a restart quick. */
static void prepare_libfabric(void)
{
	char text[32];

	snprintf(text, sizeof(text), chaos.rails ? "self,shm,%s,tcp" : "self,%s", chaos.link);
	if (!chaos.rails || !chaos.is_rc)
		setenv("FI_WEFT_LINKS", text, 1);
	snprintf(text, sizeof(text), "%u", chaos.timeout / 1000);
	setenv("FI_WEFT_TIMEOUT", text, 1);
	setenv("FI_PROVIDER", RIG_PROVIDER, 1);
	setenv("FI_PROVIDER_PATH", RIG_PROVIDER_PATH, 0);
	start_libfabric();
}

/* Returns in the director too. */
static int supervise(void)
{
	uint64_t turns = (chaos.duration + (uint64_t)4 * chaos_patience()) / chaos.pace;
	pid_t director;
	int status;

	ledger_open(turns * RANKS * LETTERS_PER_TURN);
	network_open();
	prepare_libfabric();
	for (int rank = 0; rank < RANKS; rank++) {
		ledger_mark_absence(rank, true);
		processes[rank].wanted = true;
	}
	director = start_child(rig_own_report);
	if (!director) {
		direct();
		report();
		ledger_audit();
		return EXIT_SUCCESS;
	}
	for (; waitpid(director, &status, WNOHANG) != director; chaos_nap()) {
		for (int rank = 0; rank < RANKS; rank++)
			tend(rank);
	}
	if (!status)
		network_close();
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void *share(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static uint32_t number(const char *text, uint32_t least, uint32_t most)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (*text && !*end && value >= least && value <= most)
		return (uint32_t)value;
	fprintf(stderr, "chaos: \"%s\" is not a number from %u to %u\n", text, least, most);
	exit(2);
}

static bool parse(int argc, char **argv)
{
	static const struct option options[] = {
		{ "seed", required_argument, NULL, 's' },
		{ "seconds", required_argument, NULL, 'd' },
		{ "timeout", required_argument, NULL, 't' },
		{ "pace", required_argument, NULL, 'p' },
		{ "rails", no_argument, NULL, 'r' },
		{ "verbose", no_argument, NULL, 'v' },
		{ 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (option == 's')
			chaos.seed = number(optarg, 0, UINT32_MAX);
		else if (option == 'd')
			chaos.duration = 1000 * number(optarg, 0, 3600);
		else if (option == 't')
			chaos.timeout = 1000 * number(optarg, LEAST_TIMEOUT, 60);
		else if (option == 'p')
			chaos.pace = number(optarg, 1, 1000);
		else if (option == 'r')
			chaos.rails = true;
		else if (option == 'v')
			chaos.verbose = true;
		else
			return false;
	}
	if (optind + 1 != argc)
		return false;
	chaos.link = argv[optind];
	chaos.is_shm = !strcmp(chaos.link, "shm");
	chaos.is_tcp = !strcmp(chaos.link, "tcp");
	chaos.is_rc = !strcmp(chaos.link, "rc");
	chaos.in_vm = chaos.is_rc || !strcmp(chaos.link, "ud");
	return (chaos.is_shm && !chaos.rails) || chaos.is_tcp || chaos.in_vm;
}

int main(int argc, char **argv)
{
	pid_t supervisor;
	int status;

	if (!parse(argc, argv)) {
		fputs(usage, stderr);
		return 2;
	}
	reports = share((RANKS + 1) * sizeof(*reports));
	processes = share(RANKS * sizeof(*processes));
	if (reports == MAP_FAILED || processes == MAP_FAILED)
		return EXIT_FAILURE;
	setvbuf(stdout, NULL, _IOLBF, 0);
	clock_gettime(CLOCK_MONOTONIC, &epoch);
	rig_own_report = &reports[RANKS];
	supervisor = start_child(rig_own_report);
	if (!supervisor)
		exit(supervise());
	if (waitpid(supervisor, &status, 0) != supervisor)
		return EXIT_FAILURE;
	for (int i = 0; i <= RANKS; i++) {
		if (reports[i].failing && i < RANKS)
			printf("rank %d: ", i);
		if (reports[i].failing)
			puts(reports[i].failure);
	}
	printf("%s, seed %" PRIu64 ": %s after %u ms\n", chaos.link, chaos.seed,
	       status ? "FAILED" : "passed", chaos_now());
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
