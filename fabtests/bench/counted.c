/*
 * Posts and completes single operations under callgrind, and has it dump the cost of each.
 * The script "instructions" runs this and reads the dumps.
 */
#include <rdma/fi_ext_weft.h>
#include <valgrind/callgrind.h>
#include "bench.h"

enum {
	WARM_UPS = 8,
	SAMPLES = 35,
	SETTLING_POLLS = 5000,
	PAUSE_MAX = 1000000
};

#define REMOTE peer[1], board->rank[1].base, board->rank[1].key

static ssize_t post_write(void)
{
	return fi_write(ep, local, 8, desc, REMOTE, NULL);
}

static ssize_t post_fetch_add(void)
{
	return fi_fetch_atomic(ep, local, 1, desc, local + 64, desc, REMOTE, FI_UINT64, FI_SUM,
			       NULL);
}

static ssize_t post_send(void)
{
	return fi_tsend(ep, local, 8, desc, peer[1], 1, NULL);
}

static const struct operation {
	const char *name;
	ssize_t (*post)(void);
} operations[] = { { "write", post_write }, { "fadd", post_fetch_add }, { "send", post_send } };

/* False if one poll after the pause did not complete it. No empty poll is ever in a dump. */
static bool sample(const struct operation *operation, useconds_t pause)
{
	struct fi_cq_tagged_entry entry;
	ssize_t posted, polled;

	CALLGRIND_ZERO_STATS;
	CALLGRIND_TOGGLE_COLLECT;
	posted = operation->post();
	CALLGRIND_TOGGLE_COLLECT;
	if (posted == -FI_EAGAIN) {
		progress();
		return false;
	}
	CHECK(posted);
	usleep(pause);
	CALLGRIND_TOGGLE_COLLECT;
	polled = fi_cq_read(cq, &entry, 1);
	CALLGRIND_TOGGLE_COLLECT;
	if (polled == 1)
		CALLGRIND_DUMP_STATS_AT(operation->name);
	else
		complete(1);
	return polled == 1;
}

static void count(const struct operation *operation)
{
	useconds_t pause = 2000;

	for (int i = 0; i < WARM_UPS; i++) {
		POST(operation->post());
		complete(1);
	}
	/* A further rail is left out of polls only after a number of them. */
	for (int i = 0; getenv("RIG_STRIPED") && i < SETTLING_POLLS; i++)
		progress();
	for (int samples = 0; samples < SAMPLES;) {
		if (sample(operation, pause))
			samples++;
		else
			pause += pause / 2;
		EXPECT(pause < PAUSE_MAX, "one poll never completes a %s", operation->name);
	}
}

static void receive_until_told(void)
{
	while (!board->word[0]) {
		POST(fi_trecv(ep, local, 8, desc, FI_ADDR_UNSPEC, 1, 0, NULL));
		while (!completions && !board->word[0])
			progress();
		completions = 0;
	}
}

/* Leaves a further rail connected, and idle. */
static void stripe(void)
{
	struct fi_weft_domain_ops *ops;
	uint64_t pieces = 0;

	CHECK(fi_open_ops(&domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL));
	while (!pieces) {
		POST(fi_write(ep, local, 1 << 20, desc, REMOTE, NULL));
		complete(1);
		CHECK(ops->counter(domain, "pieces", &pieces));
	}
}

static void rank(void)
{
	bench_open(bench_hints(FI_TAGGED | FI_RMA | FI_ATOMIC));
	if (me == 0) {
		/* Connecting is quicker before the instrumentation is on. */
		POST(post_write());
		complete(1);
		if (getenv("RIG_STRIPED"))
			stripe();
		CALLGRIND_START_INSTRUMENTATION;
		for (size_t i = 0; i < sizeof(operations) / sizeof(*operations); i++)
			count(&operations[i]);
		CALLGRIND_STOP_INSTRUMENTATION;
		board->word[0] = 1;
	} else {
		receive_until_told();
	}
	barrier();
	bench_close();
}

int main(void)
{
	return bench_run(2, 300, rank);
}
