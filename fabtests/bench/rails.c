/*
 * Two hosts with two cables between them: how fast large transfers go when the cables and not the
 * CPU are the bound, and how long traffic pauses when the cable that it uses fails.
 */
#include <getopt.h>
#include <rdma/fi_ext_weft.h>
#include "rig/cables.h"
#include "rig/network.h"
#include "rig/shared.h"
#include "bench.h"

static const char usage[] =
	"usage: rails [--mbit N] [--kib N] [--depth N] [--seconds N] tcp|rc [speed|pause]\n"
	"rc runs under rxe-vm. A fast cable has --mbit (400 on tcp, 64 on rc), and a slow one a quarter.\n"
	"Transfers have --kib (1024), with --depth (4) under way, and a figure takes about --seconds (2).\n";

enum operation {
	SEND,
	WRITE,
	READ,
	OPERATIONS,
};

enum fault {
	OWN_PORT,
	FAR_PORT,
	SILENCE,
	FAULTS,
};

static struct {
	bool verbs;
	long mbit, kib, depth, seconds;
} options = { .kib = 1024, .depth = 4, .seconds = 2 };

/* In quarters of a fast cable. */
static const struct setup {
	const char *name, *layout;
	int quarters[2];
} setups[] = {
	{ "one rail", "a a", { 4, 0 } },
	{ "two equal rails", "ab ab", { 4, 4 } },
	{ "fast and slow", "ab ab", { 4, 1 } },
	{ "slow and fast", "ab ab", { 1, 4 } },
}, *setup;

static enum fault fault;
static struct {
	struct rig_report report;
	double figure[OPERATIONS];
} * shared;

static void open_on_host(void)
{
	struct fi_info *hints;

	cables_enter(me);
	hints = bench_hints(FI_TAGGED | FI_RMA);
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	bench_open(hints);
}

static void post(enum operation operation, size_t offset, size_t size)
{
	uint64_t there = board->rank[1].base + offset, key = board->rank[1].key;

	if (me)
		POST(fi_trecv(ep, window + offset, size, fi_mr_desc(window_mr), FI_ADDR_UNSPEC, 0,
			      0, NULL));
	else if (operation == SEND)
		POST(fi_tsend(ep, local + offset, size, desc, peer[1], 0, NULL));
	else if (operation == WRITE)
		POST(fi_write(ep, local + offset, size, desc, peer[1], there, key, NULL));
	else
		POST(fi_read(ep, local + offset, size, desc, peer[1], there, key, NULL));
}

/* Returns Mbit/s. */
static double stream(enum operation operation, double seconds)
{
	long size = options.kib << 10, quarters = setup->quarters[0] + setup->quarters[1];
	long count = options.depth +
		     (long)(seconds * (double)(options.mbit * quarters) * 1e6 / 32 / (double)size);
	double start;

	barrier();
	start = now();
	for (long i = 0; (!me || operation == SEND) && i < count + options.depth; i++) {
		if (i >= options.depth)
			complete(1);
		if (i < count)
			post(operation, i % options.depth * size, size);
	}
	barrier();
	return (double)(count * size) * 8e-6 / (now() - start);
}

static void measure_speed(void)
{
	size_t used = options.depth * options.kib << 10;
	char *expected = rig_alloc(used);

	/* Packets that leave a token bucket on two CPUs can swap, and Soft-RoCE then repeats whole reads. */
	if (options.verbs && !me)
		write_file("/sys/devices/virtual/workqueue/cpumask", "1");
	open_on_host();
	for (int port = 0; port < cables_ports(me); port++)
		cable_limit(me, port, options.mbit * setup->quarters[port] / 4);
	for (enum operation operation = 0; operation < OPERATIONS; operation++) {
		char *buffer = me ? window : local;
		bool is_source = me == (operation == READ);
		double speed;

		/* Further rails are connected, and their speeds learnt, only once they are needed. */
		stream(operation, (double)options.seconds / 2);
		rig_fill(expected, used, operation + 1);
		rig_fill(buffer, used, is_source ? operation + 1 : OPERATIONS + 1);
		speed = stream(operation, (double)options.seconds);
		EXPECT(!memcmp(buffer, expected, used), "wrong data");
		if (!me)
			shared->figure[operation] = speed;
	}
	free(expected);
	bench_close();
}

static uint64_t counter(const char *name)
{
	struct fi_weft_domain_ops *ops;
	uint64_t value;

	CHECK(fi_open_ops(&domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL));
	CHECK(ops->counter(domain, name, &value));
	return value;
}

static void exchange(void)
{
	post(READ, 0, WORD);
	complete(1);
}

