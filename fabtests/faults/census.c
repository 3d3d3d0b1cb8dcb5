#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/base/service.h>
#include "census.h"

/* A joined thread is listed until the kernel has finished with it. */
#define THREAD_NAPS 20000

static int kept_stderr = -1;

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
void __sanitizer_set_report_fd(void *fd);
size_t __sanitizer_get_current_allocated_bytes(void);

static size_t heap_in_use(void)
{
	return __sanitizer_get_current_allocated_bytes();
}

/* The sanitizer maps private memory as it likes. */
static bool counts(const char *permissions, const char *line)
{
	return permissions[3] == 's';
}
#else
static size_t heap_in_use(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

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

	census.heap = heap_in_use();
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

void keep_stderr(void)
{
#ifdef __SANITIZE_ADDRESS__
	__sanitizer_set_report_fd((void *)(intptr_t)dup(STDERR_FILENO));
#endif
	kept_stderr = memfd_create("stderr", 0);
	rig_equal(dup2(kept_stderr, STDERR_FILENO), STDERR_FILENO);
}

size_t times_said(const char *text)
{
	static char said[TEXT_MAX];
	ssize_t length = pread(kept_stderr, said, sizeof(said) - 1, 0);
	size_t times = 0;

	rig_true(length >= 0);
	said[length] = '\0';
	for (const char *at = said; (at = strstr(at, text)); at++)
		times++;
	return times;
}

bool in_full(void)
{
	return number_from("WEFT_TEST_FULL", 0);
}

unsigned int test_share(void)
{
	unsigned int share = in_full() ? 1 : number_from("WEFT_TEST_SHARE", 1);

	rig_check(share, "WEFT_TEST_SHARE is 0");
	return share;
}

unsigned int test_seed(void)
{
	return number_from("WEFT_TEST_SEED", 1);
}

unsigned int number_from(const char *variable, unsigned int otherwise)
{
	const char *text = getenv(variable);
	unsigned long number;
	char *end;

	if (!text)
		return otherwise;
	number = strtoul(text, &end, 10);
	rig_check(*text && !*end, "%s is \"%s\", not a number", variable, text);
	return number;
}
