/* Reading numbers from the kernel's files in /sys and /proc. */
#pragma once

#include <stddef.h>

/* The number at a position, from 0, on the first line of a file; -1 if there is none. */
long weft_sysfs_number(size_t position, const char *path_format, ...)
	__attribute__((format(printf, 2, 3)));
