/*
 * The names behind an address vector's indices.
 *
 * Ownership: the address vector's.
 * Locking: its own leaf lock, so transports look names up under theirs.
 */
#pragma once

#include <rdma/fabric.h>
#include <weft/base/lock.h>
#include <weft/base/name.h>

struct weft_directory {
	/* Transports cache lookups by index until removals moves, and by name until changes does. */
	_Atomic uint64_t removals, changes;
	struct weft_lock lock;
};

/* -FI_EINVAL where the index holds nothing. */
int weft_directory_get(struct weft_directory *directory, fi_addr_t index, struct weft_name *name);
/* In constant time: an index that holds the name, or FI_ADDR_NOTAVAIL. */
fi_addr_t weft_directory_find(struct weft_directory *directory, const struct weft_name *name);
