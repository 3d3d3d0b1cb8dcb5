/*
 * The names behind an address vector's indices. Processes can share one, which then holds no
 * pointer.
 *
 * Ownership: the address vector's.
 * Locking: its own leaf lock, so workers look names up under theirs. A shared one outlives a
 * holder that is killed. Behind one that is stopped, lookups go on, and changes give -FI_ETIMEDOUT.
 */
#pragma once

#include <rdma/fabric.h>
#include <weft/base/lock.h>
#include <weft/base/name.h>

#define WEFT_AV_TABLE_MAX (UINT32_C(1) << 31)
#define WEFT_AV_SHARED_MAX (UINT32_C(1) << 22)
/* An address vector holds one key under FI_AV_AUTH_KEY, and this is its handle. */
#define WEFT_AUTH_KEY_HANDLE 0

struct weft_av_table {
	/* Workers cache lookups by index until removals moves, and by name until changes does. */
	_Atomic uint64_t removals, changes;
	struct weft_lock lock;

	bool shared;
	uint64_t patience;	/* of a change, with a stopped process that has the shared lock */
	uintptr_t table;	/* the entries' address; if shared, their distance from here */
	uint32_t capacity;	/* 0 or a power of two */
	uint32_t used;		/* no index from here on was ever given out */
	uint32_t vacant;	/* the lowest free index below used */
	uint32_t odd_loopbacks; /* socket addresses in 127/8 other than 127.0.0.1 */
	/* Each entry's predecessor in its chain, once a name that is there many times has needed that. */
	bool has_back_links;
	uint32_t *back_links; /* unless it is shared */

	/* FI_AV_USER_ID, which a shared one lacks: an ID means something only to one process. */
	fi_addr_t *ids;		  /* by index; NULL until the first is given */
	_Atomic fi_addr_t key_id; /* what the error for an unknown sender has as its source */
};

void weft_av_table_init(struct weft_av_table *av);
void weft_av_table_fini(struct weft_av_table *av);

/* Takes the lowest free index, even for a name that is there already. -FI_ENOSPC at the limit. */
int weft_av_table_insert(struct weft_av_table *av, const struct weft_name *name, fi_addr_t *index);
/* The same with a user ID, unless that is NULL. No lookup sees the name without it. */
int weft_av_table_insert_with_id(struct weft_av_table *av, const struct weft_name *name,
				 const fi_addr_t *id, fi_addr_t *index);
/* These three give -FI_EINVAL where the index holds nothing. */
int weft_av_table_remove(struct weft_av_table *av, fi_addr_t index);
int weft_av_table_get(struct weft_av_table *av, fi_addr_t index, struct weft_name *name);
int weft_av_table_set_id(struct weft_av_table *av, fi_addr_t index, fi_addr_t id);
/* What completions report for an index that was given out: its user ID, or else itself. */
fi_addr_t weft_av_table_id(struct weft_av_table *av, fi_addr_t index);
/* In constant time: an index that holds the name, or FI_ADDR_NOTAVAIL. */
fi_addr_t weft_av_table_find(struct weft_av_table *av, const struct weft_name *name);
/* Or the first of these socket addresses that it holds. One of 127/8 stands for all of them. */
fi_addr_t weft_av_table_find_any(struct weft_av_table *av, const struct weft_name *addresses,
				 size_t count);

/* The bytes in use for names, their reverse index and user IDs. */
size_t weft_av_table_footprint(struct weft_av_table *av);

/* A shared AV table heads a sparse mapping of this size, and needs no fini. */
size_t weft_av_table_shared_size(void);
void weft_av_table_init_shared(struct weft_av_table *av);
/* In that mapping: for each index given out, itself, or FI_ADDR_NOTAVAIL once it is removed. */
fi_addr_t *weft_av_table_addresses(struct weft_av_table *av);
