/*
 * Times one operation between two pinned processes on any libfabric provider, and checks its result.
 *
 *   yardstick [TEST]     one of the twelve tests; with none, lists them
 *   yardstick send|write|read single|stream|both SIZE...
 *   yardstick sum float16|bfloat16|e4m3|e5m2     as sum_64k, with libfabric 2's narrow floats
 *
 * Prints nanoseconds per operation, a line for each size. A single message is half of a round trip,
 * and a single write is delivered. With "both", each rank streams to the other at once.
 */
#include "batches.h"

enum {
	/* Where in the local buffer data lands. It leaves from the start. */
	LANDING = 2 << 20,
	RECEIPT = LANDING - 64,
	DATA_TAG = 1,
	RECEIPT_TAG = 2,
	ADD_DEPTH = 32,
	DOUBLES = 8192,
	/* Every narrow float counts this far. */
	PEAK = 8
};

static enum pattern {
	SINGLE,
	STREAM,
	BOTH
} pattern;
static char *const *sizes;
static size_t size, last;
static int depth;
static uint64_t rounds; /* which is also what the last word of the data holds */

#define OTHER peer[!me]
#define AT(target, offset) \
	peer[target], board->rank[target].base + (offset), board->rank[target].key

/* Returns how many completions follow. */
static int post_send(size_t length, uint64_t tag)
{
	bool injects = length <= info->tx_attr->inject_size;

	POST(injects ? fi_tinject(ep, local, length, OTHER, tag) :
		       fi_tsend(ep, local, length, desc, OTHER, tag, NULL));
	return !injects;
}

static void post_receive(size_t offset, size_t length, uint64_t tag)
{
	POST(fi_trecv(ep, local + offset, length, desc, FI_ADDR_UNSPEC, tag, 0, NULL));
}

static int ping_pong(void)
{
	WORD(local, last) = ++rounds;
	post_receive(LANDING, size, DATA_TAG);
	if (me == 0) {
		complete(post_send(size, DATA_TAG) + 1);
	} else {
		complete(1);
		complete(post_send(size, DATA_TAG));
	}
	EXPECT(WORD(local + LANDING, last) == rounds, "wrong payload");
	return 2;
}

static int stream_messages(void)
{
	bool sends = pattern == BOTH || me == 0, receives = pattern == BOTH || me == 1;
	long awaited = 0;

	WORD(local, last) = ++rounds;
	for (int i = 0; receives && i < depth; i++, awaited++)
		post_receive(LANDING, size, DATA_TAG);
	for (int i = 0; sends && i < depth; i++)
		awaited += post_send(size, DATA_TAG);
	complete(awaited);
	EXPECT(!receives || WORD(local + LANDING, last) == rounds, "wrong payload");

	if (sends)
		post_receive(RECEIPT, 8, RECEIPT_TAG);
	complete(sends + (receives ? post_send(8, RECEIPT_TAG) : 0));
	return depth;
}

static int send_some(void)
{
	return pattern == SINGLE ? ping_pong() : stream_messages();
}

static int write_some(void)
{
	struct iovec iov = { local, size };
	struct fi_rma_iov remote = { board->rank[!me].base, size, board->rank[!me].key };
	struct fi_msg_rma msg = { &iov, &desc, 1, OTHER, &remote, 1, NULL, 0 };

	WORD(local, last) = ++rounds;
	for (int i = 1; i < depth; i++)
		POST(fi_write(ep, local, size, desc, OTHER, remote.addr, remote.key, NULL));
	POST(fi_writemsg(ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	complete(depth);
	return depth;
}

static int read_some(void)
{
	WORD(local + LANDING, last) = 0;
	for (int i = 0; i < depth; i++)
		POST(fi_read(ep, local + LANDING, size, desc, AT(!me, 0), NULL));
	complete(depth);
	EXPECT(WORD(local + LANDING, last) == size, "wrong data read");
	return depth;
}

static int fetch_add(int target, int count)
{
	uint64_t sum = 0, expected = 0;

	WORD(local, 0) = 1;
	for (int i = 0; i < count; i++)
		POST(fi_fetch_atomic(ep, local, 1, desc, local + 64 + 8 * i, desc, AT(target, 0),
				     FI_UINT64, FI_SUM, NULL));
	complete(count);
	for (int i = 0; i < count; i++) {
		sum += WORD(local, 8 + i);
		expected += rounds++;
	}
	EXPECT(sum == expected, "wrong values fetched");
	return count;
}

static int add_some(void)
{
	return fetch_add(1, pattern == SINGLE ? 1 : ADD_DEPTH);
}

static int add_to_self(void)
{
	return fetch_add(0, 1);
}

static int compare_swap(void)
{
	WORD(local, 0) = rounds + 1;
	WORD(local, 1) = rounds;
	POST(fi_compare_atomic(ep, local, 1, desc, local + 8, desc, local + 64, desc, AT(1, 0),
			       FI_UINT64, FI_CSWAP, NULL));
	complete(1);
	EXPECT(WORD(local, 8) == rounds++, "wrong value swapped out");
	return 1;
}

/* Sums 64 KiB of doubles into the window, in pieces as large as the provider takes. */
static int sum_doubles(void)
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
			       AT(1, 8 * i), FI_DOUBLE, FI_SUM, NULL));
	complete(posted);
	rounds++;
	return 1;
}

