/*
 * Records which cache lines the plugin touches on behalf of a thread. The plugin is compiled for
 * ThreadSanitizer and linked without it, so the compiler's hooks lead here. The C library's
 * allocator stays in place.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct trace;

/* For the calling thread. */
struct trace *trace_start(void);
void trace_stop(void);

size_t trace_written_lines(const struct trace *trace);
/* These describe the first offence, with offsets for addr2line, or return NULL. */
/* A line that the writer wrote, and the other read or wrote. */
const char *trace_find_shared(const struct trace *writer, const struct trace *other);
/* A write to an earlier heap block that is not made of whole lines, and so may get any neighbour. */
const char *trace_find_exposed(const struct trace *trace);
