/* A report of `weft top` as text. */
#pragma once

#include "command/value.h"

/* Returns its lines, with waits and domains left out so as not to pass that many. */
json_t *top_tables(const json_t *report, size_t lines_max);
