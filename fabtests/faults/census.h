/* What a process holds, to be compared before and after. */
#pragma once

#include "rig/rig.h"

struct census {
	size_t descriptors, threads;
	size_t heap, mapped; /* bytes */
};

/* libfabric and the C library keep what they make on first use, so let weft run once before. */
struct census census_take(void);
/* The thread that made a killed peer's address handle keeps its stack until a timer joins it. */
struct census census_take_at_rest(const struct census *earlier);
/* Only the heap has slack, since a block may come with a few spare bytes. */
void census_compare(const struct census *before, size_t heap_slack);
#define census_expect(...) RIG_HERE(census_compare(__VA_ARGS__))

/* From now on standard error is kept, for times_said(). */
void keep_stderr(void);
size_t times_said(const char *text);

/* Whether WEFT_TEST_FULL asks for the long form of each test. */
bool in_full(void);
/* A long test runs one of its cases in so many, by WEFT_TEST_SHARE and WEFT_TEST_SEED. */
unsigned int test_share(void);
unsigned int test_seed(void);
/* A number from the environment. */
unsigned int number_from(const char *variable, unsigned int otherwise);
