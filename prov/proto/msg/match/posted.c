#include <string.h>
#include "posted.h"

/* So few are found sooner than they are indexed. */
enum {
	SCANNED_MAX = 4
};

void weft_matcher_init(struct weft_matcher *matcher, uint64_t seed)
{
	*matcher = (struct weft_matcher){ .seed = seed };
	weft_list_init(&matcher->posted);
}

void weft_matcher_unindex(struct weft_matcher *matcher)
{
	for (enum weft_posted_by by = 0; by < WEFT_POSTED_INDEXES; by++) {
		weft_map_clear(&matcher->indexes[by].rings);
		matcher->indexes[by].age = 0;
	}
	memset(matcher->mask_users, 0, sizeof(matcher->mask_users));
	matcher->masks_used = 0;
	matcher->indexed_age = 0;
}

static unsigned int place_mask(struct weft_matcher *matcher, struct weft_mask mask)
{
	unsigned int place;

	for (uint32_t used = matcher->masks_used; used; used &= used - 1) {
		place = (unsigned int)__builtin_ctz(used);
		if (place < WEFT_MASKS_MAX && weft_mask_equal(matcher->masks[place], mask))
			return place;
	}
	place = (unsigned int)weft_min(__builtin_ctz(~matcher->masks_used), WEFT_MASKS_MAX);
	if (place < WEFT_MASKS_MAX)
		matcher->masks[place] = mask;
	return place;
}

/* Receives whose mask has found no place are all in one ring. */
static uint64_t match_key(const struct weft_matcher *matcher, unsigned int place, uint64_t source,
			  uint64_t tag)
{
	if (place == WEFT_MASKS_MAX)
		return matcher->seed;
	return weft_mask_key(matcher->masks[place], matcher->seed * (place + 1), source, tag);
}

static uint64_t key_of(const struct weft_matcher *matcher, enum weft_posted_by by,
		       const struct weft_posted *posted)
{
	if (by == WEFT_BY_MATCH)
		return match_key(matcher, posted->mask, posted->source, posted->tag);
	return by == WEFT_BY_SOURCE ? posted->source : (uintptr_t)posted->context;
}

static bool index_one(struct weft_matcher *matcher, enum weft_posted_by by,
		      struct weft_posted *posted)
{
	struct weft_posted_index *index = &matcher->indexes[by];

	if (by == WEFT_BY_MATCH)
		posted->mask =
			place_mask(matcher, (struct weft_mask){ posted->ignore, posted->source });
	if (weft_map_link(&index->rings, key_of(matcher, by, posted), &posted->alike[by]))
		return false;
	if (by == WEFT_BY_MATCH) {
		matcher->mask_users[posted->mask]++;
		matcher->masks_used |= 1U << posted->mask;
	}
	index->age = posted->age + 1;
	matcher->indexed_age = weft_max(matcher->indexed_age, index->age);
	return true;
}

void weft_posted_unindex(struct weft_matcher *matcher, struct weft_posted *posted)
{
	for (enum weft_posted_by by = 0; by < WEFT_POSTED_INDEXES; by++) {
		struct weft_posted_index *index = &matcher->indexes[by];

		if (posted->age >= index->age)
			continue;
		weft_map_unlink(&index->rings, key_of(matcher, by, posted), &posted->alike[by]);
		if (by == WEFT_BY_MATCH && !--matcher->mask_users[posted->mask])
			matcher->masks_used &= ~(1U << posted->mask);
	}
}

/*
 * Returns the oldest receive that is not in the index, or NULL. That one and all newer ones are to be
 * scanned: they are few, or memory has run out.
 */
static struct weft_posted *index_new(struct weft_matcher *matcher, enum weft_posted_by by)
{
	struct weft_posted *posted = NULL;
	size_t count = 0;

	for (struct weft_list *node = matcher->posted.prev; node != &matcher->posted;
	     node = node->prev, count++) {
		if (weft_container(node, struct weft_posted, by_age)->age <
		    matcher->indexes[by].age)
			break;
		posted = weft_container(node, struct weft_posted, by_age);
	}
	while (count > SCANNED_MAX && posted && index_one(matcher, by, posted))
		posted = weft_list_next(&matcher->posted, posted, by_age);
	return posted;
}

/* Two receives that differ may share a key, so each is compared all the same. */
static struct weft_posted *older_in_ring(const struct weft_list *oldest, struct weft_posted *best,
					 uint64_t source, uint64_t tag)
{
	for (const struct weft_list *node = oldest; node; node = weft_ring_next(oldest, node)) {
		struct weft_posted *posted =
			weft_container(node, struct weft_posted, alike[WEFT_BY_MATCH]);

		if (best && best->age < posted->age)
			break;
		if (weft_posted_fits(posted, source, tag))
			return posted;
	}
	return best;
}

struct weft_posted *weft_posted_search(struct weft_matcher *matcher, uint64_t source, uint64_t tag)
{
	struct weft_posted *posted = index_new(matcher, WEFT_BY_MATCH), *best = NULL;

	for (uint32_t used = matcher->masks_used; used; used &= used - 1) {
		uint64_t key = match_key(matcher, (unsigned int)__builtin_ctz(used), source, tag);

		best = older_in_ring(weft_map_get(&matcher->indexes[WEFT_BY_MATCH].rings, key),
				     best, source, tag);
	}
	if (best)
		return best;
	while (posted && !weft_posted_fits(posted, source, tag))
		posted = weft_list_next(&matcher->posted, posted, by_age);
	return posted;
}

static struct weft_posted *with_key(struct weft_matcher *matcher, enum weft_posted_by by,
				    uint64_t key, struct weft_posted *after)
{
	struct weft_posted *posted = index_new(matcher, by);
	struct weft_list *node = weft_map_get(&matcher->indexes[by].rings, key);

	if (after && after->age >= matcher->indexes[by].age) {
		posted = weft_list_next(&matcher->posted, after, by_age);
		node = NULL;
	} else if (after) {
		node = weft_ring_next(node, &after->alike[by]);
	}
	if (node)
		return weft_container(node - by, struct weft_posted, alike[0]);
	while (posted && key_of(matcher, by, posted) != key)
		posted = weft_list_next(&matcher->posted, posted, by_age);
	return posted;
}

struct weft_posted *weft_posted_with_context(struct weft_matcher *matcher, const void *context)
{
	return with_key(matcher, WEFT_BY_CONTEXT, (uintptr_t)context, NULL);
}

struct weft_posted *weft_posted_with_source(struct weft_matcher *matcher, uint64_t source,
					    struct weft_posted *after)
{
	return with_key(matcher, WEFT_BY_SOURCE, source, after);
}
