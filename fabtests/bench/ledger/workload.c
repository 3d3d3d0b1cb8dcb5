/*
 * Runs the ledger's cases under the meter, checks their data, and prints the counts of each round.
 *
 *   workload RANKS OPERATION,SIZE,COUNT,FRESH...
 *
 * In a round, each rank but the first posts COUNT transfers and waits for them. Ranks take turns, and
 * each goes on until it has nothing to do. So the counts do not depend on the scheduler, and the target
 * is away while the others post.
 */
#include <semaphore.h>
#ifdef WITH_UCX
#include "ucx.h"
#else
#include "fabric.h"
#endif

enum {
	PAGE = 4096,
	LINE = 64,
	PATIENCE = 600, /* seconds */
};

static const char *const operation_names[] = { "send", "write",	    "delivered",
					       "read", "fetch-add", "compare-swap" };

struct series {
	const char *name;
	enum operation operation;
	size_t size, stride;
	int count;
	bool is_fresh;
	char *buffers;
	int round;
};

static struct {
	sem_t turn[MAX_RANKS];
	uint64_t counts[MAX_RANKS][METER_COUNTS];
} * shared;
static char **cases;

static void pass_turn(void)
{
	sem_post(&shared->turn[(me + 1) % ranks]);
	while (sem_wait(&shared->turn[me]))
		;
}

static uint64_t activity(void)
{
	return meter[METER_POLLED] + meter[METER_REQUESTS] + meter[METER_COPIED] +
	       meter[METER_REGISTRATIONS];
}

/* A poll that does nothing is waiting, and its instructions do not count. False if the turn ended. */
static bool step(void)
{
	uint64_t before = activity();

	if (library_progress() || activity() != before) {
		meter[METER_INSTRUCTIONS] += spent;
	} else if (!meter_reveal()) {
		pass_turn();
		return false;
	}
	return true;
}

/* A barrier in which every rank has at least one whole turn. */
static void meet(void)
{
	int goal = (atomic_fetch_add(&board->arrived, 1) / ranks + 1) * ranks;

	while (step() || board->arrived < goal)
		;
}

/* How many transfers this rank has a buffer for. */
static int slots(const struct series *series)
{
	return me ? series->count : series->count * (ranks - 1);
}

static struct transfer transfer_of(const struct series *series, int slot)
{
	size_t at = slot * series->stride;
	bool is_window = !me && series->operation != SEND;

	return (struct transfer){
		.operation = me ? series->operation : RECEIVE,
		.buffer = (void *)(is_window ? window + at % WINDOW_SIZE : series->buffers + at),
		.size = series->size,
		.offset = at % WINDOW_SIZE,
		.tag = me ?: 1 + slot / series->count,
	};
}

/* The first word of a transfer's data. Transfers that share their place in the window have the same. */
static uint64_t first_word(const struct series *series, int slot)
{
	uint64_t sender = me ?: 1 + slot / series->count;

	return (uint64_t)series->round << 48 | sender << 40 |
	       slot % series->count * series->stride % WINDOW_SIZE;
}

static bool is_source(const struct series *series)
{
	return series->operation < READ ? me : !me;
}

static void fill(const struct series *series, int slot)
{
	uint64_t *words = transfer_of(series, slot).buffer, first = first_word(series, slot);

	for (size_t i = 0; is_source(series) && i < series->size / sizeof(*words); i++)
		words[i] = first + i;
	if (me && series->operation >= FETCH_ADD) {
		words[1] = series->operation == FETCH_ADD ? 1 : first + 1;
		words[2] = first;
	}
}

static void check(const struct series *series, int slot)
{
	uint64_t *words = transfer_of(series, slot).buffer, first = first_word(series, slot);

	if (!me && series->operation >= FETCH_ADD)
		first++;
	else if (is_source(series))
		return;
	for (size_t i = 0; i < series->size / sizeof(*words); i++)
		EXPECT(words[i] == first + i, "%s: wrong data at rank %d", series->name, me);
}

static void post_all(const struct series *series)
{
	for (int slot = 0; slot < slots(series); slot++) {
		struct transfer transfer = transfer_of(series, slot);

		while (!library_post(&transfer))
			step();
		meter[METER_INSTRUCTIONS] += spent;
	}
}

