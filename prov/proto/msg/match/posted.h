/*
 * The posted receives of one kind. A message takes the oldest that fits, in a time that grows only
 * with the number of masks in use.
 *
 * Locking: the receive queue's.
 */
#pragma once

#include "mask.h"

enum weft_posted_by {
	WEFT_BY_MATCH,
	WEFT_BY_CONTEXT,
	WEFT_BY_SOURCE,
	WEFT_POSTED_INDEXES,
};

/* A posted receive. A source of 0 is any. */
struct weft_posted {
	struct weft_list by_age;
	uint64_t age;
	uint64_t source, tag, ignore;
	void *context;
	/* These are set as it is indexed. */
	struct weft_list alike[WEFT_POSTED_INDEXES];
	unsigned int mask; /* its place among the matcher's, or WEFT_MASKS_MAX */
};

struct weft_matcher {
	struct weft_list posted;
	uint64_t next_age;
	uint64_t indexed_age; /* the latest of the indexes' ages */
	uint64_t seed;
	struct weft_posted_index {
		struct weft_map rings;
		uint64_t age; /* receives from this age on are not in it yet */
	} indexes[WEFT_POSTED_INDEXES];
	/* A bit for each that has receives, and one for those that found no place. */
	uint32_t masks_used;
	uint32_t mask_users[WEFT_MASKS_MAX + 1];
	struct weft_mask masks[WEFT_MASKS_MAX];
};

void weft_matcher_init(struct weft_matcher *matcher, uint64_t seed);
/*
 * Frees the indexes, which are made again when needed. So the sources of its receives may be changed
 * next. The receives stay the caller's.
 */
void weft_matcher_unindex(struct weft_matcher *matcher);
/* The oldest with that context, or NULL. */
struct weft_posted *weft_posted_with_context(struct weft_matcher *matcher, const void *context);
/* The oldest that is directed at that source; or the next after one of those, if that is not NULL. */
struct weft_posted *weft_posted_with_source(struct weft_matcher *matcher, uint64_t source,
					    struct weft_posted *after);

/* The slow halves of the calls below. */
struct weft_posted *weft_posted_search(struct weft_matcher *matcher, uint64_t source, uint64_t tag);
void weft_posted_unindex(struct weft_matcher *matcher, struct weft_posted *posted);

static inline bool weft_posted_fits(const struct weft_posted *posted, uint64_t source, uint64_t tag)
{
	return weft_match_fits(posted->source, posted->tag, posted->ignore, source, tag);
}

/* Most messages fit the oldest receive, so receives are indexed only once one does not. */
static inline void weft_posted_add(struct weft_matcher *matcher, struct weft_posted *posted)
{
	posted->age = matcher->next_age++;
	weft_list_add_tail(&matcher->posted, &posted->by_age);
}

static inline struct weft_posted *weft_posted_find(struct weft_matcher *matcher, uint64_t source,
						   uint64_t tag)
{
	struct weft_posted *oldest = weft_list_first(&matcher->posted, struct weft_posted, by_age);

	if (!oldest || likely(weft_posted_fits(oldest, source, tag)))
		return oldest;
	return weft_posted_search(matcher, source, tag);
}

static inline void weft_posted_remove(struct weft_matcher *matcher, struct weft_posted *posted)
{
	weft_list_unlink(&posted->by_age);
	if (unlikely(posted->age < matcher->indexed_age))
		weft_posted_unindex(matcher, posted);
}
