#include "match.h"

static int ring_add(struct weft_map *map, uint64_t key, struct weft_list *node)
{
	struct weft_list *oldest = weft_map_get(map, key);

	if (oldest) {
		weft_list_add_tail(oldest, node);
		return 0;
	}
	weft_list_init(node);
	return weft_map_put(map, key, node);
}

static void ring_remove(struct weft_map *map, uint64_t key, struct weft_list *node)
{
	struct weft_map_slot *slot;

	if (!weft_list_linked(node)) {
		weft_map_remove(map, key);
		return;
	}
	slot = weft_map_probe(map, key);
	if (slot->value == node)
		slot->value = node->next;
	weft_list_remove(node);
}

static struct weft_list *ring_next(const struct weft_list *oldest, const struct weft_list *node)
{
	return node->next == oldest ? NULL : node->next;
}

/* Two pairs may share a key, so a ring's nodes are compared all the same. */
static uint64_t sender_key(uint64_t source, uint64_t tag)
{
	return weft_hash(source) + tag;
}

void weft_matcher_init(struct weft_matcher *matcher)
{
	*matcher = (struct weft_matcher){ 0 };
	weft_list_init(&matcher->posted);
	weft_list_init(&matcher->wildcards);
}

void weft_matcher_fini(struct weft_matcher *matcher)
{
	weft_map_clear(&matcher->posted_by_tag);
	weft_map_clear(&matcher->posted_by_sender);
}

void weft_matcher_unindex(struct weft_matcher *matcher)
{
	weft_matcher_fini(matcher);
	weft_list_init(&matcher->wildcards);
	matcher->indexed_age = 0;
}

static int index_posted(struct weft_matcher *matcher, struct weft_posted *posted)
{
	if (posted->ignore) {
		weft_list_add_tail(&matcher->wildcards, &posted->alike);
		return 0;
	}
	if (posted->source)
		return ring_add(&matcher->posted_by_sender, sender_key(posted->source, posted->tag),
				&posted->alike);
	return ring_add(&matcher->posted_by_tag, posted->tag, &posted->alike);
}

/* Returns the oldest receive that there was no memory to index, or NULL. */
static struct weft_posted *index_new(struct weft_matcher *matcher)
{
	struct weft_posted *posted = NULL;

	for (struct weft_list *node = matcher->posted.prev; node != &matcher->posted;
	     node = node->prev) {
		if (weft_container(node, struct weft_posted, by_age)->age < matcher->indexed_age)
			break;
		posted = weft_container(node, struct weft_posted, by_age);
	}
	for (; posted && !index_posted(matcher, posted);
	     posted = weft_list_next(&matcher->posted, posted, by_age))
		matcher->indexed_age = posted->age + 1;
	return posted;
}

void weft_posted_unindex(struct weft_matcher *matcher, struct weft_posted *posted)
{
	if (posted->ignore)
		weft_list_remove(&posted->alike);
	else if (posted->source)
		ring_remove(&matcher->posted_by_sender, sender_key(posted->source, posted->tag),
			    &posted->alike);
	else
		ring_remove(&matcher->posted_by_tag, posted->tag, &posted->alike);
}

static struct weft_posted *older_in_ring(struct weft_list *oldest, struct weft_posted *best,
					 uint64_t source, uint64_t tag)
{
	for (struct weft_list *node = oldest; node; node = ring_next(oldest, node)) {
		struct weft_posted *posted = weft_container(node, struct weft_posted, alike);

		if (weft_match_fits(posted->source, posted->tag, 0, source, tag))
			return best && best->age < posted->age ? best : posted;
	}
	return best;
}

struct weft_posted *weft_posted_search(struct weft_matcher *matcher, uint64_t source, uint64_t tag)
{
	struct weft_posted *unindexed = index_new(matcher), *best, *posted;

	best = older_in_ring(weft_map_get(&matcher->posted_by_tag, tag), NULL, source, tag);
	best = older_in_ring(weft_map_get(&matcher->posted_by_sender, sender_key(source, tag)),
			     best, source, tag);
	weft_list_for_each(posted, &matcher->wildcards, alike) {
		if (best && best->age < posted->age)
			break;
		if (weft_match_fits(posted->source, posted->tag, posted->ignore, source, tag))
			return posted;
	}
	for (posted = unindexed; posted && !best;
	     posted = weft_list_next(&matcher->posted, posted, by_age)) {
		if (weft_match_fits(posted->source, posted->tag, posted->ignore, source, tag))
			best = posted;
	}
	return best;
}
