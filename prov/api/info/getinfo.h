/* fi_getinfo: an entry for each type of endpoint and each domain that suits the hints and addresses. */
#pragma once

#include <rdma/fabric.h>

int weft_getinfo(uint32_t api_version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info);
