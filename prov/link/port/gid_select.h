/* Which entries of a port's tables to use. Nothing here touches a device. */
#pragma once

#include <infiniband/verbs.h>
#include <weft/base/settings.h>

/* Of a RoCE GID, the worst first. */
enum weft_gid_scope {
	WEFT_GID_LINK_LOCAL,
	WEFT_GID_IPV6,
	WEFT_GID_IPV4,
	WEFT_GID_SCOPES,
};

enum weft_gid_scope weft_gid_scope(const union ibv_gid *gid);

struct weft_gid_hints {
	uint8_t port;
	int index;	  /* or WEFT_UNSET */
	uint32_t ifindex; /* preferred; 0 for none */
};

/* The table is as gid_table.h gives it. These two return NULL when nothing fits. */
const struct ibv_gid_entry *weft_gid_select(const struct ibv_gid_entry *table, size_t count,
					    const struct weft_gid_hints *hints);
/* After a change: the same GID at whatever index, or else the nearest in kind on the same interface. */
const struct ibv_gid_entry *weft_gid_find_again(const struct ibv_gid_entry *table, size_t count,
						const struct ibv_gid_entry *former);
/* For people: what a chosen entry is, and why it won. */
const char *weft_gid_kind(const struct ibv_gid_entry *entry);
const char *weft_gid_reason(const struct ibv_gid_entry *entry, const struct weft_gid_hints *hints);

/* The keys are in host order, and wanted may be WEFT_UNSET. Returns an index, or -1. */
int weft_pkey_select(const uint16_t *table, size_t count, int wanted);
