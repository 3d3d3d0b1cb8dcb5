/* Times one operation between two pinned processes on any libfabric provider, and checks its result.
 *
 *   cc -O2 -D_GNU_SOURCE yardstick.c -lfabric -o yardstick
 *   FI_PROVIDER=shm ./yardstick fadd_lat
 *
 * Prints nanoseconds per operation: the median over batches, so that a noisy neighbour matters little. */
#include "batches.h"

enum {
	BIG = 1 << 20,
	DEPTH = 32,
	DOUBLES = 8192
};

static int target = 1;
static uint64_t issued;

#define AT(offset) peer[target], board->rank[target].base + (offset), board->rank[target].key

/* Each operation runs on rank 0 and returns how many it counts as; two-sided ones run on both ranks. */

static int tag_lat(void)
{
	uint64_t value = ++issued;

	POST(fi_trecv(ep, local, 8, desc, FI_ADDR_UNSPEC, 1, 0, NULL));
	if (me == 0)
		POST(fi_tinject(ep, &value, 8, peer[1], 1));
	complete(1);
	if (me == 1)
		POST(fi_tinject(ep, &value, 8, peer[0], 1));
	EXPECT(WORD(local, 0) == value, "wrong payload");
	return 2;
}

static int stream(size_t size, int depth)
{
	uint64_t value = ++issued;
	size_t last = size / 8 - 1;

	if (me == 0) {
		POST(fi_trecv(ep, local + BIG, 8, desc, FI_ADDR_UNSPEC, 2, 0, NULL));
		WORD(local, last) = value;
		for (int i = 0; i < depth; i++)
			POST(size == 8 ? fi_tinject(ep, local, 8, peer[1], 1) :
					 fi_tsend(ep, local, size, desc, peer[1], 1, NULL));
		complete(size == 8 ? 1 : depth + 1);
	} else {
		for (int i = 0; i < depth; i++)
			POST(fi_trecv(ep, local, size, desc, FI_ADDR_UNSPEC, 1, 0, NULL));
		complete(depth);
		EXPECT(WORD(local, last) == value, "wrong payload");
		POST(fi_tinject(ep, &value, 8, peer[0], 2));
	}
	return depth;
}

static int tag_rate(void)
{
	return stream(8, 2 * DEPTH);
}
static int tag_1m(void)
{
	return stream(BIG, 4);
}

static int deliver(size_t size)
{
	struct iovec iov = { local, size };
	struct fi_rma_iov remote = { board->rank[1].base + BIG - size, size, board->rank[1].key };
	struct fi_msg_rma msg = { &iov, &desc, 1, peer[1], &remote, 1, NULL, 0 };

	WORD(local, size / 8 - 1) = ++issued;
	POST(fi_writemsg(ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	complete(1);
	return 1;
}

static int write_lat(void)
{
	return deliver(8);
}
static int write_1m(void)
{
	return deliver(BIG);
}

static int fetch(size_t size)
{
	WORD(local, 0) = 0;
	POST(fi_read(ep, local, size, desc, AT(2 * BIG), NULL));
	complete(1);
	EXPECT(WORD(local, 0) == 42, "wrong data read");
	return 1;
}

static int read_lat(void)
{
	return fetch(8);
}
static int read_1m(void)
{
	return fetch(BIG);
}

static int add(int depth)
{
	uint64_t sum = 0, expected = 0;

	WORD(local, 0) = 1;
	for (int i = 0; i < depth; i++)
		POST(fi_fetch_atomic(ep, local, 1, desc, local + 64 + 8 * i, desc, AT(BIG - 8),
				     FI_UINT64, FI_SUM, NULL));
	complete(depth);
	for (int i = 0; i < depth; i++) {
		sum += WORD(local, 8 + i);
		expected += issued++;
	}
	EXPECT(sum == expected, "wrong values fetched");
	return depth;
}

static int fadd_lat(void)
{
	return add(1);
}
static int fadd_rate(void)
{
	return add(DEPTH);
}

static int fadd_self(void)
{
	target = 0;
	return add(1);
}

static int cswap_lat(void)
{
	WORD(local, 0) = issued + 1;
	WORD(local, 1) = issued;
	POST(fi_compare_atomic(ep, local, 1, desc, local + 8, desc, local + 64, desc, AT(BIG - 8),
			       FI_UINT64, FI_CSWAP, NULL));
	complete(1);
	EXPECT(WORD(local, 8) == issued++, "wrong value swapped out");
	return 1;
}

/* Sums 64 KiB of doubles into the window, in pieces as large as the provider takes. */
static int sum_64k(void)
{
	static size_t piece;
	long posted = 0;

	if (!piece) {
		CHECK(fi_atomicvalid(ep, FI_DOUBLE, FI_SUM, &piece));
		for (int i = 0; i < DOUBLES; i++)
			((double *)local)[i] = 1;
	}
	for (size_t i = 0; i < DOUBLES; i += piece, posted++)
		POST(fi_atomic(ep, local + 8 * i, piece < DOUBLES - i ? piece : DOUBLES - i, desc,
			       AT(8 * i), FI_DOUBLE, FI_SUM, NULL));
	complete(posted);
	issued++;
	return 1;
}

static const struct test {
	const char *name;
	int (*operation)(void);
	bool two_sided;
} * test, tests[] = {
	{ "tag_lat", tag_lat, true },
	{ "tag_rate", tag_rate, true },
	{ "tag_1m", tag_1m, true },
	{ "write_lat", write_lat, false },
	{ "read_lat", read_lat, false },
	{ "write_1m", write_1m, false },
	{ "read_1m", read_1m, false },
	{ "fadd_lat", fadd_lat, false },
	{ "fadd_rate", fadd_rate, false },
	{ "cswap_lat", cswap_lat, false },
	{ "fadd_self", fadd_self, false },
	{ "sum_64k", sum_64k, false },
	{ NULL, NULL, false },
};

/* What rank 0 wrote or added must all arrive; the alarm reports it when it does not. */
static void await_the_data(void)
{
	if (test->operation == sum_64k) {
		while (((volatile double *)window)[DOUBLES - 1] != (double)board->word[1])
			progress();
	} else if (!test->two_sided && test->operation != fadd_self) {
		while (WORD(window, BIG / 8 - 1) != (uint64_t)board->word[1])
			progress();
	}
}

static void rank(void)
{
	bool atomic = strstr(test->name, "add") || strstr(test->name, "swap") ||
		      strstr(test->name, "sum");
	double nanoseconds;

	pin(me);
	rig_open(rig_hints(test->two_sided ? FI_TAGGED : FI_RMA | (atomic ? FI_ATOMIC : 0)));
	WORD(window, 2 * BIG / 8) = 42;
	nanoseconds = time_batches(test->operation, test->two_sided);
	if (me == 0) {
		board->word[1] = (long)issued;
		board->word[2] = (long)(nanoseconds * 10);
	}
	barrier();
	if (me == 1)
		await_the_data();
	barrier();
	rig_close();
}

int main(int argc, char **argv)
{
	for (test = tests; test->name && (argc != 2 || strcmp(argv[1], test->name) != 0); test++)
		;
	if (!test->name) {
		for (test = tests; test->name; test++)
			puts(test->name);
		return argc != 1;
	}
	if (rig_run(2, 30, rank))
		return 1;
	printf("%.1f\n", (double)board->word[2] / 10);
	return 0;
}
