/* fi_poll(3): poll sets. */
#pragma once

#include "api/core/compat.h"

int weft_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		       struct fid_poll **opened);