/* libfabric 1.17's headers have no names for these numbers. */
#define OP_DIFF 19
static const struct narrow {
	const char *name;
	int datatype, size, fraction_bits;
	uint16_t one;
} narrows[] = {
	{ "float16", 16, 2, 10, 0x3c00 },
	{ "bfloat16", 17, 2, 7, 0x3f80 },
	{ "e4m3", 18, 1, 3, 0x38 },
	{ "e5m2", 19, 1, 2, 0x3c },
}, *narrow;

/* Adds 1 up to the peak, and then subtracts it down to 0. */
static int sum_narrow(void)
{
	for (size_t at = 0; !rounds && at < size; at += narrow->size)
		memcpy(local + at, &narrow->one, narrow->size);
	POST(fi_atomic(ep, local, size / narrow->size, desc, AT(1, 0), narrow->datatype,
		       rounds / PEAK % 2 ? OP_DIFF : FI_SUM, NULL));
	complete(1);
	rounds++;
	return 1;
}

/* The bits of an element after so many rounds. */
static uint64_t narrow_after(uint64_t count)
{
	unsigned int value = count / PEAK % 2 ? PEAK - count % PEAK : count % PEAK;
	int exponent = 31 - __builtin_clz(value | 1), bits = narrow->fraction_bits;

	return value ? narrow->one + ((exponent - 1U) << bits) + (value << bits >> exponent) : 0;
}

static const struct test {
	const char *name;
	timed_operation *operation;
	enum pattern pattern;
	char *sizes[2];
} tests[] = {
	{ "tag_lat", send_some, SINGLE, { "8" } },
	{ "tag_rate", send_some, STREAM, { "8" } },
	{ "tag_1m", send_some, STREAM, { "1048576" } },
	{ "write_lat", write_some, SINGLE, { "8" } },
	{ "read_lat", read_some, SINGLE, { "8" } },
	{ "write_1m", write_some, SINGLE, { "1048576" } },
	{ "read_1m", read_some, SINGLE, { "1048576" } },
	{ "fadd_lat", add_some, SINGLE, { "8" } },
	{ "fadd_rate", add_some, STREAM, { "8" } },
	{ "cswap_lat", compare_swap, SINGLE, { "8" } },
	{ "fadd_self", add_to_self, SINGLE, { "8" } },
	{ "sum_64k", sum_doubles, SINGLE, { "65536" } },
};

static timed_operation *operation;

/* A sum may complete before it is applied, so that is waited for. The alarm reports a lost one. */
static void check_window(uint64_t expected)
{
	if (operation == sum_doubles) {
		while (((volatile double *)window)[last] != (double)expected)
			progress();
	} else if (operation == sum_narrow) {
		while (((volatile uint64_t *)window)[last] >> (64 - 8 * narrow->size) !=
		       narrow_after(expected))
			progress();
	} else if (operation == write_some || operation == add_some || operation == compare_swap) {
		EXPECT(WORD(window, last) == expected, "wrong data written");
	}
}

static double time_size(void)
{
	double nanoseconds;

	last = size / 8 - 1;
	depth = pattern == SINGLE ? 1 : stream_depth(size);
	WORD(window, last) = operation == read_some ? size : 0;
	nanoseconds = time_batches(operation, pattern == BOTH || operation == send_some);
	if (me == 0)
		board->word[1] = (long)rounds;
	barrier();
	if (pattern == BOTH || me == 1)
		check_window((uint64_t)board->word[1]);
	return nanoseconds;
}

static void rank(void)
{
	bool rma = operation == write_some || operation == read_some;

	pin(me);
	bench_open(
		bench_hints(operation == send_some ? FI_TAGGED : FI_RMA | (rma ? 0 : FI_ATOMIC)));
	for (; *sizes; sizes++) {
		double nanoseconds;

		size = size_argument(*sizes, 8, LARGEST);
		nanoseconds = time_size();
		if (me == 0)
			printf("%.1f\n", nanoseconds);
	}
	barrier();
	bench_close();
}

int main(int argc, char **argv)
{
	static const char usage[] =
		"usage: yardstick [TEST] | yardstick send|write|read single|stream|both SIZE..."
		" | yardstick sum float16|bfloat16|e4m3|e5m2";

	for (const struct test *test = tests; test < tests + sizeof(tests) / sizeof(*tests);
	     test++) {
		if (argc == 1) {
			puts(test->name);
		} else if (argc == 2 && !strcmp(argv[1], test->name)) {
			operation = test->operation;
			pattern = test->pattern;
			sizes = test->sizes;
			return bench_run(2, 30, rank);
		}
	}
	if (argc == 1)
		return 0;
	for (narrow = narrows; narrow < narrows + sizeof(narrows) / sizeof(*narrows); narrow++) {
		if (argc == 3 && !strcmp(argv[1], "sum") && !strcmp(argv[2], narrow->name)) {
			operation = sum_narrow;
			sizes = (char *[]){ "65536", NULL };
			return bench_run(2, 30, rank);
		}
	}
	EXPECT(argc > 3, usage);
	operation = !strcmp(argv[1], "send")  ? send_some :
		    !strcmp(argv[1], "write") ? write_some :
		    !strcmp(argv[1], "read")  ? read_some :
						NULL;
	pattern = !strcmp(argv[2], "single") ? SINGLE : !strcmp(argv[2], "both") ? BOTH : STREAM;
	EXPECT(operation && (pattern != STREAM || !strcmp(argv[2], "stream")), usage);
	sizes = argv + 3;
	return bench_run(2, 120, rank);
}
