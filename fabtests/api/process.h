/* What a test can see of its own process. */
#pragma once

#include "rig/rig.h"

#define TEXT_MAX 65536
/* Options for one rank that starts with nothing open. */
#define ALONE .ranks = 1, .bare = true

size_t count_descriptors(void);
size_t count_threads(void);
/* Calls fi_getinfo(), and keeps what it printed on standard error as a string. */
int getinfo_printing(const struct fi_info *hints, char printed[TEXT_MAX]);
