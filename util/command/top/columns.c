#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include "columns.h"

#define GAP 2

void add_text(json_t *array, const char *format, ...)
{
	char *text = FORMAT_ARGUMENTS(format);

	json_array_append_new(array, text_value("%s", text));
	free(text);
}

json_t *add_row(json_t *table)
{
	json_t *row = json_array();

	json_array_append_new(table, row);
	return row;
}

static void add_line(json_t *lines, const json_t *row, const char *sides, const size_t *widths,
		     size_t size)
{
	char *line = allocate(size);
	size_t length = 0, column;
	json_t *cell;

	json_array_foreach(row, column, cell)
		length += (size_t)snprintf(line + length, size - length,
					   sides[column] == 'l' ? "%-*s%*s" : "%*s%*s",
					   (int)widths[column], json_string_value(cell), GAP, "");
	while (length && line[length - 1] == ' ')
		length--;
	add_text(lines, "%.*s", (int)length, line);
	free(line);
}

json_t *table_lines(json_t *table, const char *sides)
{
	size_t *widths = allocate(strlen(sides) * sizeof(*widths)), size = 1, i, column;
	json_t *lines = json_array(), *row, *cell;

	json_array_foreach(table, i, row) {
		json_array_foreach(row, column, cell)
			widths[column] = MAX(widths[column], json_string_length(cell));
	}
	for (column = 0; sides[column]; column++)
		size += widths[column] + GAP;
	for (i = 0; json_array_size(table) > 1 && i < json_array_size(table); i++)
		add_line(lines, json_array_get(table, i), sides, widths, size);
	free(widths);
	json_decref(table);
	return lines;
}
