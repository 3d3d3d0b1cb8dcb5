/* weft serves only programs that ask for it, so that installing it changes no other job. */
#pragma once

#include <stdbool.h>
#include <rdma/fabric.h>

/* As the plugin loads, which is when libfabric reads FI_PROVIDER too. True if that names weft. */
bool weft_selection_init(void);
/* The provider's getinfo. */
int weft_select(uint32_t api_version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info);
