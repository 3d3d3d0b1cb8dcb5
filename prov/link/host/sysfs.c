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

__attribute__((format(printf, 3, 0))) static bool
read_line(char *line, size_t size, const char *path_format, va_list arguments)
{
	char path[PATH_MAX];
	FILE *file;
	bool found;

	vsnprintf(path, sizeof(path), path_format, arguments);
	file = weft_fopen(path);
	if (!file)
		return false;
	found = fgets(line, (int)size, file);
	fclose(file);
	return found;
}

bool weft_sysfs_line(char *line, size_t size, const char *path_format, ...)
{
	va_list arguments;
	bool found;

	va_start(arguments, path_format);
	found = read_line(line, size, path_format, arguments);
	va_end(arguments);
	return found;
}

long weft_sysfs_number(size_t position, const char *path_format, ...)
{
	va_list arguments;
	char line[4096];
	bool found;

	va_start(arguments, path_format);
	found = read_line(line, sizeof(line), path_format, arguments);
	va_end(arguments);
	return found ? number_at(line, position) : -1;
}
