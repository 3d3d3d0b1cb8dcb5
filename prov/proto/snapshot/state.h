/* What snapshots keep in the structures of core/. */
#pragma once

#include <common/snapshot.h>
#include <rdma/fabric.h>
#include <weft/link/link_set.h>

/* See struct weft_snapshot_wait. The texts are constants. */
struct weft_waiting {
	const char *what, *why;
	uint64_t peer_id; /* or 0 */
	struct weft_name
		peer; /* zeros if there is none, or it is yet to be looked up by its index */
	fi_addr_t index;
	enum weft_link_kind link; /* or WEFT_LINK_KINDS */
	bool has_tag;
	uint64_t since, count, length, tag, ignore;
};

/* Those that have waited longest, in no order. */
struct weft_waits {
	size_t count;
	struct weft_waiting entries[WEFT_SNAPSHOT_WAITS];
};

/* What was last seen under a worker's lock. The memory domain's list_lock guards it. */
struct weft_sample {
	atomic_bool wanted; /* from the owner, who reads this without that lock */
	uint64_t taken;
	uint64_t held_since; /* when the lock was first found held after that; or 0 */
	uint64_t waits_due, close_seen_at;
	char endpoint[WEFT_NAME_TEXT_MAX];
	struct weft_traffic_table traffic;
	struct weft_waits waits;
};
