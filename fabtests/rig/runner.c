/*
 * Makes Criterion's forks safe under a sanitizer, which does not take its allocator's locks around
 * one. A child that allocates would wait for ever on a lock that another thread held.
 *
 * Every Criterion program links this.
 */
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <criterion/hooks.h>
#include "runner.h"

/* A thread that runs for so long is polling, which allocates nothing. */
#define PATIENCE_SECONDS 5

static size_t count_running_threads(void)
{
	size_t running = 0;
	glob_t found;

	if (glob("/proc/self/task/*/stat", 0, NULL, &found))
		return 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "r");
		char line[128];

		if (!file)
			continue;
		running += fgets(line, sizeof(line), file) && !strstr(line, ") S ");
		fclose(file);
	}
	globfree(&found);
	return running;
}

void rig_await_lull(void)
{
	time_t deadline = time(NULL) + PATIENCE_SECONDS;

	while (count_running_threads() > 1 && time(NULL) < deadline)
		sched_yield();
}

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
/* These pass calls on by a jump: the sanitizer knows the loader's own blocks by their caller. */
#define STAND_IN __attribute__((no_sanitize("address", "thread", "undefined"), optimize("O2")))

void *__interceptor_malloc(size_t size);
void __interceptor_free(void *block);
int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
					      void (*on_free)(const volatile void *));

/*
 * The runner's threads are never at rest. Its children allocate a little before they execute a
 * test, and get that from the kernel.
 */
static bool before_exec;

STAND_IN void *malloc(size_t size)
{
	if (!before_exec)
		return __interceptor_malloc(size);
	return (void *)syscall(SYS_mmap, NULL, size + 1, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

STAND_IN void free(void *block)
{
	if (!before_exec)
		__interceptor_free(block);
}

/* Any other way into the allocator fails every test, rather than hang one in thousands. */
static void on_free(const volatile void *block)
{
	static const char text[] = "the runner's child has entered the sanitizer's allocator\n";

	if (before_exec)
		_exit(write(STDERR_FILENO, text, sizeof(text) - 1) < 0 ? 2 : 1);
}

static void on_malloc(const volatile void *block, size_t size)
{
	on_free(block);
}

static void in_runners_child(void)
{
	before_exec = true;
}

ReportHook(PRE_ALL)(struct criterion_test_set *tests)
{
	__sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
	pthread_atfork(NULL, NULL, in_runners_child);
}

static pid_t test_process;

/* A test and its ranks fork only while Criterion's thread and weft's have nothing to do. */
static void before_fork(void)
{
#ifdef __SANITIZE_THREAD__
	/* It forbids this in a signal handler, where some ranks fork. Others call rig_fork(). */
	if (getpid() != test_process)
		return;
#endif
	rig_await_lull();
}

__attribute__((constructor)) static void watch_forks(void)
{
	if (!getenv("BXFI_MAP"))
		return;
	test_process = getpid();
	pthread_atfork(before_fork, NULL, NULL);
}
#endif
