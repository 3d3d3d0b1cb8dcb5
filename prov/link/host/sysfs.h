/* Reading the kernel's files in /sys and /proc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The number at a position, from 0, on the first line of a file; -1 if there is none. */
long weft_sysfs_number(size_t position, const char *path_format, ...)
	__attribute__((format(printf, 2, 3)));
/* The first line of a file, cut to fit. False if there is none. */
bool weft_sysfs_line(char *line, size_t size, const char *path_format, ...)
	__attribute__((format(printf, 3, 4)));
