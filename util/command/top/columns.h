/* A table is an array of rows, of which the first has the headings. A row is an array of texts. */
#pragma once

#include "command/value.h"

PRINTF(2) void add_text(json_t *array, const char *format, ...);
/* The row is the table's. */
json_t *add_row(json_t *table);
/*
 * Frees the table, and returns its lines; none if it has only headings. Each column is as wide as it
 * needs to be, and has an 'l' or an 'r' in sides for the side that its texts keep to.
 */
json_t *table_lines(json_t *table, const char *sides);
