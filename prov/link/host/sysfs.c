#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/base/limits.h>
#include "sysfs.h"

static long number_at(const char *text, size_t position)
{
	for (;;) {
		char *end;
		long number = strtol(text, &end, 0);

		if (end == text)
			return -1;
		if (!position--)
			return number;
		text = end;
	}
}

long weft_sysfs_number(size_t position, const char *path_format, ...)
{
	char path[PATH_MAX], line[4096];
	va_list arguments;
	long number = -1;
	FILE *file;

	va_start(arguments, path_format);
	vsnprintf(path, sizeof(path), path_format, arguments);
	va_end(arguments);

	file = weft_fopen(path);
	if (!file)
		return -1;
	if (fgets(line, sizeof(line), file))
		number = number_at(line, position);
	fclose(file);
	return number;
}
