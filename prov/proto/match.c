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
	weft_list_init(&matcher->wanted);
	weft_list_init(&matcher->wildcards);
}

void weft_matcher_fini(struct weft_matcher *matcher)
{
	weft_map_clear(&matcher->wanted_by_tag);
	weft_map_clear(&matcher->wanted_by_sender);
}

void weft_matcher_unindex(struct weft_matcher *matcher)
{
	weft_matcher_fini(matcher);
	weft_list_init(&matcher->wildcards);
	matcher->indexed_age = 0;
}

static int index_wanted(struct weft_matcher *matcher, struct weft_wanted *wanted)
{
	if (wanted->ignore) {
		weft_list_add_tail(&matcher->wildcards, &wanted->alike);
		return 0;
	}
	if (wanted->source)
		return ring_add(&matcher->wanted_by_sender, sender_key(wanted->source, wanted->tag),
				&wanted->alike);
	return ring_add(&matcher->wanted_by_tag, wanted->tag, &wanted->alike);
}

/* Returns the oldest receive that there was no memory to index, or NULL. */
static struct weft_wanted *index_new(struct weft_matcher *matcher)
{
	struct weft_wanted *wanted = NULL;

	for (struct weft_list *node = matcher->wanted.prev; node != &matcher->wanted;
	     node = node->prev) {
		if (weft_container(node, struct weft_wanted, by_age)->age < matcher->indexed_age)
			break;
		wanted = weft_container(node, struct weft_wanted, by_age);
	}
	for (; wanted && !index_wanted(matcher, wanted);
	     wanted = weft_list_next(&matcher->wanted, wanted, by_age))
		matcher->indexed_age = wanted->age + 1;
	return wanted;
}

void weft_wanted_unindex(struct weft_matcher *matcher, struct weft_wanted *wanted)
{
	if (wanted->ignore)
		weft_list_remove(&wanted->alike);
	else if (wanted->source)
		ring_remove(&matcher->wanted_by_sender, sender_key(wanted->source, wanted->tag),
			    &wanted->alike);
	else
		ring_remove(&matcher->wanted_by_tag, wanted->tag, &wanted->alike);
}

static struct weft_wanted *older_in_ring(struct weft_list *oldest, struct weft_wanted *best,
					 uint64_t source, uint64_t tag)
{
	for (struct weft_list *node = oldest; node; node = ring_next(oldest, node)) {
		struct weft_wanted *wanted = weft_container(node, struct weft_wanted, alike);

		if (weft_match_fits(wanted->source, wanted->tag, 0, source, tag))
			return best && best->age < wanted->age ? best : wanted;
	}
	return best;
}

struct weft_wanted *weft_wanted_search(struct weft_matcher *matcher, uint64_t source, uint64_t tag)
{
	struct weft_wanted *unindexed = index_new(matcher), *best, *wanted;

	best = older_in_ring(weft_map_get(&matcher->wanted_by_tag, tag), NULL, source, tag);
	best = older_in_ring(weft_map_get(&matcher->wanted_by_sender, sender_key(source, tag)),
			     best, source, tag);
	weft_list_for_each(wanted, &matcher->wildcards, alike) {
		if (best && best->age < wanted->age)
			break;
		if (weft_match_fits(wanted->source, wanted->tag, wanted->ignore, source, tag))
			return wanted;
	}
	for (wanted = unindexed; wanted && !best;
	     wanted = weft_list_next(&matcher->wanted, wanted, by_age)) {
		if (weft_match_fits(wanted->source, wanted->tag, wanted->ignore, source, tag))
			best = wanted;
	}
	return best;
}
