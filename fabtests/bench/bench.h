/* Forked ranks, each with one RDM endpoint and one registered window, through the public API alone.
 *
 * FI_PROVIDER picks the provider. RIG_DOMAINS="a,b" gives even ranks domain a and odd ranks domain b.
 * RIG_MAPPED=1 puts the window in a shared memfd mapping rather than in private memory.
 * RIG_THREAD_SAFE=1 and RIG_AUTO_PROGRESS=1 ask for those, and RIG_UNREGISTERED=1 passes no descriptors. */
#pragma once
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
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

enum {
	MAX_RANKS = 16,
	WINDOW_SIZE = 4 << 20
};

/* What ranks tell each other outside the fabric. */
static struct board {
	struct {
		char name[256];
		uint64_t base, key;
		pid_t pid;
	} rank[MAX_RANKS];
	_Alignas(64) atomic_int arrived;
	_Alignas(64) atomic_long word[4];
} * board;

static int me, ranks;
static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static struct fid_mr *window_mr, *local_mr;
static char *window, *local;
static void *desc;
static fi_addr_t peer[MAX_RANKS];
static long completions;

#define FAIL(...) (printf(__VA_ARGS__), putchar('\n'), fflush(stdout), _exit(1))
#define EXPECT(condition, ...) ((condition) ? (void)0 : (void)FAIL(__VA_ARGS__))
#define CHECK(call)                                                        \
	do {                                                               \
		long rc_ = (call);                                         \
		EXPECT(rc_ >= 0, "%s: %s", #call, fi_strerror((int)-rc_)); \
	} while (0)
#define POST(call)                                                                 \
	do {                                                                       \
		long posted_;                                                      \
		while ((posted_ = (call)) == -FI_EAGAIN)                           \
			progress();                                                \
		EXPECT(posted_ == 0, "%s: %s", #call, fi_strerror((int)-posted_)); \
	} while (0)

static inline double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static inline void pin(int number)
{
	cpu_set_t cpu;

	CPU_ZERO(&cpu);
	CPU_SET(number, &cpu);
	sched_setaffinity(0, sizeof(cpu), &cpu);
}

static inline void progress(void)
{
	struct fi_cq_tagged_entry entries[16];
	struct fi_cq_err_entry error = { 0 };
	ssize_t n = fi_cq_read(cq, entries, 16);

	if (n > 0) {
		completions += n;
	} else if (n != -FI_EAGAIN) {
		fi_cq_readerr(cq, &error, 0);
		FAIL("rank %d: completion error: %s", me,
		     fi_strerror(error.err ? error.err : (int)-n));
	} else if (ranks > 2) {
		sched_yield();
	}
}

static inline void complete(long count)
{
	while (completions < count)
		progress();
	completions -= count;
}

static inline void barrier(void)
{
	int goal = (atomic_fetch_add(&board->arrived, 1) / ranks + 1) * ranks;

	while (board->arrived < goal) {
		if (ep)
			progress();
		else
			sched_yield();
	}
}

static inline struct fi_info *bench_hints(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();
	const char *domains = getenv("RIG_DOMAINS");

	hints->caps = caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading =
		getenv("RIG_THREAD_SAFE") ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress =
		getenv("RIG_AUTO_PROGRESS") ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (getenv("RIG_UNREGISTERED"))
		hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
	if (domains) {
		const char *comma = strchr(domains, ',');
		const char *name = comma && me % 2 ? comma + 1 : domains;

		hints->domain_attr->name = strndup(name, strcspn(name, ","));
	}
	return hints;
}

static inline char *allocate(bool mapped)
{
	int fd = mapped ? memfd_create("window", 0) : -1;
	char *memory;

	EXPECT(!mapped || ftruncate(fd, WINDOW_SIZE) == 0, "no memfd for the window");
	memory = mmap(NULL, WINDOW_SIZE, PROT_READ | PROT_WRITE,
		      MAP_POPULATE | (mapped ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS), fd, 0);
	EXPECT(memory != MAP_FAILED, "no memory for the window");
	return memory;
}

/* Frees the hints. The source address may be NULL. */
static inline void open_domain(struct fi_info *hints, const char *source)
{
	CHECK(fi_getinfo(FI_VERSION(1, 17), source, source ? "0" : NULL, source ? FI_SOURCE : 0,
			 hints, &info));
	fi_freeinfo(hints);
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
}

static inline struct fid_cq *open_cq(enum fi_cq_format format, size_t size)
{
	struct fi_cq_attr attr = { .format = format, .size = size };
	struct fid_cq *opened;

	CHECK(fi_cq_open(domain, &attr, &opened, NULL));
	return opened;
}

/* Binds it to the queue, and to its address vector or, if it is a connected one, its event queue. */
static inline struct fid_ep *open_endpoint(struct fi_info *from, struct fid *av_or_eq,
					   struct fid_cq *queue, void *context)
{
	struct fid_ep *opened;

	CHECK(fi_endpoint(domain, from, &opened, context));
	CHECK(fi_ep_bind(opened, av_or_eq, 0));
	CHECK(fi_ep_bind(opened, &queue->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(opened));
	return opened;
}

static inline fi_addr_t insert(const char *name)
{
	fi_addr_t address;

	EXPECT(fi_av_insert(av, name, 1, &address, 0, NULL) == 1, "a name was refused");
	return address;
}

static inline void bench_open(struct fi_info *hints)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .count = MAX_RANKS };
	uint64_t access = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
	size_t length = sizeof(board->rank[me].name);
	struct fid_ep *endpoint;

	open_domain(hints, NULL);
	CHECK(fi_av_open(domain, &av_attr, &av, NULL));
	cq = open_cq(FI_CQ_FORMAT_TAGGED, 4096);
	endpoint = open_endpoint(info, &av->fid, cq, NULL);

	window = allocate(getenv("RIG_MAPPED"));
	local = allocate(false);
	CHECK(fi_mr_reg(domain, window, WINDOW_SIZE, access | FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			1, 0, &window_mr, NULL));
	if (!getenv("RIG_UNREGISTERED")) {
		CHECK(fi_mr_reg(domain, local, WINDOW_SIZE, access, 0, 2, 0, &local_mr, NULL));
		desc = fi_mr_desc(local_mr);
	}

	CHECK(fi_getname(&endpoint->fid, board->rank[me].name, &length));
	board->rank[me].base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)window : 0;
	board->rank[me].key = fi_mr_key(window_mr);
	board->rank[me].pid = getpid();
	barrier();
	for (int r = 0; r < ranks; r++)
		peer[r] = insert(board->rank[r].name);
	ep = endpoint;
	barrier();
}

static inline void bench_close(void)
{
	CHECK(fi_close(&ep->fid));
	ep = NULL;
	CHECK(fi_close(&window_mr->fid));
	if (local_mr)
		CHECK(fi_close(&local_mr->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&av->fid));
	CHECK(fi_close(&domain->fid));
	CHECK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	munmap(window, WINDOW_SIZE);
	munmap(local, WINDOW_SIZE);
}

/* Runs body in count processes. The first failure ends them all; a rank may end itself with SIGKILL. */
static inline int bench_run(int count, unsigned int seconds, void (*body)(void))
{
	int status;

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	ranks = count;
	for (me = 0; me < ranks; me++) {
		if (fork() == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			alarm(seconds);
			body();
			exit(0);
		}
	}
	while (wait(&status) > 0) {
		if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
			continue;
		if (WIFSIGNALED(status))
			puts(WTERMSIG(status) == SIGALRM ? "hung" : strsignal(WTERMSIG(status)));
		if (status)
			return 1;
	}
	return 0;
}

static inline int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}
