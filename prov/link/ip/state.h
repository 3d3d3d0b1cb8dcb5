/*
 * The IP paths between a worker and its peers. A path is one of this host's interfaces and one of
 * the peer's addresses. The way to a peer's name is the kernel's choice, and is the usual one.
 *
 * Ownership: embedded in the connection manager.
 * Locking: the worker's lock.
 */
#pragma once

#include "link/core/core.h"
#include "link/listener/accept_queue.h"

_Static_assert(WEFT_NETIFS_MAX <= 12, "a channel has a bit for each");

struct weft_ip {
	struct weft_link_set *set;
	const struct weft_netifs *netifs; /* the listener's */
	unsigned int down;		  /* a bit for each of them */
	int events;			  /* the socket that tells of changes to that, or -1 */
	struct weft_watch watch;
	bool has_news; /* one has gone down, and the handshakes have yet to hear of it */

	struct weft_map hosts; /* by each of their addresses */
	struct weft_map hosts_by_number;
	uint32_t last_host;
	struct weft_list races;
	struct weft_map detours; /* by the channel's id */
	unsigned int detours_probing;
	uint64_t detours_due;
	struct weft_map plans; /* for subflows, likewise */
	unsigned int subflow_calls;
	uint64_t plans_due;
	struct weft_map rests; /* likewise, with one for each interface */
};

/* Places in the list of this host's interfaces, and in that of the peer's. */
struct weft_ip_path {
	uint8_t local, remote;
};
