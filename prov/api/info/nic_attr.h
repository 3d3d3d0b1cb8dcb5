/* The nic of an fi_info. */
#pragma once

#include <weft/link/discovery.h>

/* Gives the info that of the resource, or none if that is no verbs port. False for lack of memory. */
bool weft_info_set_nic(struct fi_info *info, const struct weft_resource *resource);
