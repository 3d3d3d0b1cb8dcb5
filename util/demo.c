/*
 * Several processes, the owner included, add to one counter through the public libfabric API.
 *
 *   demo [PROCESSES [UPDATES]]
 *
 * Most updates are single fetch-adds, which a NIC can do. Every eighth adds an array, which no NIC
 * can, so both kinds of path meet on the one word. Exits 1 unless the total is exact.
 */
#include <glob.h>
#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include "command/endpoint.h"
#include "command/output.h"

enum {
	OWNER = 0,
	MAX_UPDATES = 1000000000,
	IN_FLIGHT = 16,
	ARRAY_EVERY = 8,
};

static const struct path {
	const char *counter, *meaning;
} paths[] = {
	{ "atomic_nic", "done by the owner's NIC alone" },
	{ "atomic_message", "sent as active messages" },
	{ "atomic_direct", "the owner's own" },
	{ "atomic_loopback", "words that the owner passed through its NIC" },
	{ "peers_shm", "connection ends over shared memory" },
	{ "peers_rc", "connection ends over verbs" },
	{ "peers_tcp", "connection ends over TCP" },
};

/* What the processes tell each other outside the fabric. */
static struct board {
	char owner_name[FI_NAME_MAX], domain[FI_NAME_MAX];
	uint64_t key, total;
	atomic_long arrivals;
	double seconds;
	_Atomic uint64_t taken[ARRAY_SIZE(paths)];
} * board;

static long processes = 4, updates = 100000;

/* There may be more processes than cores. */
static void progress(struct endpoint *self)
{
	endpoint_poll(self);
	if (self->idle_polls)
		sched_yield();
}

static void barrier(struct endpoint *self)
{
	long goal = (atomic_fetch_add(&board->arrivals, 1) / processes + 1) * processes;

	while (board->arrivals < goal)
		progress(self);
}

static void update(struct endpoint *self, fi_addr_t owner)
{
	static const uint64_t operand[2] = { 1, 0 };
	uint64_t fetched[IN_FLIGHT][2];

	for (long i = 1; i <= updates; i++) {
		POST(self, fi_fetch_atomic(self->ep, operand, i % ARRAY_EVERY ? 1 : 2, NULL,
					   fetched[i % IN_FLIGHT], NULL, owner, 0, board->key,
					   FI_UINT64, FI_SUM, NULL));
		self->pending++;
		/* Updates may complete in any order, so a batch ends before its results are reused. */
		while (self->pending && (i % IN_FLIGHT == 0 || i == updates))
			progress(self);
	}
}

static json_t *run(const void *rank, enum role role)
{
	static uint64_t counter[2];
	struct fid_mr *mr = NULL;
	struct endpoint self;
	json_t *counters;
	fi_addr_t owner;
	double start;

	endpoint_open(&self, &(struct endpoint_attr){ .provider = "weft", .caps = FI_ATOMIC },
		      role);
	if (*(const long *)rank == OWNER) {
		MUST(fi_mr_reg(self.domain, counter, sizeof(counter),
			       FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL));
		MUST(fi_getname(&self.ep->fid, board->owner_name, &(size_t){ FI_NAME_MAX }));
		board->key = fi_mr_key(mr);
		snprintf(board->domain, sizeof(board->domain), "%s", self.info->domain_attr->name);
	}
	barrier(&self);
	if (fi_av_insert(self.av, board->owner_name, 1, &owner, 0, NULL) != 1)
		worker_fail(0, "the provider does not take the owner's address");

	start = seconds_now();
	update(&self, owner);
	barrier(&self);
	counters = endpoint_counters(&self);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		board->taken[i] += (uint64_t)get_number(counters, paths[i].counter);
	if (mr) {
		board->seconds = seconds_now() - start;
		board->total = counter[0];
		MUST(fi_close(&mr->fid));
	}
	endpoint_close(&self);
	return counters;
}

static bool have_verbs_device(void)
{
	glob_t found;

	if (glob("/sys/class/infiniband_verbs/uverbs*", 0, NULL, &found))
		return false;
	globfree(&found);
	return true;
}

static bool parse(const char *text, long most, long *value)
{
	char *end;

	*value = strtol(text, &end, 10);
	return !*end && *value >= 1 && *value <= most;
}

/* Returns whether the worker is done. A failure ends the demo, and the workers by their death signal. */
static bool hear_from(struct line *line)
{
	json_t *message = NULL;
	enum arrival arrival = line_await(line, 0.01, &message);
	bool done = get_object(message, "done");

	if (get_object(message, "failed"))
		give_up(STATUS_PROBLEM, "%s", get_text(get_object(message, "failed"), "error"));
	if (arrival != ARRIVED && arrival != NOTHING_YET)
		give_up(STATUS_PROBLEM, "a process of the demo has died");
	json_decref(message);
	return done;
}

static void run_all(void)
{
	struct line lines[WORKERS_MAX];
	int fd;

	for (long rank = 0; rank < processes; rank++) {
		worker_spawn(run, &rank, ALONE, &fd, STDERR_FILENO);
		line_open(&lines[rank], fd, 0);
	}
	for (long rank = 0, left = processes; left; rank = (rank + 1) % processes) {
		if (lines[rank].fd >= 0 && hear_from(&lines[rank])) {
			line_close(&lines[rank]);
			left--;
		}
	}
}

static bool report(void)
{
	uint64_t expected = (uint64_t)processes * updates;

	printf("%ld processes, the owner included, each added 1 to one counter %ld times on %s\n",
	       processes, updates, board->domain);
	printf("total  %" PRIu64 " of %" PRIu64 ": %s\n", board->total, expected,
	       board->total == expected ? "exact" : "WRONG");
	printf("rate   %.0f updates a second\n", (double)expected / board->seconds);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		printf("%-6s %-16s %9" PRIu64 "  %s\n", i ? "" : "paths", paths[i].counter,
		       board->taken[i], paths[i].meaning);
	return board->total == expected;
}

int main(int argc, char **argv)
{
	if (argc > 3 || (argc > 1 && !parse(argv[1], WORKERS_MAX, &processes)) ||
	    (argc > 2 && !parse(argv[2], MAX_UPDATES, &updates))) {
		fprintf(stderr, "usage: demo [PROCESSES (1 to %d) [UPDATES (1 to %d)]]\n",
			WORKERS_MAX, MAX_UPDATES);
		return 2;
	}
	/* All processes are on this host: they would pass a NIC by, and need no other network. */
	if (have_verbs_device())
		setenv("FI_WEFT_LINKS", "self,rc,tcp", 0);
	else
		setenv("FI_WEFT_IFACE", "lo", 0);

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (board == MAP_FAILED)
		give_up(STATUS_UNABLE, "out of memory");
	values_start();
	workers_start();
	run_all();
	return report() ? STATUS_FINE : STATUS_PROBLEM;
}
