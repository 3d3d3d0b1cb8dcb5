#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/base/service.h>
#include "census.h"

/* A joined thread is listed until the kernel has finished with it. */
#define THREAD_NAPS 20000

/*
 * For the tests' processes, which Criterion executes. A thread's cache of blocks would count as in
 * use, and so would the stacks that are kept for as many threads as ever ran at once.
 */
__attribute__((constructor)) static void keep_no_caches(void)
{
	setenv("GLIBC_TUNABLES",
	       "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1:glibc.pthread.stack_cache_size=0",
	       1);
}

#ifdef __SANITIZE_ADDRESS__
/* The sanitizer maps private memory as it likes. */
static bool counts(const char *permissions, const char *line)
{
	return permissions[3] == 's';
}
#else
static bool counts(const char *permissions, const char *line)
{
	return !strstr(line, "[heap]") && !strstr(line, "[stack]");
}
#endif

/* Bytes, since neighbouring mappings merge. */
static size_t mapped_bytes(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[4352], *next;
	size_t total = 0;

	rig_check(maps, "cannot read the mappings");
	while (fgets(line, sizeof(line), maps)) {
		size_t start = strtoull(line, &next, 16), end = strtoull(next + 1, &next, 16);

		if (counts(next + 1, line))
			total += end - start;
	}
	fclose(maps);
	return total;
}

struct census census_take(void)
{
	struct census census = { count_descriptors(), count_threads(), 0, mapped_bytes() };

	census.heap = heap_used();
	return census;
}

struct census census_take_at_rest(const struct census *earlier)
{
	const size_t one_stack_more = earlier->mapped + WEFT_STACK_SIZE;

	for (int i = 0; i < THREAD_NAPS && mapped_bytes() >= one_stack_more; i++)
		usleep(500);
	return census_take();
}

void census_compare(const struct census *before, size_t heap_slack)
{
	struct census now;

	for (int i = 0; i < THREAD_NAPS && count_threads() > before->threads; i++)
		usleep(500);
	now = census_take();
	rig_check(now.descriptors == before->descriptors && now.threads <= before->threads &&
			  now.mapped == before->mapped && now.heap <= before->heap + heap_slack,
		  "left over: %zd descriptors, %zd threads, %zd bytes mapped, %zd of the heap",
		  now.descriptors - before->descriptors, now.threads - before->threads,
		  now.mapped - before->mapped, now.heap - before->heap);
}