/* A send ends at its receiver, and all else at the initiator. */
static void transfer_all(const struct series *series)
{
	long awaited = me || series->operation == SEND ? slots(series) : 0;

	if (!me && awaited)
		post_all(series);
	meet();
	if (me) {
		post_all(series);
		awaited += library_finish(series->operation);
		meter[METER_INSTRUCTIONS] += spent;
	}
	while (completions < awaited)
		step();
	completions -= awaited;
	if (series->operation == SEND ? !me : me)
		meter[METER_TRIPS] = meter_trips;
	meet();
	meet();
}

static void print_counts(const struct series *series)
{
	printf("counts %d %s", ranks, series->name);
	for (int rank = 0; rank < ranks; rank++) {
		for (int i = 0; i < METER_COUNTS; i++)
			printf("%c%lu", i ? ',' : ' ', shared->counts[rank][i]);
	}
	putchar('\n');
}

/* Always at a new address, since a cache may remember what became of an earlier buffer there. */
static char *map_buffers(size_t length)
{
	static uintptr_t next = 1UL << 45;
	char *buffers = mmap((void *)next, length, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	EXPECT(buffers != MAP_FAILED, "no memory for the buffers");
	next += 1UL << 26;
	return buffers;
}

/* Rounds with negative numbers warm up. */
static void run_round(struct series *series, int number)
{
	static int rounds;

	series->round = ++rounds;
	if (!series->buffers)
		series->buffers = map_buffers(slots(series) * series->stride);
	for (int slot = 0; slot < slots(series); slot++)
		fill(series, slot);
	meet();
	meter_reset();
	meet();
	transfer_all(series);
	for (int i = 0; i < METER_COUNTS; i++)
		shared->counts[me][i] = meter[i];
	for (int slot = 0; slot < slots(series); slot++)
		check(series, slot);
	meet();
	if (!me && (number >= -1 || series->round == 1))
		meter_devices(shared->counts);
	if (!me && number >= 0)
		print_counts(series);
}

static void run_case(const char *text)
{
	struct series series = { .name = text };
	char *rest = strchr(text, ',');
	int warm_ups, rounds;

	while (strncmp(text, operation_names[series.operation], rest - text))
		EXPECT(++series.operation < RECEIVE, "%s: no such operation", text);
	series.size = strtoul(rest + 1, &rest, 10);
	series.count = (int)strtol(rest + 1, &rest, 10);
	series.is_fresh = rest[1] == '1';
	/* Large buffers share no page, so that no registration covers two. */
	series.stride = series.size < LINE ? LINE : (series.size + PAGE - 1) / PAGE * PAGE;
	warm_ups = series.size < PAGE ? 8 : series.is_fresh ? 2 : 6;
	rounds = series.size < PAGE ? 5 : 3;

	for (int round = -warm_ups; round < rounds; round++) {
		run_round(&series, round);
		if (series.is_fresh || round == rounds - 1) {
			munmap(series.buffers, slots(&series) * series.stride);
			series.buffers = NULL;
		}
	}
}

static void rank(void)
{
	static char output[1 << 16];

	/* A page fault between two rounds would end weft's cached pins. */
	setvbuf(stdout, memset(output, 1, sizeof(output)), _IOFBF, sizeof(output));
	snprintf(output, sizeof(output), "%d %s %c%lu", me, "", ' ', (unsigned long)me);
	meter_side = me > 0;
	library_open();
	meter_hide_completions();
	while (sem_wait(&shared->turn[me]))
		;
	for (char **text = cases; *text; text++)
		run_case(*text);
	meet();
	fflush(stdout);
	/* Closing would need the others to poll. */
	sem_post(&shared->turn[(me + 1) % ranks]);
	_exit(0);
}

int main(int argc, char **argv)
{
	EXPECT(argc > 2, "see fabtests/bench/run --help");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	for (int i = 0; i < MAX_RANKS; i++)
		sem_init(&shared->turn[i], true, i == 0);
	cases = argv + 2;
	return bench_run((int)strtol(argv[1], NULL, 10), PATIENCE, rank);
}
