/* The attributes that fi_getinfo answers with. */
#pragma once

#include <weft/base/settings.h>
#include "check.h"

/* Queues, counters, endpoints and contexts of a domain: only memory and descriptors limit them. */
#define WEFT_OBJECTS_MAX 65536
#define WEFT_REGIONS_MAX INT32_MAX
#define WEFT_KEY_SIZE sizeof(uint64_t)
#define WEFT_CQ_DATA_SIZE sizeof(uint64_t)

/*
 * Everything but the domain's name and the addresses, for hints that weft_info_check() has passed,
 * or NULL hints. Returns NULL when memory has run out.
 */
struct fi_info *weft_info_fill(const struct fi_info *hints, enum fi_ep_type type,
			       const struct weft_settings *settings);
