/* What a process holds, to be compared before and after. */
#pragma once

#include "rig.h"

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
