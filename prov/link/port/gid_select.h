/* Which entries of a port's tables to use. Nothing here touches a device. */
#pragma once

#include <infiniband/verbs.h>
#include <weft/base/settings.h>

struct weft_gid_hints {
	uint8_t port;
	int index;	  /* or WEFT_UNSET */
	uint32_t ifindex; /* decides between equals; 0 for none */
};

/* The table may hold all ports of the device. NULL when nothing fits. */
const struct ibv_gid_entry *weft_gid_select(const struct ibv_gid_entry *table, size_t count,
					    const struct weft_gid_hints *hints);
/* For people: what a chosen entry is, and why it won. */
const char *weft_gid_kind(const struct ibv_gid_entry *entry);
const char *weft_gid_reason(const struct ibv_gid_entry *entry, const struct weft_gid_hints *hints);

/* The keys are in host order, and wanted may be WEFT_UNSET. Returns an index, or -1. */
int weft_pkey_select(const uint16_t *table, size_t count, int wanted);
