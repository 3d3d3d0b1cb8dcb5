/*
 * Many processes fetch and add on one word of another, which only polls.
 *
 *   crowd PEERS
 *
 * Prints the nanoseconds per add, over all of them. Fails if an add is lost or a value fetched twice.
 */
#include "batches.h"

enum {
	DEPTH = 32
};

/* On the board. */
enum {
	STOP,
	ADDS,
	SUM_FETCHED
};

static uint64_t adds, sum_fetched;

static void add_some(void)
{
	for (int i = 0; i < DEPTH; i++)
		POST(fi_fetch_atomic(ep, local, 1, desc, &((uint64_t *)local)[8 + i], desc, peer[0],
				     board->rank[0].base, board->rank[0].key, FI_UINT64, FI_SUM,
				     NULL));
	complete(DEPTH);
	for (int i = 0; i < DEPTH; i++)
		sum_fetched += WORD(local, 8 + i);
	adds += DEPTH;
}

static void add_until_stopped(void)
{
	WORD(local, 0) = 1;
	add_some();
	barrier();
	while (!board->word[STOP])
		add_some();
	board->word[ADDS] += (long)adds;
	board->word[SUM_FETCHED] += (long)sum_fetched;
	barrier();
}

static void own_the_word(void)
{
	double start, seconds = seconds_wanted();
	uint64_t before, total;

	barrier();
	before = WORD(window, 0);
	for (start = now(); now() < start + seconds;)
		progress();
	board->word[STOP] = true;
	barrier();
	seconds = now() - start;
	total = (uint64_t)board->word[ADDS];
	EXPECT(WORD(window, 0) == total, "adds were lost");
	EXPECT((uint64_t)board->word[SUM_FETCHED] == total / 2 * (total - 1),
	       "wrong values fetched");
	EXPECT(total > before, "nobody added in that time");
	printf("%.1f\n", seconds * 1e9 / (double)(total - before));
}

static void rank(void)
{
	bench_open(bench_hints(FI_RMA | FI_ATOMIC));
	if (me == 0)
		own_the_word();
	else
		add_until_stopped();
	barrier();
	bench_close();
}

int main(int argc, char **argv)
{
	EXPECT(argc == 2, "usage: crowd PEERS");
	return bench_run((int)size_argument(argv[1], 1, MAX_RANKS - 1) + 1, 60, rank);
}
