/*
 * The posted receives of one kind. A message takes the oldest that fits, in constant time unless tag
 * bits are ignored.
 *
 * Locking: the receive queue's.
 */
#pragma once

#include <weft/base/list.h>
#include <weft/base/map.h>

/* A posted receive. A source of 0 is any. */
struct weft_posted {
	struct weft_list by_age, alike; /* the second: those with the same key, or the wildcards */
	uint64_t age;
	uint64_t source, tag, ignore;
};

/* The maps lead to the oldest node of a ring, which has no head. */
struct weft_matcher {
	struct weft_list posted, wildcards;
	struct weft_map posted_by_tag, posted_by_sender;
	uint64_t next_age;
	uint64_t indexed_age; /* receives from this age on are in wanted alone */
};

void weft_matcher_init(struct weft_matcher *matcher);
/* What is still in it stays the caller's. */
void weft_matcher_fini(struct weft_matcher *matcher);

/* After this, the sources of its receives may be changed. */
void weft_matcher_unindex(struct weft_matcher *matcher);

/* The slow halves of the calls below. */
struct weft_posted *weft_posted_search(struct weft_matcher *matcher, uint64_t source, uint64_t tag);
void weft_posted_unindex(struct weft_matcher *matcher, struct weft_posted *posted);

static inline bool weft_match_fits(uint64_t posted_source, uint64_t posted_tag, uint64_t ignore,
				   uint64_t source, uint64_t tag)
{
	return !((posted_tag ^ tag) & ~ignore) && (!posted_source || posted_source == source);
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

	if (!oldest ||
	    likely(weft_match_fits(oldest->source, oldest->tag, oldest->ignore, source, tag)))
		return oldest;
	return weft_posted_search(matcher, source, tag);
}

static inline void weft_posted_remove(struct weft_matcher *matcher, struct weft_posted *posted)
{
	weft_list_unlink(&posted->by_age);
	if (unlikely(posted->age < matcher->indexed_age))
		weft_posted_unindex(matcher, posted);
}
