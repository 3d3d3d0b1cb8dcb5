#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include "shared.h"

static struct rig_report outside_a_rank;
struct rig_report *rig_own_report = &outside_a_rank;

void rig_fail_at(const char *file, int line, const char *format, ...)
{
	char *text = rig_own_report->failure;
	size_t size = sizeof(rig_own_report->failure);
	size_t used;
	va_list args;

	/* Of several threads that fail, the first reports and ends the process. */
	if (atomic_exchange(&rig_own_report->failing, true))
		for (;;)
			pause();

	snprintf(text, size, "%s:%d: ", file, line);
	used = strlen(text);
	va_start(args, format);
	vsnprintf(text + used, size - used, format, args);
	va_end(args);
	_exit(EXIT_FAILURE);
}

void rig_reach(const char *file, int line)
{
	atomic_store_explicit(&rig_own_report->file, file, memory_order_relaxed);
	atomic_store_explicit(&rig_own_report->line, line, memory_order_relaxed);
}

void rig_begin(const char *text)
{
	atomic_store_explicit(&rig_own_report->begun, text, memory_order_relaxed);
	atomic_store_explicit(&rig_own_report->alive, true, memory_order_relaxed);
}

void rig_describe(const struct rig_report *report, const char *fate, char *text, size_t size)
{
	char place[256] = "";

	if (report->file)
		snprintf(place, sizeof(place), ", after %s:%d", report->file, report->line);
	snprintf(text, size, "%s [%s] (last call or wait: %s%s)",
		 report->failure[0] ? report->failure : fate, report->note, report->begun ?: "none",
		 place);
}

void rig_note(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(rig_own_report->note, sizeof(rig_own_report->note), format, args);
	va_end(args);
}

void rig_equal_at(const char *file, int line, const char *text, int64_t actual, int64_t expected)
{
	bool is_error = actual < 0 && actual > -FI_ERRNO_MAX;

	if (actual != expected)
		rig_fail_at(file, line, "%s is %" PRId64 " (%s), not %" PRId64, text, actual,
			    is_error ? fi_strerror((int)-actual) : "a value", expected);
}

void rig_same_at(const char *file, int line, const void *actual, const void *expected, size_t size)
{
	const uint8_t *got = actual;
	const uint8_t *wanted = expected;
	size_t at = 0;

	if (!memcmp(actual, expected, size))
		return;
	while (at < size - 1 && got[at] == wanted[at])
		at++;
	rig_fail_at(file, line, "byte %zu of %zu is %#x, not %#x", at, size, got[at], wanted[at]);
}

const char *rig_try(void (*body)(void *arg), void *arg)
{
	static char text[RIG_DESCRIPTION_MAX];
	struct rig_report *report = mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE,
					 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	const char *fate = "an exit status";
	pid_t child;
	int status;

	rig_true(report != MAP_FAILED);
	child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		rig_own_report = report;
		alarm(rig_patience);
		body(arg);
		_exit(EXIT_SUCCESS);
	}
	/* The child has its own deadline. */
	rig_own_report->unwatched = true;
	rig_equal(waitpid(child, &status, 0), child);
	rig_begin("the end of a child");
	rig_own_report->unwatched = false;
	if (WIFSIGNALED(status))
		fate = WTERMSIG(status) == SIGALRM ? "it hung" : strsignal(WTERMSIG(status));
	rig_describe(report, fate, text, sizeof(text));
	munmap(report, sizeof(*report));
	return status ? text : NULL;
}

void *rig_alloc(size_t size)
{
	void *memory = calloc(1, size ? size : 1);

	rig_check(memory, "no memory for %zu bytes", size);
	return memory;
}

/* SplitMix64 */
uint64_t rig_random(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
	value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
	return value ^ (value >> 31);
}

void rig_fill(void *bytes, size_t size, uint64_t seed)
{
	uint8_t *next = bytes;
	uint64_t word;

	for (; size >= sizeof(word); size -= sizeof(word), next += sizeof(word)) {
		word = rig_random(&seed);
		memcpy(next, &word, sizeof(word));
	}
	word = rig_random(&seed);
	memcpy(next, &word, size);
}
