/*
 * The kinds of traffic. A round is some batches, each of `window` operations, which the leader posts
 * and then waits for. Each operation of a batch has its own slot of the buffers.
 */
#pragma once

#include "command/endpoint.h"

struct round {
	const struct workload *workload;
	size_t size, window;
	uint64_t batches;
	bool echo; /* a batch of messages is answered by one of the same size, not of one byte */
};

struct words {
	uint64_t operand, compare, result;
};

struct buffers {
	/* Both sides fill the source alike, and clear the sink, before each round. */
	char *source, *sink;
	size_t stride, span; /* of a slot, and of all */
	struct words *words; /* one for each slot */
	void *descriptor;
	uint64_t remote_source, remote_sink, key;
	struct fi_context2 *sends, *receives;
};

struct traffic {
	struct endpoint *endpoint;
	struct round round;
	struct buffers buffers;
};

struct workload {
	const char *name;
	const char *plural; /* as in "trying writes of 8 bytes" */
	uint64_t caps;
	const char *counters; /* the prefix of weft's counters for its paths */
	bool one_word;	      /* its size is always 8 */
	/* The leader's part, which is timed. */
	void (*run_batch)(struct traffic *traffic, uint64_t batch);
	/* The follower's, for messages: before it says that it is ready, and after. */
	void (*expect)(struct traffic *traffic);
	void (*answer)(struct traffic *traffic);
	/* By role: the checks after a round. */
	void (*verify[2])(const struct traffic *traffic);
};

enum workload_index {
	WORKLOAD_MSG,
	WORKLOAD_TAGGED,
	WORKLOAD_WRITE,
	WORKLOAD_READ,
	WORKLOAD_FETCH_ADD,
	WORKLOAD_COMPARE_SWAP,
	WORKLOAD_ADD,
	WORKLOADS,
};

extern const struct workload workloads[WORKLOADS];

/* In any case; NULL if there is none. */
const struct workload *workload_named(const char *name);
/* NULL, or why the provider cannot do it at that size. */
const char *workload_obstacle(const struct workload *workload, const struct endpoint *endpoint,
			      size_t size);
