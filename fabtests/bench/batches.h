/* Timing an operation between two pinned ranks. RIG_SECONDS says for how long. */
#pragma once

#include "bench.h"

enum {
	MAX_BATCHES = 4096,
	LARGEST = 1 << 20,
	STREAM_DEPTH = 64,
	STREAM_BYTES = 4 << 20
};

#define WORD(memory, index) (((volatile uint64_t *)(memory))[index])

/* Returns how many operations it counts as. */
typedef int timed_operation(void);

static inline double seconds_wanted(void)
{
	const char *seconds = getenv("RIG_SECONDS");

	return seconds ? strtod(seconds, NULL) : 0.4;
}

static inline size_t size_argument(const char *text, size_t least, size_t most)
{
	char *end;
	size_t value = strtoul(text, &end, 10);

	EXPECT(!*end && value >= least && value <= most, "%s is not a number from %zu to %zu", text,
	       least, most);
	return value;
}

/* How many transfers of that size a stream has under way. */
static inline int stream_depth(size_t size)
{
	return size * STREAM_DEPTH > STREAM_BYTES ? (int)(STREAM_BYTES / size) : STREAM_DEPTH;
}

/* Rank 0 announces each batch's length in board->word[0]; 0 ends the run. */
static inline double lead_batches(timed_operation *operation, double seconds)
{
	static double samples[MAX_BATCHES];
	long length = 1;
	int batches = 0;

	for (double end = now() + seconds; batches < MAX_BATCHES && (batches < 5 || now() < end);) {
		long operations = 0;
		double took;

		board->word[0] = length;
		barrier();
		took = now();
		for (long i = 0; i < length; i++)
			operations += operation();
		took = now() - took;
		barrier();
		if (took < seconds / 200)
			length *= 2;
		else
			samples[batches++] = took * 1e9 / (double)operations;
	}
	board->word[0] = 0;
	barrier();
	qsort(samples, batches, sizeof(*samples), ascending);
	return samples[batches / 2];
}

static inline void follow_batches(timed_operation *operation)
{
	for (barrier(); board->word[0]; barrier()) {
		for (long i = board->word[0]; operation && i; i--)
			operation();
		barrier();
	}
}

/*
 * Both ranks call this. Rank 0 gets the nanoseconds per operation: the median over batches, so that
 * a noisy neighbour matters little. Rank 1 only polls, unless the operation is two-sided.
 */
static inline double time_batches(timed_operation *operation, bool two_sided)
{
	double nanoseconds = 0;

	if (me == 0)
		nanoseconds = lead_batches(operation, seconds_wanted());
	else
		follow_batches(two_sided ? operation : NULL);
	barrier();
	return nanoseconds;
}