static void fail_and_restore(void)
{
	int host = fault == FAR_PORT;
	double start;

	for (start = now(); now() < start + 0.5;)
		exchange();
	start = now();
	if (fault == SILENCE)
		cable_silence(host, 0, CABLE_BOTH);
	else
		cable_cut(host, 0);
	exchange();
	shared->figure[0] = now() - start;
	EXPECT(counter("failovers"), "the traffic was not on the first cable");

	cable_restore(host, 0);
	for (start = now(); !counter("rails_restored");)
		exchange();
	shared->figure[1] = now() - start;
}

static void measure_pause(void)
{
	open_on_host();
	/* No real cable brings an ARP reply before Linux has begun to wait for it. That costs a second. */
	if (options.verbs)
		cable_delay(me, 1);
	barrier();
	if (!me)
		fail_and_restore();
	barrier();
	bench_close();
}

static void run(const char *layout, void (*body)(void))
{
	const char *failure = cables_lay(layout, options.verbs);
	int status = -1;

	EXPECT(!failure, "%s", failure);
	fflush(stdout);
	/* bench_run() waits for all children, and the cables' keeper is one. */
	if (!fork())
		_exit(bench_run(2, 120 + 20 * options.seconds, body));
	wait(&status);
	cables_remove();
	EXPECT(!status, "the run failed. %s", shared->report.failure);
}

static void show_speeds(void)
{
	double alone[OPERATIONS] = { 0 };

	printf("| Mbit/s (times one rail; share of the sum) | cables | send | write | read |\n"
	       "|---|---|---|---|---|\n");
	for (setup = setups; setup < setups + RIG_COUNT(setups); setup++) {
		run(setup->layout, measure_speed);
		if (setup == setups)
			memcpy(alone, shared->figure, sizeof(alone));
		printf("| %s | %ld + %ld |", setup->name, options.mbit * setup->quarters[0] / 4,
		       options.mbit * setup->quarters[1] / 4);
		for (enum operation operation = 0; operation < OPERATIONS; operation++) {
			double gain = shared->figure[operation] / alone[operation];

			printf(" %.0f (%.2f; %.2f) |", shared->figure[operation], gain,
			       gain * 4 / (setup->quarters[0] + setup->quarters[1]));
		}
		putchar('\n');
	}
}

static void show_pauses(const char *layout, const char *refuge)
{
	static const char *const names[FAULTS] = { "its own port goes down",
						   "the peer's port goes down", "silence" };

	for (fault = 0; fault < FAULTS; fault++) {
		run(layout, measure_pause);
		printf("| %s | %s | %.3f | %.3f |\n", names[fault], refuge, shared->figure[0],
		       shared->figure[1]);
	}
}

static bool parse(int argc, char **argv)
{
	static const struct option names[] = { { "mbit", required_argument, NULL, 0 },
					       { "kib", required_argument, NULL, 1 },
					       { "depth", required_argument, NULL, 2 },
					       { "seconds", required_argument, NULL, 3 },
					       { 0 } };
	long *values[] = { &options.mbit, &options.kib, &options.depth, &options.seconds };

	for (int option; (option = getopt_long(argc, argv, "", names, NULL)) != -1;) {
		char *end;

		if (option == '?')
			return false;
		*values[option] = strtol(optarg, &end, 10);
		if (*end || *values[option] < 1 || *values[option] > 30000)
			return false;
	}
	if (optind == argc || argc - optind > 2)
		return false;
	options.verbs = !strcmp(argv[optind], "rc");
	options.mbit = options.mbit ?: options.verbs ? 64 : 400;
	EXPECT(options.depth * options.kib << 10 <= WINDOW_SIZE && options.mbit >= 4,
	       "at most 4 MiB can be under way, and a fast cable takes at least 4 Mbit/s");
	return options.verbs || !strcmp(argv[optind], "tcp");
}

int main(int argc, char **argv)
{
	const char *only = parse(argc, argv) ? argv[optind + 1] ?: "" : "?";
	bool speed = !*only || !strcmp(only, "speed"), pause = !*only || !strcmp(only, "pause");

	if (!speed && !pause) {
		fputs(usage, stderr);
		return 2;
	}
	setenv("FI_PROVIDER", "weft", 1);
	setenv("FI_PROVIDER_PATH", RIG_PROVIDER_PATH, 0);
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	EXPECT(shared != MAP_FAILED, "no memory");
	rig_own_report = &shared->report;
	if (speed)
		show_speeds();
	if (!pause)
		return 0;
	printf("%s| seconds | traffic moves to | pause | until it is back |\n|---|---|---|---|\n",
	       speed ? "\n" : "");
	show_pauses("ab ab", options.verbs ? "another rail" : "another interface");
	if (options.verbs)
		show_pauses("a0 a0", "`tcp`");
	return 0;
}
