/*
 * The names behind an address vector's indices. Processes can share one, which then holds no
 * pointer.
 *
 * Ownership: the address vector's.
 * Locking: its own leaf lock, so transports look names up under theirs. A shared one outlives a
 * holder that is killed. Behind one that is stopped, lookups go on, and changes give -FI_ETIMEDOUT.
 */
#pragma once

#include <rdma/fabric.h>
#include <weft/base/lock.h>
#include <weft/base/name.h>

#define WEFT_DIRECTORY_MAX (UINT32_C(1) << 31)
#define WEFT_SHARED_DIRECTORY_MAX (UINT32_C(1) << 22)

struct weft_directory {
	/* Transports cache lookups by index until removals moves, and by name until changes does. */
	_Atomic uint64_t removals, changes;
	struct weft_lock lock;

	bool shared;
	uint64_t patience; /* of a change, with a stopped process that has the shared lock */
	uintptr_t table;   /* the entries' address; if shared, their distance from here */
	uint32_t capacity; /* 0 or a power of two */
	uint32_t used;	   /* no index from here on was ever given out */
	uint32_t vacant;   /* the lowest free index below used */
};

void weft_directory_init(struct weft_directory *directory);
void weft_directory_fini(struct weft_directory *directory);

/* Takes the lowest free index, even for a name that is there already. -FI_ENOSPC at the limit. */
int weft_directory_insert(struct weft_directory *directory, const struct weft_name *name,
			  fi_addr_t *index);
/* These two give -FI_EINVAL where the index holds nothing. */
int weft_directory_remove(struct weft_directory *directory, fi_addr_t index);
int weft_directory_get(struct weft_directory *directory, fi_addr_t index, struct weft_name *name);
/* In constant time: an index that holds the name, or FI_ADDR_NOTAVAIL. */
fi_addr_t weft_directory_find(struct weft_directory *directory, const struct weft_name *name);
/* Or the first of these socket addresses that it holds. One of 127/8 stands for all of them. */
fi_addr_t weft_directory_find_any(struct weft_directory *directory,
				  const struct weft_name *addresses, size_t count);

/* The bytes in use for names and their reverse index. */
size_t weft_directory_footprint(struct weft_directory *directory);

/* A shared directory heads a sparse mapping of this size, and needs no fini. */
size_t weft_directory_shared_size(void);
void weft_directory_init_shared(struct weft_directory *directory);
/* In that mapping: for each index given out, itself, or FI_ADDR_NOTAVAIL once it is removed. */
fi_addr_t *weft_directory_addresses(struct weft_directory *directory);
