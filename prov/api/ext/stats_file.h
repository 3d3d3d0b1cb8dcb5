/*
 * One domain's line in the file of FI_WEFT_STATS, which processes on many hosts may share. The line
 * is appended once, with room to grow, and then replaced where it stands.
 *
 * Locking: one thread of a process at a time, since the file's locks are the process's.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* No line is longer, with its padding and newline. */
#define WEFT_STATS_LINE_MAX 16384

/* Starts as zeros. */
struct weft_stats_line {
	char *text; /* a copy, or NULL; its owner frees it */
	size_t length;
	off_t offset;
	bool in_doubt; /* it was appended without the lock, so another host may have overwritten it */
};

/*
 * Both take text with no newline, and return 0 or an errno. The first pads it to that width or more, and
 * gives ESPIPE for a file in which it could not be replaced.
 */
int weft_stats_line_update(struct weft_stats_line *line, const char *path, const char *text,
			   size_t width);
int weft_stats_line_finish(struct weft_stats_line *line, const char *path, const char *text);
