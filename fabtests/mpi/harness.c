#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include "harness.h"

struct job job = { .running = "start" };

void fail(const char *file, int line, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "not ok %s: rank %d: %s:%d: %s\n", job.running, job.rank, file, line, text);
	counters_print();
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

void check_long(const char *file, int line, const char *name, long actual, long expected)
{
	if (actual != expected)
		fail(file, line, "%s is %ld, not %ld", name, actual, expected);
}

static long pattern(int seed, size_t index)
{
	return (long)(seed + 1) << 32 | (long)index;
}

void fill_words(long *words, size_t count, int seed)
{
	for (size_t i = 0; i < count; i++)
		words[i] = pattern(seed, i);
}

void check_pattern(const char *file, int line, const long *words, size_t count, int seed)
{
	for (size_t i = 0; i < count; i++)
		if (words[i] != pattern(seed, i))
			fail(file, line, "word %zu of %zu is %#lx, not %#lx", i, count, words[i],
			     pattern(seed, i));
}

long *new_words(size_t count)
{
	long *words = calloc(count, sizeof(*words));

	check(words, "no memory for %zu words", count);
	return words;
}

MPI_Info window_hints(void)
{
	MPI_Info hints;

	MPI_Info_create(&hints);
	MPI_Info_set(hints, "accumulate_ops", "same_op");
	return hints;
}

MPI_Win window_over(long *words, size_t count)
{
	MPI_Info hints = window_hints();
	MPI_Win win;

	MPI_Win_create(words, count * sizeof(long), sizeof(long), hints, MPI_COMM_WORLD, &win);
	MPI_Info_free(&hints);
	return win;
}

/* Not MPI_Win_allocate: on one host, Open MPI serves that memory without the provider. */
struct window window_create(size_t count)
{
	long *words = new_words(count);

	return (struct window){ window_over(words, count), words };
}

void window_free(struct window *window)
{
	MPI_Win_free(&window->win);
	free(window->words);
}

void window_settle(const struct window *window)
{
	MPI_Win_sync(window->win);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_sync(window->win);
}
