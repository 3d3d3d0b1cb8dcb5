/*
 * The socket addresses that stand for one endpoint, which listens on all of its host's. All zeroes is
 * an empty table.
 *
 * Locking: the caller's.
 */
#pragma once

#include <weft/base/map.h>
#include <weft/base/name.h>

/* Of one endpoint. */
#define WEFT_ALIASES_MAX 16

struct weft_aliases {
	struct weft_map by_id;
};

/* The name that an address stands for, which may be the address itself. Valid until a change. */
const struct weft_name *weft_aliases_resolve(const struct weft_aliases *aliases,
					     const struct weft_name *address);
/* From now on the addresses stand for that name. Without memory, some or all do not. */
void weft_aliases_add(struct weft_aliases *aliases, const struct weft_name *name,
		      const struct weft_name *addresses, size_t count);
/* Forgets the endpoint that the address stands for, if any. */
void weft_aliases_remove(struct weft_aliases *aliases, const struct weft_name *address);
void weft_aliases_clear(struct weft_aliases *aliases);
