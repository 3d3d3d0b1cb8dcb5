/* Every defined pair of operation and datatype, through every family and form of call. */
#pragma once

#include "rig.h"

#define PAIRS_DEFINED 342
#define PAIRS_WINDOW_SIZE (6 * MIB)

/* Both work on rig->remote, and compare with the reference. */
void pairs_try_small(struct rig *rig);
/* Arrays of 64 KiB. */
void pairs_try_large(struct rig *rig);
