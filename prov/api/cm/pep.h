/* Passive endpoints. They belong to the fabric: a domain is needed only to accept. */
#pragma once

#include <weft/base/name.h>
#include "api/core/object.h"

int weft_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened,
		  void *context);
/* False unless the handle, which may be stale, is an open passive endpoint. */
bool weft_pep_name(const struct fid *handle, struct weft_name *name);
