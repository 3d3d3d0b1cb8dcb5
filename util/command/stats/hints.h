/* Reading a job's counters for the slow paths that carried its load. */
#pragma once

#include "command/value.h"

/* An array of objects with "topic", "message" and "remedy". The totals are by counter. */
json_t *hints_for(const json_t *totals);
