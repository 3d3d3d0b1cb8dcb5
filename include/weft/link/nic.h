/*
 * A verbs port as the upper layers see it: something that pins memory and does atomics on it.
 *
 * Ownership: one per port and process, shared by its domains and counted.
 * Locking: any thread may call these.
 */
#pragma once

#include <weft/link/discovery.h>
#include <weft/link/loopback.h>

/* What the host report tells of an open port. The texts that it points to are constants. */
struct weft_nic_info {
	const char *family;
	const char *quirks[8]; /* a sentence for each, and then NULL */
	bool ethernet, has_rc, thread_domains;
	unsigned int mtu, lid, pkey, gid_index;
	char gid[INET6_ADDRSTRLEN];
	const char *gid_kind, *gid_reason;
	bool claims_atomics;
	enum weft_nic_atomics atomics;
};

int weft_nic_get(const struct weft_resource *resource, const struct weft_settings *settings,
		 struct weft_nic **found);
void weft_nic_put(struct weft_nic *nic);
/* Tries the loopback and a thread domain for real. */
void weft_nic_query(struct weft_nic *nic, struct weft_nic_info *info);
