/*
 * What atomics cost as a loan is recalled and comes back: one load after another on the same words.
 *
 *   FI_PROVIDER=weft FI_WEFT_LINKS=self,rc RIG_DOMAINS=rxe0,rxe1 recall
 *
 * Prints microseconds for each load's first operation, and the median of its second half. With
 * FI_WEFT_ATOMICS=nic the loan is never recalled, and with cpu it is never made.
 */
#include "bench.h"

enum {
	PEER,
	OWNER,
	ELEMENTS = 1000,
	SAMPLES_MAX = 20000,
};

#define LOAD_SECONDS 0.6

static const struct load {
	const char *name;
	int rank;
	size_t count;
} loads[] = {
	{ "peer's single adds", PEER, 1 }, { "peer's sums of 1,000", PEER, ELEMENTS },
	{ "peer's single adds", PEER, 1 }, { "owner's single adds", OWNER, 1 },
	{ "peer's single adds", PEER, 1 },
};

static double time_sum(size_t count)
{
	double start = now();

	POST(fi_atomic(ep, local, count, desc, peer[OWNER], board->rank[OWNER].base,
		       board->rank[OWNER].key, FI_UINT64, FI_SUM, NULL));
	complete(1);
	return (now() - start) * 1e6;
}

static void run_load(const struct load *load)
{
	static double samples[SAMPLES_MAX];
	size_t taken = 1, half;

	/* A first contact can take longer than the whole load. */
	samples[0] = time_sum(load->count);
	for (double end = now() + LOAD_SECONDS; taken < 2 || (taken < SAMPLES_MAX && now() < end);)
		samples[taken++] = time_sum(load->count);
	board->word[0] += (long)taken;
	half = taken / 2;
	qsort(samples + half, taken - half, sizeof(*samples), ascending);
	printf("%-22s %10.1f %10.1f\n", load->name, samples[0], samples[half + half / 2]);
	fflush(stdout);
}

static void rank(void)
{
	pin(me);
	bench_open(bench_hints(FI_ATOMIC));
	for (size_t i = 0; i < ELEMENTS; i++)
		((uint64_t *)local)[i] = 1;
	for (size_t i = 0; i < sizeof(loads) / sizeof(*loads); i++) {
		if (me == loads[i].rank)
			run_load(&loads[i]);
		barrier();
	}
	EXPECT(me != OWNER || *(long *)window == board->word[0], "an update was lost");
	bench_close();
}

int main(void)
{
	printf("%-22s %10s %10s\n", "microseconds", "first", "settled");
	fflush(stdout);
	return bench_run(2, 60, rank);
}
