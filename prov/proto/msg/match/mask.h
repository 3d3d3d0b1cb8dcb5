/*
 * What of a message a receive looks at. Programs use few masks, so matching keeps an index for each:
 * messages and receives that fit each other have the same key in it.
 */
#pragma once

#include <weft/base/map.h>

/* Receives with yet other masks are matched by a scan. */
#define WEFT_MASKS_MAX 16

struct weft_mask {
	uint64_t ignore;
	bool directed;
};

static inline bool weft_mask_equal(struct weft_mask one, struct weft_mask other)
{
	return one.ignore == other.ignore && one.directed == other.directed;
}

/* The seed is secret, so that no peer can choose tags whose keys collide. */
static inline uint64_t weft_mask_key(struct weft_mask mask, uint64_t seed, uint64_t source,
				     uint64_t tag)
{
	return weft_hash((tag & ~mask.ignore) ^ seed) + (mask.directed ? source : 0);
}

/* A receive's source of 0 is any. */
static inline bool weft_match_fits(uint64_t posted_source, uint64_t posted_tag, uint64_t ignore,
				   uint64_t source, uint64_t tag)
{
	return !((posted_tag ^ tag) & ~ignore) && (!posted_source || posted_source == source);
}
