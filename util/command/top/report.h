/* What two scans show, as the object that weft(1) describes. */
#pragma once

#include "command/value.h"
#include "scan.h"

json_t *top_report(const struct scan *before, const struct scan *now);
