/*
 * A verbs port as the upper layers see it: something that pins memory and does atomics on it.
 *
 * Ownership: one per port and process, shared by its domains and counted.
 * Locking: any thread may call these.
 */
#pragma once

#include <weft/base/list.h>
#include <weft/link/discovery.h>
#include <weft/link/loopback.h>

/* What the host report tells of an open port. The texts that it points to are constants. */
struct weft_nic_info {
	const char *family;
	const char *quirks[8]; /* a sentence for each, and then NULL */
	bool has_rc, has_ud, claims_windows, has_windows, thread_domains;
	unsigned int lid, pkey, gid_index, traffic_class, service_level;
	char gid[INET6_ADDRSTRLEN];
	const char *gid_kind, *gid_reason, *class_reason;
	bool claims_atomics;
	enum weft_nic_atomics atomics;
};

/*
 * Learns that the port has gone down or come back, or has moved: it works again under another GID, LID
 * or index, which no connection survives. The call comes on the service thread, and may take no lock.
 */
struct weft_nic_watch {
	void (*changed)(struct weft_nic_watch *watch, bool moved);
	struct weft_list node;
};

int weft_nic_get(const struct weft_resource *resource, const struct weft_settings *settings,
		 struct weft_nic **found);
void weft_nic_put(struct weft_nic *nic);
void weft_nic_watch(struct weft_nic *nic, struct weft_nic_watch *watch);
/* On return it is not being called, and will not be. */
void weft_nic_unwatch(struct weft_nic *nic, struct weft_nic_watch *watch);
/* Whether its port is not active, or has lost its address, or its device has failed. */
bool weft_nic_is_down(const struct weft_nic *nic);
bool weft_nic_has_failed(const struct weft_nic *nic);
bool weft_nic_has_ud(const struct weft_nic *nic);
/* Tries the loopback, a memory window and a thread domain for real. */
void weft_nic_query(struct weft_nic *nic, struct weft_nic_info *info);
