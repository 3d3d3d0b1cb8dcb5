/* A port's GIDs, as seen from this network namespace. */
#pragma once

#include <infiniband/verbs.h>

#define WEFT_MAC_SIZE 6

struct weft_gid_table {
	/*
	 * A RoCE entry of another namespace has 0 for its interface. An iWARP port has a RoCE v2
	 * entry for each address of its interfaces.
	 */
	struct ibv_gid_entry *entries;
	size_t count;
	struct ifaddrs *interfaces;
};

/* Free it after a failure too. */
int weft_gid_table_read(struct ibv_context *context, uint8_t port, struct weft_gid_table *table);
void weft_gid_table_free(struct weft_gid_table *table);
/* NULL unless that is an Ethernet interface of this namespace. */
const uint8_t *weft_gid_table_mac(const struct weft_gid_table *table, uint32_t ifindex);
