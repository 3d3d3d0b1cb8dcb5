#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "command.h"
#include "value.h"

static void *insist(void *memory)
{
	if (memory)
		return memory;
	fputs("weft: out of memory\n", stderr);
	_exit(STATUS_UNABLE);
}

void *allocate(size_t size)
{
	return insist(calloc(1, size));
}

void values_start(void)
{
	json_set_alloc_funcs(allocate, free);
}

char *format_list(const char *format, va_list arguments)
{
	char *text;

	return insist(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *format_text(const char *format, ...)
{
	return FORMAT_ARGUMENTS(format);
}

static json_t *spell_out(const char *text)
{
	char *spelt = allocate(strlen(text) * strlen("\\xff") + 1), *end = spelt;
	json_t *value;

	for (; *text; text++)
		end += sprintf(end, *text & 0x80 ? "\\x%02x" : "%c", (unsigned char)*text);
	value = json_string(spelt);
	free(spelt);
	return value;
}

json_t *text_value(const char *format, ...)
{
	char *text = FORMAT_ARGUMENTS(format);
	json_t *value = json_string(text) ?: spell_out(text);

	free(text);
	return value;
}

char *join_texts(const json_t *array)
{
	char *joined = NULL;

	for (size_t i = 0; i < json_array_size(array); i++) {
		char *longer = format_text("%s%s%s", joined ?: "", joined ? ", " : "",
					   json_string_value(json_array_get(array, i)) ?: "");

		free(joined);
		joined = longer;
	}
	return joined ?: format_text("none");
}

bool has_text(const json_t *array, const char *text)
{
	for (size_t i = 0; i < json_array_size(array); i++) {
		if (!strcmp(json_string_value(json_array_get(array, i)) ?: "", text))
			return true;
	}
	return false;
}

json_t *find_named(const json_t *array, const char *name)
{
	for (size_t i = 0; i < json_array_size(array); i++) {
		if (!strcmp(get_text(json_array_get(array, i), "name"), name))
			return json_array_get(array, i);
	}
	return NULL;
}
