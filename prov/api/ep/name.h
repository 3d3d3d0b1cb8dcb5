/* Where a connectionless endpoint listens, and its calls of fi_cm(3). */
#pragma once

#include "endpoint.h"

extern struct fi_ops_cm weft_rdm_cm_ops;

int weft_endpoint_listen(struct weft_endpoint *endpoint, const struct fi_info *info);
