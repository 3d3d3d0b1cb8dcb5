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
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_weft.h>

enum {
	OWNER = 0,
	KEY = 1,
	MAX_PROCESSES = 64,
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

#define PATHS (sizeof(paths) / sizeof(paths[0]))

/* What the processes tell each other outside the fabric. */
static struct board {
	char owner_name[FI_NAME_MAX];
	char domain[FI_NAME_MAX];
	atomic_long arrivals;
	double seconds;
	uint64_t total;
	_Atomic uint64_t taken[PATHS];
} * board;

struct process {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t owner;
	long completed;
};

static long processes = 4, updates = 100000;

#define CHECK(call) check(#call, call)

static void check(const char *what, ssize_t status)
{
	if (status >= 0)
		return;
	fprintf(stderr, "demo: %s: %s\n", what, fi_strerror((int)-status));
	exit(EXIT_FAILURE);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void progress(struct process *self)
{
	struct fi_cq_entry entries[IN_FLIGHT];
	struct fi_cq_err_entry error = { 0 };
	ssize_t count = fi_cq_read(self->cq, entries, IN_FLIGHT);

	if (count == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	if (count == -FI_EAVAIL && fi_cq_readerr(self->cq, &error, 0) == 1)
		count = -error.err;
	check("an update", count);
	self->completed += count;
}

static void barrier(struct process *self)
{
	long goal = (atomic_fetch_add(&board->arrivals, 1) / processes + 1) * processes;

	while (board->arrivals < goal)
		progress(self);
}

static void open_endpoint(struct process *self)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = fi_allocinfo();

	check("fi_allocinfo", hints ? 0 : -FI_ENOMEM);
	hints->caps = FI_ATOMIC;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	/* The pages under a region stay as they are, so a NIC or a neighbour may hold on to them. */
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	hints->fabric_attr->prov_name = strdup("weft");
	check("finding weft (is it in FI_PROVIDER_PATH?)",
	      fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &self->info));
	fi_freeinfo(hints);

	CHECK(fi_fabric(self->info->fabric_attr, &self->fabric, NULL));
	CHECK(fi_domain(self->fabric, self->info, &self->domain, NULL));
	CHECK(fi_av_open(self->domain, &av_attr, &self->av, NULL));
	CHECK(fi_cq_open(self->domain, &cq_attr, &self->cq, NULL));
	CHECK(fi_endpoint(self->domain, self->info, &self->ep, NULL));
	CHECK(fi_ep_bind(self->ep, &self->av->fid, 0));
	CHECK(fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(self->ep));
}

static void close_endpoint(struct process *self)
{
	CHECK(fi_close(&self->ep->fid));
	CHECK(fi_close(&self->cq->fid));
	CHECK(fi_close(&self->av->fid));
	CHECK(fi_close(&self->domain->fid));
	CHECK(fi_close(&self->fabric->fid));
	fi_freeinfo(self->info);
}

static void update(struct process *self)
{
	static const uint64_t operand[2] = { 1, 0 };
	uint64_t fetched[IN_FLIGHT][2];

	for (long i = 0; i < updates; i++) {
		size_t count = (i + 1) % ARRAY_EVERY ? 1 : 2;
		ssize_t status;

		while ((status = fi_fetch_atomic(self->ep, operand, count, NULL,
						 fetched[i % IN_FLIGHT], NULL, self->owner, 0, KEY,
						 FI_UINT64, FI_SUM, NULL)) == -FI_EAGAIN)
			progress(self);
		check("fi_fetch_atomic", status);
		/* Updates may complete in any order, so a batch ends before its results are reused. */
		if ((i + 1) % IN_FLIGHT == 0 || i + 1 == updates) {
			while (self->completed <= i)
				progress(self);
		}
	}
}

static void add_paths(const struct process *self)
{
	struct fi_weft_domain_ops *ops;
	uint64_t value;

	CHECK(fi_open_ops(&self->domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL));
	for (size_t i = 0; i < PATHS; i++) {
		CHECK(ops->counter(self->domain, paths[i].counter, &value));
		board->taken[i] += value;
	}
}

static void run(long rank)
{
	static uint64_t counter[2];
	size_t name_size = sizeof(board->owner_name);
	struct process self = { 0 };
	struct fid_mr *mr = NULL;
	double start;

	open_endpoint(&self);
	if (rank == OWNER) {
		CHECK(fi_mr_reg(self.domain, counter, sizeof(counter),
				FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
		CHECK(fi_getname(&self.ep->fid, board->owner_name, &name_size));
		snprintf(board->domain, sizeof(board->domain), "%s", self.info->domain_attr->name);
	}
	barrier(&self);
	if (fi_av_insert(self.av, board->owner_name, 1, &self.owner, 0, NULL) != 1)
		check("fi_av_insert", -FI_EADDRNOTAVAIL);

	start = now();
	update(&self);
	barrier(&self);
	add_paths(&self);
	if (mr) {
		board->seconds = now() - start;
		board->total = counter[0];
		CHECK(fi_close(&mr->fid));
	}
	close_endpoint(&self);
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

/* Returning early takes the other processes along, by their death signal. */
static bool run_all(void)
{
	int status;

	for (long rank = 0; rank < processes; rank++) {
		pid_t pid = fork();

		check("fork", pid < 0 ? -errno : 0);
		if (pid == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			run(rank);
			exit(EXIT_SUCCESS);
		}
	}
	while (wait(&status) > 0) {
		if (WIFSIGNALED(status))
			fprintf(stderr, "demo: a process died: %s\n", strsignal(WTERMSIG(status)));
		if (status)
			return false;
	}
	return true;
}

static bool report(void)
{
	uint64_t expected = (uint64_t)processes * updates;

	printf("%ld processes, the owner included, each added 1 to one counter %ld times on %s\n",
	       processes, updates, board->domain);
	printf("total  %" PRIu64 " of %" PRIu64 ": %s\n", board->total, expected,
	       board->total == expected ? "exact" : "WRONG");
	printf("rate   %.0f updates a second\n", (double)expected / board->seconds);
	for (size_t i = 0; i < PATHS; i++)
		printf("%-6s %-16s %9" PRIu64 "  %s\n", i ? "" : "paths", paths[i].counter,
		       board->taken[i], paths[i].meaning);
	return board->total == expected;
}

int main(int argc, char **argv)
{
	if (argc > 3 || (argc > 1 && !parse(argv[1], MAX_PROCESSES, &processes)) ||
	    (argc > 2 && !parse(argv[2], MAX_UPDATES, &updates))) {
		fprintf(stderr, "usage: demo [PROCESSES (1 to %d) [UPDATES (1 to %d)]]\n",
			MAX_PROCESSES, MAX_UPDATES);
		return 2;
	}
	/* All processes are on this host: they would pass a NIC by, and need no other network. */
	if (have_verbs_device())
		setenv("FI_WEFT_LINKS", "self,rc,tcp", 0);
	else
		setenv("FI_WEFT_IFACE", "lo", 0);

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check("mmap", board == MAP_FAILED ? -errno : 0);
	return run_all() && report() ? EXIT_SUCCESS : EXIT_FAILURE;
}
