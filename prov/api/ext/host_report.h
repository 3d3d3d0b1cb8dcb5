/* The fabric's extension: what weft makes of this host and of the settings, as weft(1) gives it. */
#pragma once

#include "api/core/state.h"

int weft_host_report_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			      void *context);
