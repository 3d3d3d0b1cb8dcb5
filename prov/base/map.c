#include <stdlib.h>
#include <rdma/fi_errno.h>
#include <weft/base/alloc.h>
#include <weft/base/map.h>

enum {
	SLOTS_KEPT = 16384
};

static int resize(struct weft_map *map, size_t capacity)
{
	struct weft_map resized = { .capacity = capacity, .count = map->count };
	struct weft_map_slot *slot;

	resized.slots = weft_calloc(capacity, sizeof(*resized.slots));
	if (!resized.slots)
		return -FI_ENOMEM;
	weft_map_for_each(slot, map)
		*weft_map_probe(&resized, slot->key) = *slot;
	free(map->slots);
	*map = resized;
	return 0;
}

/* It grows rather than hold more than most. */
static inline int put(struct weft_map *map, uint64_t key, void *value, size_t most)
{
	struct weft_map_slot *slot;

	if (map->count >= most && !weft_map_get(map, key) &&
	    resize(map, map->capacity ? 2 * map->capacity : 4))
		return -FI_ENOMEM;
	slot = weft_map_probe(map, key);
	map->recent.value = NULL;
	map->count += !slot->value;
	*slot = (struct weft_map_slot){ key, value };
	return 0;
}

int weft_map_put(struct weft_map *map, uint64_t key, void *value)
{
	return put(map, key, value, map->capacity / 2);
}

int weft_map_put_dense(struct weft_map *map, uint64_t key, void *value)
{
	return put(map, key, value, map->capacity / 4 * 3);
}

void *weft_map_remove(struct weft_map *map, uint64_t key)
{
	size_t mask = map->capacity - 1, hole;
	struct weft_map_slot *slot;
	void *value;

	if (!map->count)
		return NULL;
	slot = weft_map_probe(map, key);
	value = slot->value;
	if (!value)
		return NULL;

	/* Later entries of the run move back, so that no probe ends early at the hole. */
	hole = (size_t)(slot - map->slots);
	for (size_t i = (hole + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
		size_t home = weft_map_home(map, map->slots[i].key);

		if (((i - home) & mask) >= ((i - hole) & mask)) {
			map->slots[hole] = map->slots[i];
			hole = i;
		}
	}
	map->slots[hole].value = NULL;
	map->recent.value = NULL;
	if (!--map->count && map->capacity > SLOTS_KEPT)
		weft_map_clear(map);
	return value;
}

int weft_map_link(struct weft_map *map, uint64_t key, struct weft_list *node)
{
	struct weft_list *oldest = weft_map_get(map, key);

	weft_list_init(node);
	if (!oldest)
		return weft_map_put(map, key, node);
	weft_list_add_tail(oldest, node);
	return 0;
}

void weft_map_unlink(struct weft_map *map, uint64_t key, struct weft_list *node)
{
	if (!weft_list_linked(node))
		weft_map_remove(map, key);
	else if (weft_map_get(map, key) == node)
		weft_map_put(map, key, node->next);
	weft_list_remove(node);
	if (map->capacity > SLOTS_KEPT && map->count < map->capacity / 32)
		resize(map, map->capacity / 8);
}

void weft_map_clear(struct weft_map *map)
{
	free(map->slots);
	*map = (struct weft_map){ 0 };
}

struct weft_map_slot *weft_map_scan(const struct weft_map *map, size_t index)
{
	for (; index < map->capacity; index++) {
		if (map->slots[index].value)
			return &map->slots[index];
	}
	return NULL;
}
